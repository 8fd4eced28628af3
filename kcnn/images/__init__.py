"""Decoding an image into a model's input. Training, `predict`, `eval` and the server all use `load_image`."""

from kcnn.images.cost import decode_cost
from kcnn.images.formats import MAX_BYTES
from kcnn.images.geometry import Loaded
from kcnn.images.loading import ImageSource, load_flagged, load_image

__all__ = ["MAX_BYTES", "ImageSource", "Loaded", "decode_cost", "load_flagged", "load_image"]
