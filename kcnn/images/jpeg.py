"""Decoding a JPEG at reduced size with libjpeg-turbo. For a small network, decoding is about half of a prediction."""

import functools
import io
import re

import simplejpeg  # type: ignore[import-untyped]

from kcnn.images.colour import to_srgb
from kcnn.images.formats import check_pixels, decoding, open_image, orientation_of
from kcnn.images.geometry import STRIP_PIXELS, Loaded, ResizePlan, plan, render, upright_size
from kcnn.images.guards import BASELINE, check_jpeg
from kcnn.images.rasters import array_reader, image_reader
from kcnn.images.resampling import resample
from kcnn.recipe import Recipe

SMALL_PIXELS = 2**17
# These libjpeg warnings mean that pixels are lost. Other warnings, such as one about a webcam's padding, are harmless.
_DAMAGE = re.compile("premature end|bad huffman code|bad arithmetic code|instead of rst", re.IGNORECASE)
# Matches the header of a plain JPEG: grey or colour, with no metadata. The group captures its height and width.
_PLAIN = re.compile(
    rb"\xff\xd8(?:\xff\xe0\x00\x10.{14}|\xff\xdb\x00\x43.{65}|\xff\xdb\x00\x84.{130})*+"
    rb"\xff[\xc0\xc2]..\x08(....)(?:\x01...|\x03.{9})(?:\xff\xc4[^\xff]*+|\xff\xdd\x00\x04..)*+\xff\xda",
    re.DOTALL,
)


def load_plain_jpeg(data: bytes, recipe: Recipe) -> Loaded | None:
    """Return the same pixels as `load_jpeg` for a small, undamaged file with no metadata, and None for any other file.

    This shortcut is 1.5 times as fast on a 64 x 64 image.
    """
    if (header := _PLAIN.match(data)) and (steps := _plain_decoding(header[1], recipe)):
        space, rows, columns, box, size = steps
        if data[header.start(1) - 4] != BASELINE or not data.startswith(
            data[header.end(1) : header.end(1) + 1], header.end() + 2
        ):
            check_jpeg(data)  # The first scan is not a baseline scan of every component, so more scans may follow.
        try:
            pixels = simplejpeg.decode_jpeg(data, space, min_height=rows, min_width=columns)
        except ValueError:
            return None
        if pixels.shape[:2] == (rows, columns):
            return Loaded(resample(pixels, box, recipe.width, recipe.height).copy(), False, size)
    return None


def is_small_plain_jpeg(data: bytes) -> bool:
    """Return whether a file is a JPEG with no metadata and at most `SMALL_PIXELS`, which decodes in a few megabytes."""
    header = _PLAIN.match(data)
    return header is not None and int.from_bytes(header[1][:2]) * int.from_bytes(header[1][2:]) <= SMALL_PIXELS


@functools.lru_cache(maxsize=1024)
def _plain_decoding(
    size: bytes, recipe: Recipe
) -> tuple[str, int, int, tuple[float, float, float, float], tuple[int, int]] | None:
    """Return the colour space, rows and columns to decode, the box that the image fills in them, and the full size.

    `size` is the height and width from the header. Return None if the recipe needs more than one resize.
    """
    height, width = int.from_bytes(size[:2]), int.from_bytes(size[2:])
    if min(height, width) < 8 or height * width > STRIP_PIXELS or recipe.region or recipe.fit != "stretch":
        return None
    factor = reduction(plan(width, height, 1, recipe), recipe)
    space = "GRAY" if recipe.channels == 1 else "RGB"
    return space, -(-height // factor), -(-width // factor), (0, 0, width / factor, height / factor), (width, height)


def load_jpeg(data: bytes, recipe: Recipe) -> Loaded:
    """Decode any JPEG at the smallest scale that the recipe allows, and return the model's input."""
    has_metadata, _ = check_jpeg(data)
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        check_pixels(width, height)
        if space in ("CMYK", "YCCK"):
            return _load_with_pillow(data, recipe)
        orientation, profile = 1, None
        if has_metadata:
            image = open_image(io.BytesIO(data))
            orientation, profile = orientation_of(image), image.info.get("icc_profile")
            profile = profile if to_srgb(profile, image.mode) else None
        steps = plan(width, height, orientation, recipe)
        factor = reduction(steps, recipe)
        shape = -(-height // factor), -(-width // factor)
        # Without a profile, a grey model needs only the luminance.
        grey = space == "Gray" if profile else recipe.channels == 1
        pixels = simplejpeg.decode_jpeg(data, "GRAY" if grey else "RGB", min_height=shape[0], min_width=shape[1])
    except (ValueError, KeyError) as error:  # simplejpeg raises KeyError for an unusual subsampling.
        if _DAMAGE.search(str(error)):
            with decoding("JPEG"):
                raise
        return _load_with_pillow(data, recipe)
    if pixels.shape[:2] != shape or max(width, height) < 8:
        # simplejpeg takes a size and not a scale, and in a tiny image several scales give the same size.
        return _load_with_pillow(data, recipe)
    pixels = render(array_reader(pixels, profile, recipe), steps, recipe, factor)
    return Loaded(pixels, False, upright_size(width, height, orientation))


def reduction(steps: ResizePlan, recipe: Recipe) -> int:
    """Return the largest of 8, 4, 2 and 1 by which the image can shrink and still be as large as the plan's size."""
    left, top, right, bottom = steps.box
    most = min((right - left) // steps.width, (bottom - top) // steps.height, recipe.jpeg_reduction)
    return 8 if most >= 8 else 4 if most >= 4 else 2 if most >= 2 else 1


def jpeg_size(data: bytes) -> tuple[int, int, int]:
    """Return a JPEG's width and height, and the bytes of coefficients that its decoder holds at any scale."""
    _, one_scan = check_jpeg(data)
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
        components = {"Gray": 1, "CMYK": 4, "YCCK": 4}.get(space, 3)
    except (ValueError, KeyError):
        (width, height), components, one_scan = open_image(io.BytesIO(data)).size, 4, False
    check_pixels(width, height)
    # A file with several scans, such as a progressive JPEG, cannot be decoded a few rows at a time.
    return width, height, 0 if one_scan else 2 * components * (width + 16) * (height + 16)


def _load_with_pillow(data: bytes, recipe: Recipe) -> Loaded:
    """Decode a JPEG with Pillow, which is slower than simplejpeg, but forgives more and reads Adobe's inverted CMYK."""
    image = open_image(io.BytesIO(data))
    steps = plan(*image.size, orientation_of(image), recipe)
    factor, size = reduction(steps, recipe), upright_size(*image.size, steps.orientation)
    with decoding("JPEG"):
        width = image.width
        if factor > 1 and (draft := image.draft(None, (width // factor, image.height // factor))):
            factor = round(width / draft[1][2])
        pixels = render(image_reader(image, image.info.get("icc_profile"), recipe), steps, recipe, factor)
    return Loaded(pixels, False, size)
