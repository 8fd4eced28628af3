"""Converting an 8-bit image of any mode, colour profile and transparency to the model's sRGB or grey."""

import functools
import io
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kcnn.recipe import Recipe

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_GREY_MODES = ("1", "L", "LA", "La", "I", "F")


def is_grey(image: Image.Image) -> bool:
    return image.mode.partition(";")[0] in _GREY_MODES


def background(recipe: Recipe) -> tuple[int, ...]:
    """Return the recipe's background colour, with one value for each of the model's channels."""
    red, green, blue = recipe.background
    return recipe.background if recipe.channels == 3 else (round(0.299 * red + 0.587 * green + 0.114 * blue),)


def flatten(image: Image.Image, profile: object, recipe: Recipe) -> NDArray[np.uint8]:
    """Return the image as a viewer shows it on the recipe's background: [rows, columns, channels].

    `profile` is the image's ICC data, if it has any.
    """
    alpha = None
    if image.has_transparency_data:
        image = _in_mode(image, "LA" if is_grey(image) else "RGBA")
        alpha = image.getchannel("A")
    image = _in_mode(image, "L" if is_grey(image) else "CMYK" if image.mode == "CMYK" else "RGB")
    if transform := to_srgb(profile, image.mode):
        image = transform.apply(image)
    if alpha is not None:
        image = Image.composite(_in_mode(image, "RGB"), Image.new("RGB", image.size, recipe.background), alpha)
    image = _in_mode(image, "L" if recipe.channels == 1 else "RGB")
    return np.asarray(image).reshape(image.height, image.width, recipe.channels)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Convert the image to `mode`. Pillow's `convert` would copy an image that is in that mode already."""
    return image if image.mode == mode else image.convert(mode)


def to_srgb(profile: object, mode: str) -> "ImageCmsTransform | None":
    """Return the conversion from an ICC profile to sRGB, or None if the profile is unusable or changes nothing."""
    if not profile or not isinstance(profile, bytes):
        return None
    # A printing profile has a few megabytes. Larger profiles bypass the cache, to keep the cache small.
    return (_transform if len(profile) < 2**22 else _transform.__wrapped__)(profile, mode)


@functools.lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    probe = Image.frombytes(mode, (16, 16), np.random.default_rng(0).bytes(1024))
    change = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
