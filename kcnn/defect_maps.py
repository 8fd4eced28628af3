"""Finding a defect's box in a model's `defect_map`, in the pixels of the image as it was given."""

import math

import numpy as np
from numpy.typing import NDArray

from kcnn.images.geometry import Box, plan
from kcnn.recipe import Recipe

CELL = 16
"""Each value of a defect map stands for a square of the model's input with this side. The last may be cut off."""
LEAST_DROP = 1.0
"""A defect's box holds at least the neighbouring cells whose log-odds are this close to its highest."""


def where(defect_map: NDArray[np.float32], recipe: Recipe, size: tuple[int, int] | None = None) -> list[int]:
    """Return the left, top, right and bottom of the strangest place in a map [rows, columns] of log-odds.

    The box is in the pixels of the upright image of this `size` (width, height), or else in those of the model's input.
    """
    left, top, right, bottom = (CELL * edge for edge in peak_cells(defect_map))
    if size is None:
        return [left, top, min(right, recipe.width), min(bottom, recipe.height)]
    steps = plan(*size, 1, recipe)
    across = _in_image((left, right), recipe.width, steps.width, steps.box[0], steps.box[2])
    down = _in_image((top, bottom), recipe.height, steps.height, steps.box[1], steps.box[3])
    return [across[0], down[0], across[1], down[1]]


def peak_cells(defect_map: NDArray[np.float32]) -> Box:
    """Return the box, in cells, of the highest cell and of those joined to it that reach half of its log-odds."""
    start = divmod(int(defect_map.argmax()), defect_map.shape[1])
    peak = float(defect_map[start])
    rows, columns = np.nonzero(defect_map >= peak - max(LEAST_DROP, peak / 2))
    unvisited, joined = set(zip(rows.tolist(), columns.tolist(), strict=True)) - {start}, [start]
    for row, column in joined:
        if not unvisited:
            break
        near = unvisited.intersection((row + down, column + across) for down in (-1, 0, 1) for across in (-1, 0, 1))
        unvisited -= near
        joined.extend(near)
    down, across = zip(*joined, strict=True)
    return min(across), min(down), max(across) + 1, max(down) + 1


def _in_image(span: tuple[int, int], side: int, resized: int, start: int, end: int) -> tuple[int, int]:
    """Map a span along one `side` of the input to at least one pixel of the image.

    The image's pixels from `start` to `end` were resized to `resized` pixels, and centred in any padding.
    """
    first, last = (start + (edge - (side - resized) // 2) * (end - start) / resized for edge in span)
    low = min(max(start, math.floor(first)), end - 1)
    return low, max(low + 1, min(end, math.ceil(last)))
