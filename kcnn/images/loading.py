"""From a file, its bytes, a PIL image or an array to a model's input."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from kcnn.errors import ImageError, TooLargeError
from kcnn.recipe import Recipe

MAX_BYTES = 256 * 2**20
MAX_PIXELS = 250_000_000
ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]


def _open(data: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data))
    except Image.DecompressionBombError as error:
        raise TooLargeError(str(error)) from error
    except OSError as error:
        raise ImageError("the file is not an image") from error
    return image


def decode_cost(data: bytes, recipe: Recipe) -> int:
    """The peak bytes that `load_image` will need for this file, from its header."""
    width, height = _open(data).size
    return 8 * width * height


def load_image(source: ImageSource, recipe: Recipe) -> NDArray[np.uint8]:
    """The model's input, uint8 [H, W, C]."""
    try:
        if isinstance(source, np.ndarray):
            image = Image.fromarray(source[..., 0] if source.ndim == 3 and source.shape[2] == 1 else source)
        elif isinstance(source, Image.Image):
            image = source
        else:
            image = _open(source if isinstance(source, bytes) else Path(source).read_bytes())
            image.draft(None, (recipe.width, recipe.height))
        image = ImageOps.exif_transpose(image).convert("L" if recipe.channels == 1 else "RGB")
    except (OSError, TypeError) as error:
        raise ImageError(str(error)) from error
    image = image.resize((recipe.width, recipe.height), Image.Resampling.BILINEAR)
    return np.array(image).reshape(recipe.height, recipe.width, recipe.channels)


def describe(source: Any) -> tuple[int, int, bool, float, float, bool]:
    if isinstance(source, np.ndarray):
        return source.shape[0], source.shape[1], source.ndim == 2 or source.shape[2] == 1, np.nan, np.nan, True
    try:
        image = _open(source.read_bytes())
    except OSError as error:
        raise ImageError(str(error)) from error
    return image.height, image.width, image.mode == "L", np.nan, np.nan, True
