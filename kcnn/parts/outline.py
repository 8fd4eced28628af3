"""Finding a part's edges to the pixel. A sliver of belt at the side of a cut-out part would look like a defect."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kcnn.images.geometry import Box
from kcnn.parts.scene import Planes, Scene

_REACH = 2
"""An edge is sought this many cells to each side of where the grid puts it."""
_CLEAR = 3.0
"""A step of this many spreads is an edge, and no texture."""
_INSET = 0.004
"""Each edge is moved in by this share of the part's side, and at least a pixel, to leave out its blur."""


def exact_box(scene: Scene, pixels: NDArray[Any], cells: Box) -> Box:
    """Return the box, in the frame's pixels, of a part that covers these `cells`."""
    grid, edges = scene.grid, []
    for side in range(4):
        axis, is_far, strip = side % 2, side >= 2, list(cells)
        strip[axis] = max(0, cells[side] - _REACH)
        strip[axis + 2] = min((grid.columns, grid.rows)[axis], cells[side] + _REACH)
        box = strip[0], strip[1], strip[2], strip[3]
        start, end = grid.in_pixels(box)[axis::2]
        # The strip keeps every pixel across the edge, and has one value for each cell along it.
        size = (end - start, box[3] - box[1]) if axis == 0 else (box[2] - box[0], end - start)
        lines = scene.residuals(pixels, box, size)
        lines = lines.swapaxes(0, 1) if axis == 0 else lines
        depth = _first_step(lines[::-1] if is_far else lines)
        rough = grid.in_pixels(cells)
        inset = max(1, _INSET * (rough[axis + 2] - rough[axis]))
        found = end - depth - inset if is_far else start + depth + inset
        edges.append(rough[side] if np.isnan(depth) else round(found))
    left, top, right, bottom = edges
    return (left, top, right, bottom) if left < right and top < bottom else grid.in_pixels(cells)


def _first_step(lines: Planes) -> float:
    """Return how many of the `lines` [depth, length, 3] lie outside the part, or NaN if they show no clear step.

    The edge is the first place where the lines change sharply. A curved part reaches the outermost line only in a few
    cells, so a line is measured by the quarter of its cells that change the most.
    """
    if len(lines) < 4:
        return np.nan
    changes = np.sort(np.square(lines[2:] - lines[:-2]).sum(2), 1)
    steps = np.sqrt(changes[:, -max(1, changes.shape[1] // 4) :].mean(1))
    floor = np.sort(steps)[len(steps) // 4]
    if steps.max() < max(_CLEAR, 1.5 * floor):
        return np.nan
    index = int((steps >= floor + (steps.max() - floor) / 3).argmax())
    while index + 1 < len(steps) and steps[index + 1] > steps[index]:
        index += 1
    near = np.arange(max(0, index - 1), min(len(steps), index + 2))
    return float(np.average(near, weights=steps[near] ** 2)) + 1.5
