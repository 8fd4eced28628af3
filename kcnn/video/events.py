"""Joining consecutive frames that have the same label and flags into one row, for `--events`."""

from kcnn.decision import Prediction, raised_flags, worst_defect
from kcnn.video.live import PAUSE_SECONDS


class Events:
    """Groups a video's predictions into events.

    An event's row has its first and last frame, the mean score, and its worst frame's defect.
    """

    def __init__(self) -> None:
        self._first: Prediction = {}
        self._last: Prediction = {}
        self._worst: Prediction = {}
        self._count, self._total = 0, 0.0

    def add(self, row: Prediction) -> Prediction | None:
        """Add the next frame's prediction. If this frame starts a new event, return the row of the finished one."""
        ended = self.end() if self._count and not _continues(self._last, row) else None
        self._first, self._last = self._first if self._count else row, row
        self._worst = worst_defect([self._worst, row] if self._count else [row])
        self._count, self._total = self._count + 1, self._total + row["score"]
        return ended

    def end(self) -> Prediction | None:
        """Finish the current event and return its row, or return None if there is no current event."""
        if not self._count:
            return None
        first, last = self._first, self._last
        best = {"label": first["label"], "score": self._total / self._count}
        self._count, self._total = 0, 0.0
        start = {"frame": first["frame"], "seconds": first["seconds"]}
        end = {"last_frame": last["frame"], "last_seconds": last["seconds"]}
        return last | best | start | self._worst | {"top": [best]} | end


def _continues(last: Prediction, row: Prediction) -> bool:
    """Return whether `row` belongs to the same event as `last`, the row before it."""
    paused = "dropped" in row and row["seconds"] - last["seconds"] > PAUSE_SECONDS
    return not paused and last["label"] == row["label"] and raised_flags(last) == raised_flags(row)
