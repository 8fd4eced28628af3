"""Antialiased bilinear resizing: a triangle filter that widens with the reduction, as Pillow's BILINEAR is."""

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
except ImportError:  # No wheels for Linux or Windows on ARM. Pillow gives the same to within rounding, more slowly.
    simd = None
else:
    _FILTER = cykooz_resizer.ResizeAlg.convolution(cykooz_resizer.FilterType.bilinear)
    _TYPES = {1: cykooz_resizer.PixelType.U8.value, 3: cykooz_resizer.PixelType.U8x3.value}

_Box = tuple[float, float, float, float]

LARGE_PIXELS = 2**18
"""From this size on, copying an image into the resizer would take as long as resizing it."""
_BAND_BYTES = 2**20
"""A large image is resized in bands of about this size, which stay in the processor's cache for both passes."""


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.resizer = simd and simd.RustResizer()  # Threads that shared one would queue.


_OWN = _OfThread()


def resample(pixels: NDArray[np.uint8], box: _Box, width: int, height: int) -> NDArray[np.uint8]:
    """The `box` (left, top, right, bottom) of `pixels` [rows, columns, 1 or 3], as [height, width, 1 or 3]."""
    rows, columns, channels = pixels.shape
    if columns == width and rows == height and box == (0, 0, width, height):
        return pixels
    if simd is None:
        image = Image.fromarray(pixels if channels == 3 else pixels[..., 0])
        data = image.resize((width, height), Image.Resampling.BILINEAR, box).tobytes()
    elif rows * columns >= LARGE_PIXELS and 2 * height <= rows:
        bands = _shortened(np.ascontiguousarray(pixels), box[1], box[3], height)
        return np.concatenate([resample(each, (box[0], 0, box[2], len(each)), width, len(each)) for each in bands])
    else:
        result = simd.Image(width, height, _TYPES[channels], None)
        _OWN.resizer.resize(simd.Image(columns, rows, _TYPES[channels], pixels.tobytes()), result, _options(box))
        data = result.buffer()
    return np.ndarray((height, width, channels), np.uint8, data)


def _shortened(pixels: NDArray[np.uint8], top: float, bottom: float, height: int) -> Iterator[NDArray[np.uint8]]:
    """The vertical pass alone, in bands. It treats all bytes alike, so it reads the rows in place, as a grey image."""
    source, scale = simd.PilImageWrapper(_as_grey(pixels)), (bottom - top) / height
    step = math.ceil(_BAND_BYTES / pixels[0].size / scale)
    for row in range(0, height, step):
        band = np.empty((min(step, height - row), *pixels.shape[1:]), np.uint8)
        start, end = top + row * scale, min(top + (row + len(band)) * scale, bottom)
        # The resizer reads down columns, which a processor prefetches badly. One read in order fills the cache first.
        pixels[int(start) : int(end + scale) + 1].max()
        target = _as_grey(band)
        target.readonly = False  # Or it would be copied before it is written.
        _OWN.resizer.resize_pil(source, simd.PilImageWrapper(target), _options((0, start, pixels[0].size, end)))
        yield band


def _as_grey(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.frombuffer("L", (pixels[0].size, len(pixels)), pixels, "raw", "L", 0, 1)


@functools.lru_cache(maxsize=1024)
def _options(box: _Box) -> Any:
    left, top, right, bottom = box
    crop = cykooz_resizer.CropBox(left, top, right - left, bottom - top)
    return cykooz_resizer.ResizeOptions(_FILTER, crop_box=crop).rust_options
