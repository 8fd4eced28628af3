"""Finding the stretches of a steady clip that have no frames."""

import statistics
from collections import deque
from collections.abc import Sequence

_GAP = 1.75
"""Frames are missing if one comes this many times as late as its neighbours do."""
_STEADY_FRAMES = 10
"""Gaps are looked for only beside this many frames at a steady rate. A screen recording's rate is uneven by design."""


class GapFinder:
    def __init__(self) -> None:
        self._intervals = deque[float](maxlen=_STEADY_FRAMES)
        self._first: list[tuple[float, float]] = []
        self._later: list[tuple[float, float]] = []

    def add(self, start: float, end: float) -> None:
        """Note the times of two frames that follow each other."""
        if len(self._first) < 2 * _STEADY_FRAMES:
            self._first.append((start, end))
        if _is_gap(end - start, self._intervals):
            self._later.append((start, end))
        self._intervals.append(end - start)

    def gaps(self) -> list[tuple[float, float]]:
        """Return each gap's start and end. The first few frames are judged by those that follow them."""
        following = [end - start for start, end in self._first[_STEADY_FRAMES:]]
        # The very first frame may be shown for twice as long, while the sound starts.
        early = [(a, b) for a, b in self._first[:_STEADY_FRAMES] if _is_gap((b - a) / (1 if a else 1.5), following)]
        return early + self._later


def _is_gap(interval: float, others: Sequence[float]) -> bool:
    """Return whether the time between two frames is far longer than the `others`, which must be steady."""
    if len(others) < _STEADY_FRAMES or interval < _GAP * min(others):
        return False
    usual = statistics.median(others)
    return interval > _GAP * usual and sum(abs(each - usual) > usual / 4 for each in others) <= 2
