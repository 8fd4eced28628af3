"""Choosing the frame that decides a part, among all that the model has judged."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kcnn.decision import Prediction, unjudged_reason
from kcnn.images.geometry import Box, Pixels

SURE_ODDS = 20
"""One frame rejects a part if its odds of a defect are this many times the threshold's. Otherwise a third must agree.

The threshold is set for one image, and the worst of many frames is far worse than that: on a belt of 40 good bottles it
rejected 10, where one frame rejected 3 and this rule 4."""
_MOST_LOOKS = 32


class Look(NamedTuple):
    """The model's answer for one frame of a part."""

    prediction: Prediction
    chance_of_bad: float
    frame: int
    box: Box
    pixels: Pixels
    """The model's input."""
    image: NDArray[Any] | None
    """What the model was shown, at full size. It is held only for `--keep`."""

    @property
    def fails(self) -> bool:
        return bool(self.prediction.get("reject") or unjudged_reason(self.prediction))


class Vote:
    """The looks at one part, for a model with this reject `threshold`.

    Frames that show the same thing differ only by noise, so they vote. A frame that shows something new starts a new
    vote, and the part must pass them all.
    """

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._looks: list[Look] = []
        self._decided: list[Look] = []
        """The deciding look of each earlier vote."""

    def add(self, look: Look, is_new: bool) -> None:
        if is_new and self._looks:
            self._decided, self._looks = _thinned([*self._decided, self._of_this_vote()]), []
        self._looks = _thinned([*self._looks, look])

    def deciding(self) -> Look:
        """Return the worst look at a part that must be rejected, and a typical look at any other."""
        decided = [*self._decided, self._of_this_vote()]
        return _worst(failing) if (failing := [look for look in decided if look.fails]) else _typical(decided)

    def _of_this_vote(self) -> Look:
        failing = [look for look in self._looks if look.fails]
        if 3 * len(failing) >= len(self._looks):
            return _worst(failing)
        limit = self._threshold
        sure = [
            look for look in failing if look.chance_of_bad * (1 - limit) > SURE_ODDS * limit * (1 - look.chance_of_bad)
        ]
        return _worst(sure) if sure else _typical([look for look in self._looks if not look.fails])


def _worst(looks: Sequence[Look]) -> Look:
    """Return the worst of the looks that fail for the commonest reason."""
    reason = statistics.mode(look.prediction.get("reason") for look in looks)
    return max(looks, key=lambda look: (look.prediction.get("reason") == reason, look.chance_of_bad))


def _typical(looks: Sequence[Look]) -> Look:
    """Return the look with the median score, among those with the commonest label."""
    label = statistics.mode(look.prediction["label"] for look in looks)
    agreeing = [look for look in looks if look.prediction["label"] == label]
    return sorted(agreeing, key=lambda look: look.prediction["score"])[(len(agreeing) - 1) // 2]


def _thinned(looks: list[Look]) -> list[Look]:
    """Return the looks, or if there are too many, the worst and half of the others."""
    if len(looks) <= _MOST_LOOKS:
        return looks
    return sorted(looks, key=lambda look: (look.fails, look.chance_of_bad), reverse=True)[::2]
