"""Detecting whether a fixed camera's image has changed. A small mark counts as a change, and noise does not.

`kcnn.likeness` cannot do this job: it recognises a scene however the scene has moved, so it overlooks one scratch.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kcnn.images import load_image
from kcnn.images.geometry import Pixels
from kcnn.recipe import Levels, Recipe

_CELLS = 64
_TOLERANCE = 10
"""The largest difference, out of 255, that is no change. Sensor and codec noise in one cell is well under this."""
_REMEMBERED = 64
"""Each image is compared with this many earlier ones."""


class _Thumbnail(NamedTuple):
    """An image shrunk to a grid of cells, with the range of values that counts as unchanged in each cell."""

    cells: NDArray[np.int16]
    low: NDArray[np.int16]
    """The minimum of each cell and its neighbours, less the tolerance. A shift by one cell is thus no change."""
    high: NDArray[np.int16]

    def covers(self, other: "_Thumbnail") -> bool:
        """Return whether every cell of `other` lies within this thumbnail's range."""
        return not ((other.cells < self.low).any() or (other.cells > self.high).any())


class ChangeDetector:
    """Remembers the most recent images that showed something new. `levels` apply to images of over 8 bits."""

    def __init__(self, levels: Levels | None = None, cells: int = _CELLS, remembered: int = _REMEMBERED) -> None:
        self._grid = Recipe(cells, cells, levels=levels)
        self._thumbnails: deque[_Thumbnail] = deque(maxlen=remembered)

    def is_new(self, pixels: Pixels) -> bool:
        """Return whether the image differs somewhere from every remembered image, and if so remember it."""
        cells = load_image(pixels, self._grid).astype(np.int16)
        thumbnail = _Thumbnail(
            cells, _over_neighbours(np.minimum, cells) - _TOLERANCE, _over_neighbours(np.maximum, cells) + _TOLERANCE
        )
        if any(known.covers(thumbnail) and thumbnail.covers(known) for known in self._thumbnails):
            return False
        self._thumbnails.appendleft(thumbnail)
        return True


def _over_neighbours(pick: np.ufunc, cells: NDArray[np.int16]) -> NDArray[np.int16]:
    """Apply `pick`, a minimum or a maximum, over the 3 x 3 neighbourhood of each cell."""
    for _ in range(2):
        wider = np.concatenate([cells[:1], cells, cells[-1:]])
        cells = pick(pick(wider[:-2], wider[2:]), cells).swapaxes(0, 1)
    return np.ascontiguousarray(cells)
