"""Images for people to look at. They are decoded as for the model, but keep their own proportions."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from kcnn.images.describing import describe
from kcnn.images.geometry import Pixels
from kcnn.images.loading import load_image
from kcnn.images.sources import Source
from kcnn.recipe import MAX_SIDE, Recipe


def preview(source: Source, recipe: Recipe, side: int) -> Pixels:
    """Return the recipe's region of the image in colour, at most `side` pixels high and wide."""
    whole, (left, top, right, bottom) = describe(source, recipe.bands), recipe.region or (0, 0, 1, 1)
    height, width = whole.height * (bottom - top), whole.width * (right - left)
    scale = min(1, side / max(height, width))
    height, width = (max(1, round(length * scale)) for length in (height, width))
    return load_image(source, replace(recipe, height=height, width=width, channels=3, fit="stretch"))


def full_size(source: Source, recipe: Recipe) -> Pixels:
    """Return the recipe's region in colour at full resolution. It is read in tiles, as a recipe's size is limited."""
    whole, (left, top, right, bottom) = describe(source, recipe.bands), recipe.region or (0, 0, 1, 1)

    def tile(x: tuple[int, int], y: tuple[int, int]) -> Pixels:
        region = x[0] / whole.width, y[0] / whole.height, x[1] / whole.width, y[1] / whole.height
        part = replace(recipe, width=x[1] - x[0], height=y[1] - y[0], channels=3, fit="stretch", region=region)
        return load_image(source, part)

    across = _tile_ranges(left, right, whole.width)
    return np.vstack([np.hstack([tile(x, y) for x in across]) for y in _tile_ranges(top, bottom, whole.height)])


def _tile_ranges(start: float, end: float, side: int) -> list[tuple[int, int]]:
    """Split the part of a side from share `start` to share `end` into pixel ranges of at most `MAX_SIDE`."""
    first = min(round(start * side), side - 1)
    last = max(round(end * side), first + 1)
    return [*pairwise([*range(first, last, MAX_SIDE), last])]
