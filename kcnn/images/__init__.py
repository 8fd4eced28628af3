"""The one way from a file to a model's input, for training, `predict`, `eval` and the server."""

from kcnn.images.loading import MAX_BYTES, MAX_PIXELS, ImageSource, decode_cost, load_image

__all__ = ["MAX_BYTES", "MAX_PIXELS", "ImageSource", "decode_cost", "load_image"]
