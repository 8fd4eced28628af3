"""Deep images, which have more than 8 bits per sample: reading their values, and scaling the values to 8 bits."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kcnn.errors import ImageError
from kcnn.images.geometry import Box, strips
from kcnn.images.levels import Span, conventional_levels, span_of, usual_range
from kcnn.recipe import Levels

_DARKEST = 16
"""An image that uses less than a sixteenth of its type's range has fewer bits than the type, like 12-bit data in 16."""


@dataclass(frozen=True)
class DeepImage:
    """An image with more than 8 bits per sample, whose values are read one box at a time to save memory."""

    width: int
    height: int
    read: Callable[[Box], NDArray[Any]]
    """Returns the values in a box, as [rows, columns, channels]. A fourth channel is 16-bit alpha."""
    white: float | None
    """The largest possible value, if the file states one. Floats and 32-bit integers have none."""
    inverted: bool = False
    """Whether 0 is white, as a TIFF may declare."""
    no_data: float | None = None
    """The value that the file uses for a missing reading. It is treated like NaN."""

    def _floats(self, stored: NDArray[Any]) -> NDArray[np.floating[Any]]:
        """Convert stored values to floats, with NaN in place of the no-data value."""
        values = stored.astype(np.result_type(stored, np.float32))
        if self.no_data is not None:
            with np.errstate(over="ignore"):  # The file gives `no_data` as text, so round it to the values' type.
                values[values == values.dtype.type(self.no_data)] = np.nan
        return values

    def span(self) -> Span:
        """Return the range of the whole image's values, and refuse an image that has no finite value."""
        parts = (span_of(self._floats(self.read(box)[..., :3])) for box in strips((0, 0, self.width, self.height)))
        if math.isnan((span := functools.reduce(Span.joined, parts)).low):
            raise ImageError("the image holds no numbers: every pixel is NaN, infinite or marked as having no data.")
        return span

    def levels(self, trained: Levels | None, box: Box) -> tuple[Levels, bool]:
        """Return the values that become black and white, and whether most of `box` lies outside them.

        `trained` is the pair of levels that the model stores, if it has one.
        """
        if trained is None:
            return self._default_levels()
        outside = numbers = 0
        for strip in strips(box):
            values = self._floats(self.read(strip)[..., :3])
            outside += int(np.count_nonzero((values < trained[0]) | (values > trained[1])))
            numbers += values.size - int(np.count_nonzero(np.isnan(values)))
        return trained, bool(2 * outside > numbers or not numbers)

    def _default_levels(self) -> tuple[Levels, bool]:
        """Choose levels for a model that learnt from 8-bit images, and flag an image whose scale is only a guess."""
        if self.white:
            brightest = max(self.read(box)[..., :3].max() for box in strips((0, 0, self.width, self.height)))
            return (0, self.white), bool(0 < brightest < self.white / _DARKEST)
        low, high = usual_range(np.array([self.span()]))
        levels = conventional_levels(low, high)
        return levels or (min(low, 0), max(high, 0)), levels is None

    def scaled(self, box: Box, levels: Levels) -> NDArray[np.uint8]:
        """Return the values in `box` as 8-bit pixels, with `levels` mapped to 0 and 255."""
        black, white = levels[::-1] if self.inverted else levels
        values = self.read(box)
        scaled = (self._floats(values).clip(*levels, dtype=np.float64) - black) * (255 / (white - black))
        if values.shape[2] == 4:
            scaled[..., 3] = values[..., 3] / 257
        return np.asarray(np.nan_to_num(scaled + 0.5, copy=False), np.uint8)
