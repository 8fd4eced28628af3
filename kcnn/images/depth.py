"""Images of more than 8 bits a sample: reading their true values, and scaling them to 8."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kcnn.errors import ImageError
from kcnn.images.geometry import Box, strips
from kcnn.recipe import Levels

_WHITES = [2.0**bits - 1 for bits in (8, 10, 12, 14, 16)]
_MAX_CLIPPED = 0.01


@dataclass(frozen=True)
class Deep:
    width: int
    height: int
    read: Callable[[Box], NDArray[Any]]
    """A box of the values, [rows, columns, channels]."""
    white: float | None
    """The largest value of the type, where the file states one. Floats and 32-bit integers have none."""
    inverted: bool = False
    """Whether 0 is white, as a TIFF may say."""

    def _finite(self) -> Iterator[NDArray[Any]]:
        for box in strips((0, 0, self.width, self.height)):
            values = self.read(box)[..., :3]
            if (values := values[np.isfinite(values)] if values.dtype.kind == "f" else values).size:
                yield values

    def extremes(self) -> tuple[float, float]:
        ends = [float(end) for values in self._finite() for end in (values.min(), values.max())]
        if not ends:
            raise ImageError("the image holds no numbers: every pixel is NaN or infinite.")
        return min(ends), max(ends)

    def levels(self, trained: Levels | None) -> Levels:
        """The values that become black and white: the trained ones, widened if they would clip much of the image."""
        if trained is None:
            return (0, self.white) if self.white else _default_levels(*self.extremes())
        black, white = trained
        clipped = sum(((values < black) | (values > white)).mean() * values.size for values in self._finite())
        if clipped <= _MAX_CLIPPED * self.width * self.height * min(3, self.read((0, 0, 1, 1)).size):
            return trained
        low, high = self.extremes()
        return choose_levels(min(black, low), max(white, high))

    def scaled(self, box: Box, levels: Levels) -> NDArray[np.uint8]:
        black, white = levels[::-1] if self.inverted else levels
        values = self.read(box)
        scaled = (values.astype(np.float64) - black) * (255 / (white - black))
        if values.shape[2] == 4:
            scaled[..., 3] = values[..., 3] / 257
        return np.asarray(np.nan_to_num(scaled.clip(0, 255) + 0.5), np.uint8)


def choose_levels(low: float, high: float) -> Levels:
    """Black and white for data from `low` to `high`: 0 to 1 or to a usual bit depth, if that leaves 64 grey levels.

    Otherwise, as for a thermal camera, the data's own range with an eighth more at each end.
    """
    white = next((white for white in (1.0, *_WHITES) if high <= white), math.inf)
    if low >= 0 and white < math.inf and (high - low >= white / 4 or high == low):
        return 0.0, white
    margin = (high - low or abs(high)) / 8
    return low - margin, high + margin


def _default_levels(low: float, high: float) -> Levels:
    """For a type with no stated range: one of the three usual ranges if the image looks it, else the image's own."""
    for white, least in ((1, 0), (255, 16), (65535, 4096)):
        if low >= 0 and least <= high <= white:
            return 0, white
    return min(low, 0), max(high, 0)
