"""Estimating the memory that decoding a file will take, so that a server admits only what fits."""

import io

from kcnn.images.bands import page_bytes, wanted_pages
from kcnn.images.formats import check_bytes, format_of, open_image
from kcnn.images.geometry import STRIP_PIXELS, plan
from kcnn.images.guards import check_png
from kcnn.images.jpeg import jpeg_size, reduction
from kcnn.images.rasters import is_deep
from kcnn.recipe import Recipe

# Peak bytes per pixel, for the decoder's buffers and Pillow's image together. Other formats need only the image's 4.
_BYTES_A_PIXEL = {"WebP": 17, "AVIF": 20, "HEIC": 18, "TIFF": 12, "GIF": 6, "BMP": 6}
_BYTES_A_NUMBER = 250
"""The memory for one number in a TIFF's tags, once a decoder has made a Python object of it."""


def decode_cost(data: bytes, recipe: Recipe) -> int:
    """Return an upper bound on the bytes that `load_image` needs in addition to `data`.

    Only the header is read. A header that `load_image` would refuse raises the same ImageError here.
    """
    check_bytes(len(data))
    name = format_of(data)
    if name == "JPEG":
        width, height, decoder = jpeg_size(data)
        # The EXIF orientation is not read here, so allow for both an upright and a rotated image.
        factor = 1 if recipe.bands else min(reduction(plan(width, height, turn, recipe), recipe) for turn in (1, 6))
        width, height, deep = width // factor + 1, height // factor + 1, False
        decoder += 64 * factor * width
    elif name == "TIFF":
        pages = [page for page, _ in wanted_pages(io.BytesIO(data), recipe.bands)]
        (width, height), deep = pages[0].size, any(page.bits > 8 for page in pages)
        decoder = 3 * len(data) + sum(3 * page_bytes(page) + _BYTES_A_NUMBER * page.numbers for page in pages)
        decoder += 4 * (pages[0].stored_pixels - width * height)
    else:
        texts = 2**20 * min(64, check_png(data)) if name == "PNG" else 0  # Pillow unpacks at most 64 MiB of text.
        image = open_image(io.BytesIO(data))
        (width, height), deep, decoder = image.size, is_deep(image), len(data) + texts
    decoded = _BYTES_A_PIXEL.get(name or "", 4) * (2 if deep else 1) * width * height + 8 * height
    strip = (128 if deep else 32) * min(width * height, STRIP_PIXELS)
    narrowed = 12 * min(width, max(recipe.width, recipe.height)) * height
    fixed = 2**22 if name in ("AVIF", "HEIC") else 2**17  # Video codecs have large tables of their own.
    return fixed + decoder + decoded + strip + narrowed + 16 * recipe.width * recipe.height
