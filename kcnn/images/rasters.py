"""Reading boxes of pixels from arrays and PIL images of every kind, including images of over 8 bits."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

from kcnn.errors import ImageError
from kcnn.images.colour import flatten
from kcnn.images.depth import DeepImage
from kcnn.images.formats import check_pixels, open_image
from kcnn.images.geometry import Box, Pixels, Reader, ResizePlan, crop_and_resize, orient_and_pad, render
from kcnn.images.resampling import LARGE_PIXELS, resample
from kcnn.recipe import Levels, Recipe

_FRAME_PIXELS = 2**25
"""An array of up to this many pixels, enough for 8K video, may be copied whole."""
_BYTE = np.dtype(np.uint8)
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


def checked_array(array: NDArray[Any], any_channels: bool = False, has_levels: bool = False) -> NDArray[Any]:
    """Return the array as [H, W, C], and refuse one whose value range or channel order would be a guess.

    A model that `has_levels` knows the range of any numbers.
    """
    problem = None
    if not (_is_unsigned(array) or (has_levels and array.dtype.kind in "uif")):
        problem = f"holds {array.dtype} values, whose range is not known"
    elif any_channels and array.ndim == 3 and array.shape[2] <= array.shape[0]:
        pass
    elif array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        problem = f"has the shape {array.shape}, with its channels first"
    elif not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        problem = f"has the shape {array.shape}"
    if problem:
        raise ImageError(
            f"the array {problem}. Give uint8 from 0 to 255, or uint16, with channels last: [H, W] or [H, W, 1] for "
            "grey, [H, W, 3] for RGB, [H, W, 4] for RGBA, or [N, H, W, C] for a batch."
        )
    check_pixels(array.shape[1], array.shape[0])
    if array.ndim == 2:
        return array[..., None]
    # A camera's BGRx has an unused fourth channel of zeros. As transparency, that would hide the whole image.
    if array.shape[2] == 4 and not any_channels and not (array[0, 0, 3] or array[..., 3].any()):
        return array[..., :3]
    if array.shape[2] == 4 and not (any_channels or _is_unsigned(array)):
        raise ImageError(f"the array has 4 channels of {array.dtype} values. Give one or three, or train with --bands.")
    return array


def _is_unsigned(array: NDArray[Any]) -> bool:
    """Return whether the array is uint8 or uint16, whose black and white are known."""
    return array.dtype.kind == "u" and array.itemsize <= 2


def _crop(array: NDArray[Any], box: Box) -> NDArray[Any]:
    return array[box[1] : box[3], box[0] : box[2]]


def _as_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def array_reader(pixels: Pixels, profile: object, recipe: Recipe) -> Reader:
    """Return a function that reads a box of 8-bit `pixels`, converted to the recipe's colours."""
    if pixels.shape[2] == recipe.channels and not profile:
        return lambda box: _crop(pixels, box)
    return lambda box: flatten(_as_image(_crop(pixels, box)), profile, recipe)


def render_array(pixels: Pixels, steps: ResizePlan, recipe: Recipe) -> Pixels:
    """Apply the plan to an 8-bit array. A large array is resized first, so that only the small result is converted."""
    count, channels = pixels.shape[0] * pixels.shape[1], pixels.shape[2]
    if channels == 4 or (count < LARGE_PIXELS and channels != recipe.channels):
        return render(array_reader(pixels, None, recipe), steps, recipe)
    is_reversed = channels == 3 and pixels.strides[2] < 0  # This is an RGB view of memory that is in BGR order.
    stored = pixels[..., ::-1] if is_reversed else pixels
    small = crop_and_resize(lambda box: _crop(stored, box), steps, at_once=_FRAME_PIXELS)
    small = _swap_red_and_blue(small) if is_reversed else small
    return orient_and_pad(
        small if channels == recipe.channels else flatten(_as_image(small), None, recipe), steps, recipe
    )


def load_plain_array(array: NDArray[Any], recipe: Recipe, bgr: bool) -> Pixels | None:
    """Return the model's input if the array needs only a resize, and None otherwise.

    This shortcut gives the same pixels as the general path, and is twice as fast on a 64 x 64 array.
    """
    if array.dtype != _BYTE or recipe.bands or recipe.region or recipe.fit != "stretch":
        return None
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.shape[2:] != (recipe.channels,) or not 0 < pixels.size <= _FRAME_PIXELS or pixels.strides[2] < 0:
        return None
    rows, columns, channels = pixels.shape
    check_pixels(columns, rows)
    small = resample(pixels, (0, 0, columns, rows), recipe.width, recipe.height)
    return _swap_red_and_blue(small) if bgr and channels == 3 else small.copy()


def _swap_red_and_blue(bgr: Pixels) -> Pixels:
    """Copy the pixels with red and blue exchanged. This is several times as fast as copying a reversed view."""
    rgb = bgr.copy()
    rgb[..., 0], rgb[..., 2] = bgr[..., 2], bgr[..., 0]
    return rgb


def image_reader(image: Image.Image, profile: object, recipe: Recipe) -> Reader:
    """Return a function that reads a box of a PIL image, converted to the recipe's colours."""
    return lambda box: flatten(image.crop(box), profile, recipe)


def deep_reader(deep: DeepImage, levels: Levels, recipe: Recipe, profile: object, transparent_value: Any) -> Reader:
    """Return a function that reads a box of a deep image, scaled to 8 bits and converted to the recipe's colours."""

    def read(box: Box) -> Pixels:
        image = _as_image(deep.scaled(box, levels))
        if transparent_value is not None:
            image.putalpha(Image.fromarray((deep.read(box) != transparent_value).any(axis=2)).convert("L"))
        return flatten(image, profile, recipe)

    return read


def deep_array(array: NDArray[Any], white: int | None = 65535) -> DeepImage:
    """Wrap an array of over 8 bits, in which `white` is the largest possible value."""
    return DeepImage(array.shape[1], array.shape[0], lambda box: _crop(array, box), white)


def _raw_mode(image: Image.Image) -> str:
    """Return Pillow's name for how the file stores a pixel. It is known only until the image is loaded."""
    arguments = tiles[0].args if (tiles := getattr(image, "tile", None)) else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _pnm_white(image: Image.Image) -> int | None:
    """Return the maximum value that a binary PGM or PPM states, if Pillow would decode the file slowly in Python."""
    tiles = getattr(image, "tile", None)
    return int(tiles[0].args[1]) if tiles and tiles[0].codec_name == "ppm" else None


def is_deep(image: Image.Image) -> bool:
    """Return whether an image that is not loaded yet has more than 8 bits per sample."""
    colour = _raw_mode(image).startswith(("RGB;16", "RGBA;16", "RGBX;16")) and image.format in ("PNG", "TIFF")
    return colour or image.mode[0] in "IF" or (_pnm_white(image) or 0) > 255


def deep_image(image: Image.Image, data: bytes | None) -> DeepImage | None:
    """Return the full values of an image that is not loaded yet, or None if it has 8 bits. `data` is its file."""
    tags = getattr(image, "tag_v2", {})
    bits = max(tags.get(ExifTags.Base.BitsPerSample, (0,)))
    if bits > 8 and _raw_mode(image) in ("R", "C"):  # Pillow would read each sample as two.
        raise ValueError("unsupported: uncompressed 16-bit colour planes")
    if not is_deep(image):
        return None
    if data and (white := _pnm_white(image)) and isinstance(image, ImageFile.ImageFile):
        shape = image.height, image.width, len(image.getbands())
        return deep_array(np.frombuffer(data, ">u2", int(np.prod(shape)), image.tile[0].offset).reshape(shape), white)
    if image.mode[0] in "IF":
        is_16_bit = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
        white = 2 ** (bits or 16) - 1 if is_16_bit else None
        inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
        image.load()
        return DeepImage(*image.size, lambda box: np.asarray(image.crop(box))[..., None], white, inverted)
    if not data:
        return None

    # Pillow keeps only the high bytes of 16-bit colour. Decoding again in the other byte order gives the low bytes.
    low = open_image(io.BytesIO(data))
    mode = _raw_mode(low)
    mode = mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]]
    low.tile = [
        tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode) for tile in low.tile
    ]
    image.load()
    low.load()
    return DeepImage(
        *image.size, lambda box: np.asarray(image.crop(box), np.uint16) << 8 | np.asarray(low.crop(box)), 65535
    )
