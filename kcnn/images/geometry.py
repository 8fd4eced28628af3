"""Cropping, resizing, rotating and padding an image as a recipe says."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kcnn.images.colour import background
from kcnn.images.resampling import resample
from kcnn.recipe import Recipe, Region

Pixels = NDArray[np.uint8]
Box = tuple[int, int, int, int]
Reader = Callable[[Box], Pixels]
"""Returns a box (left, top, right, bottom) of an image before it is rotated, as uint8 [rows, columns, channels]."""

STRIP_PIXELS = 2**20
"""A larger image is converted and narrowed one strip of rows at a time, so that it is never copied whole."""

# For each EXIF orientation: whether to transpose the stored image, then flip it left to right, then top to bottom.
_ORIENTATIONS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class ResizePlan(NamedTuple):
    """The box to crop and the size to resize it to, in the stored orientation: rotating afterwards is cheaper."""

    box: Box
    width: int
    height: int
    orientation: int


class Loaded(NamedTuple):
    """A model's input, with the facts about its image that a prediction needs."""

    pixels: Pixels
    out_of_range: bool = False
    """Whether the image has over 8 bits, and is mostly outside the model's levels."""
    size: tuple[int, int] | None = None
    """The width and height of the upright image. This is None if only the model's input is known."""


def upright_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    """Return the width and height of a stored image, once its EXIF orientation is applied."""
    return (height, width) if _ORIENTATIONS[orientation][0] else (width, height)


def plan(width: int, height: int, orientation: int, recipe: Recipe) -> ResizePlan:
    """Work out which box of a stored `width` x `height` image the recipe uses, and the size that the box gets."""
    transposed, across, down = _ORIENTATIONS[orientation]
    if transposed:
        width, height = height, width
    left, top, right, bottom = region_box(recipe.region, width, height)
    columns, rows = right - left, bottom - top
    new_width, new_height = recipe.width, recipe.height
    if recipe.fit == "crop":
        columns, rows = _fit_inside(new_width, new_height, columns, rows)
        left, top = (left + right - columns) // 2, (top + bottom - rows) // 2
    elif recipe.fit == "pad":
        new_width, new_height = _fit_inside(columns, rows, new_width, new_height)
    if across:
        left = width - left - columns
    if down:
        top = height - top - rows
    if transposed:
        return ResizePlan((top, left, top + rows, left + columns), new_height, new_width, orientation)
    return ResizePlan((left, top, left + columns, top + rows), new_width, new_height, orientation)


def region_box(region: Region | None, width: int, height: int) -> Box:
    """Return the pixels of an upright image that a recipe's `region` stands for."""
    if not region:
        return 0, 0, width, height
    (left, right), (top, bottom) = _pixel_range(*region[::2], width), _pixel_range(*region[1::2], height)
    return left, top, right, bottom


def _pixel_range(start: float, end: float, length: int) -> tuple[int, int]:
    """Convert two shares of a side's `length` to a range of at least one pixel."""
    first = min(int(start * length + 0.5), length - 1)
    return first, max(first + 1, int(end * length + 0.5))


def _fit_inside(width: int, height: int, room_width: int, room_height: int) -> tuple[int, int]:
    """Return the largest size with the proportions of `width` x `height` that fits inside the room."""
    scale = min(room_width / width, room_height / height)
    return max(1, int(width * scale + 0.5)), max(1, int(height * scale + 0.5))


def strips(box: Box) -> list[Box]:
    """Split a box into horizontal strips of at most `STRIP_PIXELS` pixels each."""
    left, top, right, bottom = box
    step = max(1, STRIP_PIXELS // (right - left))
    return [(left, row, right, min(row + step, bottom)) for row in range(top, bottom, step)]


def render(read: Reader, plan: ResizePlan, recipe: Recipe, reduction: int = 1) -> Pixels:
    """Return the model's input, by applying the plan to an image that was decoded at 1 / `reduction` of its size."""
    return orient_and_pad(crop_and_resize(read, plan, reduction), plan, recipe)


def crop_and_resize(read: Reader, plan: ResizePlan, reduction: int = 1, at_once: int = 0) -> Pixels:
    """Return the plan's box at the plan's size. A box of up to `at_once` pixels is read whole, not in strips."""
    left, top, right, bottom = [edge / reduction for edge in plan.box]
    box = int(left), int(top), math.ceil(right), math.ceil(bottom)
    left, top, right, bottom = left - box[0], top - box[1], right - box[0], bottom - box[1]
    if right * bottom <= max(STRIP_PIXELS, at_once) or right <= plan.width:
        pixels = read(box)
    else:
        parts = map(read, strips(box))
        pixels = np.concatenate([resample(part, (left, 0, right, len(part)), plan.width, len(part)) for part in parts])
        left, right = 0, plan.width
    return resample(pixels, (left, top, right, bottom), plan.width, plan.height)


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return a view of the pixels with an EXIF orientation applied."""
    transposed, across, down = _ORIENTATIONS.get(orientation, _ORIENTATIONS[1])
    return (pixels.swapaxes(0, 1) if transposed else pixels)[:: -1 if down else 1, :: -1 if across else 1]


def orient_and_pad(pixels: Pixels, plan: ResizePlan, recipe: Recipe) -> Pixels:
    """Return a copy of the resized pixels, turned upright and padded to the recipe's size."""
    if plan.orientation != 1:
        pixels = upright(pixels, plan.orientation)
    if recipe.fit != "pad":
        return pixels.copy()
    canvas = np.full((recipe.height, recipe.width, recipe.channels), background(recipe), np.uint8)
    rows, columns, _ = pixels.shape
    canvas[(recipe.height - rows) // 2 :, (recipe.width - columns) // 2 :][:rows, :columns] = pixels
    return canvas
