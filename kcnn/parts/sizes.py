"""Telling two parts that touch, or a piece of one, from the size of the parts before it."""

from collections import deque

from kcnn.images.geometry import Box
from kcnn.images.shapes import Size, shape_factor

_RECENT = 50
"""A part is compared with this many earlier parts."""
_FEWEST = 3
"""A new size is accepted once this many recent parts have had it."""
_SAME_AREA, _OTHER_AREA = 1.15, 1.4
"""Two areas count as the same within the factor `_SAME_AREA`, and as different from the factor `_OTHER_AREA` on."""
_OTHER_SHAPE = 1.3
"""Two boxes have different shapes if their ratios of width to height differ by this factor."""


class UsualSize:
    """The sizes of the recent parts."""

    def __init__(self) -> None:
        self._sizes = deque[Size](maxlen=_RECENT)

    def fault_of(self, box: Box) -> str | None:
        """Remember a part's box. If most recent parts had one size and this has another, return the reason for its row.

        A size that has come a few times is a second product, unless its shape says that it is two parts or half of one.
        """
        earlier, size = sorted(self._sizes, key=_area), (box[2] - box[0], box[3] - box[1])
        self._sizes.append(size)
        usual = earlier[(len(earlier) - 1) // 2] if earlier else size

        def count_like(one: Size) -> int:
            return sum(_area_factor(one, other) <= _SAME_AREA for other in earlier)

        if count_like(usual) < max(2, 0.6 * len(earlier)) or _area_factor(size, usual) < _OTHER_AREA:
            return None
        if count_like(size) >= _FEWEST and shape_factor(size, usual) < _OTHER_SHAPE:
            return None
        return "touching" if _area(size) > _area(usual) else "wrong_size"


def _area(size: Size) -> int:
    return size[0] * size[1]


def _area_factor(one: Size, other: Size) -> float:
    return max(_area(one), _area(other)) / min(_area(one), _area(other))
