"""The grid of cells on which parts are sought."""

from typing import NamedTuple

from kcnn.images.geometry import Box

_CELLS = 128
"""The view's longer side has at most this many cells."""
_SMALLEST_CELL = 3
"""A smaller cell would show a codec's ringing around a part."""


def cell_side(view: Box) -> float:
    """Return the side, in pixels, of the cells that cover a view."""
    return max(_SMALLEST_CELL, max(view[2] - view[0], view[3] - view[1]) / _CELLS)


class Grid(NamedTuple):
    """The `view` of a frame that is watched, in pixels, and the number of cells across and down it."""

    view: Box
    columns: int
    rows: int

    @classmethod
    def over(cls, view: Box) -> "Grid":
        width, height = view[2] - view[0], view[3] - view[1]
        side = cell_side(view)
        return cls(view, max(1, round(width / side)), max(1, round(height / side)))

    @property
    def cell(self) -> tuple[float, float]:
        """A cell's width and height in pixels."""
        return (self.view[2] - self.view[0]) / self.columns, (self.view[3] - self.view[1]) / self.rows

    def in_pixels(self, box: Box) -> Box:
        """Convert a box from cells to the pixels of the frame."""
        left, top, right, bottom = (round(self.view[k % 2] + edge * self.cell[k % 2]) for k, edge in enumerate(box))
        return left, top, right, bottom
