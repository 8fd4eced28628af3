"""Antialiased bilinear resizing. Like Pillow's BILINEAR, it uses a triangle filter that widens with the reduction."""

import functools
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

try:
    import cykooz_resizer  # type: ignore[import-untyped]

    # The package's Python wrappers would add a quarter to the time of a small resize.
    from cykooz_resizer import rust_lib as simd
except ImportError:  # There are no wheels for Linux or Windows on ARM. Pillow is slower, and agrees to within rounding.
    simd = None
else:
    _FILTER = cykooz_resizer.ResizeAlg.convolution(cykooz_resizer.FilterType.bilinear)
    _TYPES = {1: cykooz_resizer.PixelType.U8.value, 3: cykooz_resizer.PixelType.U8x3.value}

_Box = tuple[float, float, float, float]

LARGE_PIXELS = 2**18
"""From this size on, copying an image into the resizer would take as long as resizing it."""
_STRIP_BYTES = 2**20
"""A large image is resized in strips of about this many bytes, which stay in the CPU's cache for both passes."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.resizer = simd and simd.RustResizer()  # Threads that shared one resizer would wait for each other.


_PER_THREAD = _PerThread()


def resample(pixels: NDArray[np.uint8], box: _Box, width: int, height: int) -> NDArray[np.uint8]:
    """Resize the `box` (left, top, right, bottom) of `pixels` [rows, columns, 1 or 3] to [height, width, 1 or 3]."""
    rows, columns, channels = pixels.shape
    if columns == width and rows == height and box == (0, 0, width, height):
        return pixels
    if simd is None:
        image = Image.fromarray(pixels if channels == 3 else pixels[..., 0])
        data = image.resize((width, height), Image.Resampling.BILINEAR, box).tobytes()
    elif rows * columns >= LARGE_PIXELS and 2 * height <= rows:
        strips = _resize_vertically(np.ascontiguousarray(pixels), box[1], box[3], height)
        return np.concatenate([resample(strip, (box[0], 0, box[2], len(strip)), width, len(strip)) for strip in strips])
    else:
        result = simd.Image(width, height, _TYPES[channels], None)
        _PER_THREAD.resizer.resize(simd.Image(columns, rows, _TYPES[channels], pixels.tobytes()), result, _options(box))
        data = result.buffer()
    return np.ndarray((height, width, channels), np.uint8, data)


def _resize_vertically(
    pixels: NDArray[np.uint8], top: float, bottom: float, height: int
) -> Iterator[NDArray[np.uint8]]:
    """Resize the rows from `top` to `bottom` to `height` rows, and yield the result in strips.

    The vertical pass treats all channels alike, so the pixels are read in place as one wide grey image.
    """
    source, scale = simd.PilImageWrapper(_as_grey_image(pixels)), (bottom - top) / height
    step = math.ceil(_STRIP_BYTES / pixels[0].size / scale)
    for row in range(0, height, step):
        strip = np.empty((min(step, height - row), *pixels.shape[1:]), np.uint8)
        start, end = top + row * scale, min(top + (row + len(strip)) * scale, bottom)
        # The resizer reads down columns, which a CPU prefetches badly. Reading the rows in order first fills the cache.
        pixels[int(start) : int(end + scale) + 1].max()
        target = _as_grey_image(strip)
        target.readonly = False  # Pillow would otherwise copy the buffer before writing to it.
        _PER_THREAD.resizer.resize_pil(source, simd.PilImageWrapper(target), _options((0, start, pixels[0].size, end)))
        yield strip


def _as_grey_image(pixels: NDArray[np.uint8]) -> Image.Image:
    """Return a grey PIL image that shares the array's memory, with one column for each byte of a row."""
    return Image.frombuffer("L", (pixels[0].size, len(pixels)), pixels, "raw", "L", 0, 1)


@functools.lru_cache(maxsize=1024)
def _options(box: _Box) -> Any:
    """Return the resizer's options for this crop box."""
    left, top, right, bottom = box
    crop = cykooz_resizer.CropBox(left, top, right - left, bottom - top)
    return cykooz_resizer.ResizeOptions(_FILTER, crop_box=crop).rust_options
