"""Choosing the levels of images of over 8 bits: the two values that become black and white, ignoring outliers."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kcnn.recipe import Levels

_WHITES = [2.0**bits - 1 for bits in (8, 10, 12, 14, 16)]
_STRAY_IMAGES = 0.05
"""The share of a data set's images, at each end of its range, that may be clipped as outliers."""
_FILLS = (0, 4095, 16383, 32767, 65535)
"""Sensors and programs write these for a missing reading. One that covers most of an image is its background."""
_NO_DATA = (-9999, -32767, -32768, -(2**31))
"""These values always mean a missing reading, and so do floats near the limits of their type."""


class Span(NamedTuple):
    """The range of an image's values. Every field is NaN if the image has no valid value."""

    low: float = math.nan
    high: float = math.nan
    core_low: float = math.nan
    """The core range leaves out fill values, and single pixels or thin lines that are far from the other values."""
    core_high: float = math.nan

    def joined(self, other: "Span") -> "Span":
        """Return the span that covers both spans."""
        low, high, core_low, core_high = zip(self, other, strict=True)
        return Span(*map(float, (np.fmin(*low), np.fmax(*high), np.fmin(*core_low), np.fmax(*core_high))))


def span_of(values: NDArray[np.floating[Any]]) -> Span:
    """Return the span of `values` [rows, columns, channels], ignoring NaN."""
    values = np.where((np.abs(values) > 1e37) | np.isin(values, _NO_DATA), np.nan, values)
    low, high = _minimum(values), _maximum(values)
    for fill in {low, high}.intersection(_FILLS):
        if 2 * np.count_nonzero(filled := values == fill) < values.size:
            values = np.where(filled, np.nan, values)
    numbers = values[~np.isnan(values)]
    if not numbers.size:
        return Span(low, high, low, high)
    # The core reaches the darkest and the brightest whole 3 x 3 patch. The quantiles cover fine patterns.
    patches = _minimum(_over_patches(np.maximum, values)), _maximum(_over_patches(np.minimum, values))
    ends = np.append(np.quantile(numbers, (0.05, 0.95), method="nearest"), patches)
    return Span(low, high, *_range_near(numbers, _minimum(ends), _maximum(ends)))


def _range_near(values: NDArray[Any], low: float, high: float) -> tuple[float, float]:
    """Return the minimum and maximum of the values that lie within one range's width of the range `low` to `high`."""
    near = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    return float(near.min()), float(near.max())


def _minimum(values: NDArray[Any]) -> float:
    return float(np.fmin.reduce(values, axis=None))


def _maximum(values: NDArray[Any]) -> float:
    return float(np.fmax.reduce(values, axis=None))


def _over_patches(pick: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
    """Reduce each 3 x 3 patch to one value with `pick`, which is `np.minimum` or `np.maximum`."""
    for _ in range(2):
        if len(values) >= 3:
            values = pick(pick(values[:-2], values[1:-1]), values[2:])
        values = values.swapaxes(0, 1)
    return values


def usual_range(spans: NDArray[np.float64]) -> tuple[float, float]:
    """Return the lowest and highest value of a set of images, without outliers. `spans` has one `Span` per image.

    A hot spot that a class of images shares counts, however small it is. A dead pixel or a blank frame does not.
    """
    lows, highs, core_lows, core_highs = np.sort(spans, axis=0).T
    stray = math.ceil(_STRAY_IMAGES * len(spans)) if len(spans) >= 4 else 0
    for low, high in ((core_lows[stray], core_highs[-1 - stray]), (core_lows[0], core_highs[-1])):
        if high > low:
            return _range_near(spans, low, high)
    return float(lows[0]), float(highs[-1])  # These images show nothing but dots and thin lines.


def choose_levels(low: float, high: float) -> Levels:
    """Return the black and white levels for data that ranges from `low` to `high`.

    Use 0 to 1, or the range of a usual bit depth, if the data spans a quarter of it. Otherwise, as for a thermal
    camera, use the data's own range with an eighth more at each end.
    """
    white = next((white for white in (1.0, *_WHITES) if high <= white), math.inf)
    if low >= 0 and white < math.inf and (high - low >= white / 4 or high == low):
        return 0.0, white
    margin = (high - low or abs(high)) / 8
    return low - margin, high + margin


def conventional_levels(low: float, high: float) -> Levels | None:
    """Guess that data from `low` to `high` is scaled to 1, 255 or 65,535. Return None if it fits none of these."""
    for white, least in ((1, 0), (255, 16), (65535, 4096)):
        if low >= -white / 8 and least <= high <= white * 9 / 8:  # Sharpening and resizing overshoot a little.
            return 0, white
    return None
