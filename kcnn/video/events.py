"""Joining the frames that have the same answer into one row."""

from kcnn.decision import Prediction, raised_flags
from kcnn.video.streaming import PAUSE


class Events:
    """An answer is a label with its flags. An event is its first frame's row, with the mean score and its end."""

    def __init__(self) -> None:
        self._rows: tuple[Prediction, Prediction] | None = None
        self._count, self._total = 0, 0.0

    def add(self, row: Prediction) -> Prediction | None:
        """The event that this frame ends, if any."""
        ended = self.end() if self._rows and not _continues(self._rows[1], row) else None
        self._rows = self._rows[0] if self._rows else row, row
        self._count, self._total = self._count + 1, self._total + row["score"]
        return ended

    def end(self) -> Prediction | None:
        """The event that is under way, if any."""
        if not self._rows:
            return None
        (first, last), best = self._rows, {"label": self._rows[0]["label"], "score": self._total / self._count}
        self._rows, self._count, self._total = None, 0, 0.0
        start = {"frame": first["frame"], "seconds": first["seconds"]}
        return last | best | start | {"top": [best], "last_frame": last["frame"], "last_seconds": last["seconds"]}


def _continues(last: Prediction, row: Prediction) -> bool:
    paused = "dropped" in row and row["seconds"] - last["seconds"] > PAUSE
    return not paused and last["label"] == row["label"] and raised_flags(last) == raised_flags(row)
