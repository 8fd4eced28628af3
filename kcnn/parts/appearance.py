"""Comparing how a part looks on the grid from one frame to the next."""

from typing import NamedTuple

import numpy as np

from kcnn.errors import needs_extra
from kcnn.images.geometry import Box
from kcnn.parts.scene import Planes

with needs_extra("video"):
    import cv2

_CHANGED = 12
"""A part that stands still is seldom looked at again until one of its cells changes by this much."""
_OTHER, _OTHER_CELLS = 40, 2
"""A part shows something else if this many cells are this far from every cell near their place in an earlier frame."""
_NEAR = 2


class Appearance(NamedTuple):
    """A frame's `cells`, and a part's `box` in them."""

    cells: Planes
    box: Box

    def is_unchanged_in(self, cells: Planes) -> bool:
        """Return whether a later frame shows the same thing in the same place."""
        left, top, right, bottom = self.box
        return bool(np.abs(cells[top:bottom, left:right] - self.cells[top:bottom, left:right]).max() < _CHANGED)

    def differs_from(self, other: "Appearance") -> bool:
        """Return whether two frames show different things in their boxes, wherever those boxes are."""
        sizes = np.array([np.subtract(each.box[2:], each.box[:2]) for each in (self, other)])
        if (np.ptp(sizes, axis=0) > np.maximum(_NEAR, sizes.max(0) // 8)).any():
            return True
        width, height = sizes.min(0).tolist()
        first, second = (each._middle(width, height) for each in (self, other))
        return _has_more_than(first, second) or _has_more_than(second, first)

    def _middle(self, width: int, height: int) -> Planes:
        left, top = (self.box[0] + self.box[2] - width) // 2, (self.box[1] + self.box[3] - height) // 2
        return self.cells[top : top + height, left : left + width]


def _has_more_than(one: Planes, other: Planes) -> bool:
    """Return whether `one` has a spot that `other` lacks. The outermost cells are partly belt, and are left out."""
    square = np.ones((2 * _NEAR + 1, 2 * _NEAR + 1), np.uint8)
    beyond = np.maximum(one - cv2.dilate(other, square), cv2.erode(other, square) - one)[_NEAR:-_NEAR, _NEAR:-_NEAR]
    return bool((beyond > _OTHER).any(2).sum() >= _OTHER_CELLS)
