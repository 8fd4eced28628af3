"""The one way from a file to a model's input, for training, `predict`, `eval` and the server."""

from kcnn.images.formats import MAX_BYTES, MAX_PIXELS
from kcnn.images.loading import ImageSource, decode_cost, load_image

__all__ = ["MAX_BYTES", "MAX_PIXELS", "ImageSource", "decode_cost", "load_image"]
