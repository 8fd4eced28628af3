"""Choosing the frame that decides a part, among all that the model has judged."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kcnn.decision import Prediction, unjudged_reason
from kcnn.images.geometry import Box, Pixels

SURE_ODDS = 20
"""A frame is sure of a defect if its odds are this many times the threshold's.

The threshold is set for one image, and the worst of many frames is far worse than that. So it takes two sure frames in
a row to reject a part, and one frame among n must have n times those odds."""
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

    @property
    def odds(self) -> float:
        """The frame fails at every threshold whose odds are no higher than these."""
        return math.inf if unjudged_reason(self.prediction) else _odds(self.chance_of_bad)


class Verdict(NamedTuple):
    """The look that decides a part, and the part's odds of being bad."""

    look: Look
    odds: float
    """The part fails at every threshold whose odds are no higher than these."""


class Vote:
    """The looks at one part, for a model with this reject `threshold`.

    Frames that show the same thing differ only by noise, so they vote. A frame that shows something new starts a new
    vote, and the part must pass them all.
    """

    def __init__(self, threshold: float) -> None:
        self._limit = _odds(threshold)
        self._decided: list[Look] = []
        """The deciding look of each earlier vote."""
        self._decided_odds = 0.0
        self._start()

    def _start(self) -> None:
        self._looks: list[Look] = []
        self._count, self._last, self._highest, self._highest_pair = 0, 0.0, 0.0, 0.0

    def add(self, look: Look, is_new: bool) -> None:
        if is_new and self._looks:
            deciding, odds = self._of_this_vote()
            self._decided, self._decided_odds = _thinned([*self._decided, deciding]), max(self._decided_odds, odds)
            self._start()
        odds = _odds(look.chance_of_bad)
        self._highest, self._highest_pair = max(self._highest, odds), max(self._highest_pair, min(self._last, odds))
        self._looks, self._count, self._last = _thinned([*self._looks, look]), self._count + 1, odds

    def verdict(self) -> Verdict:
        """Return the worst look at a part that must be rejected, and a typical look at any other."""
        last, odds = self._of_this_vote()
        decided = [*self._decided, last]
        deciding = _worst(failing) if (failing := [look for look in decided if look.fails]) else _typical(decided)
        return Verdict(deciding, max(self._decided_odds, odds))

    def _of_this_vote(self) -> Verdict:
        ranked = sorted(look.odds for look in self._looks)
        sure = max(self._highest_pair, self._highest / self._count) / SURE_ODDS
        odds = max(ranked[-math.ceil(len(ranked) / 3)], sure)
        failing = [look for look in self._looks if look.fails]
        if 3 * len(failing) >= len(self._looks):
            return Verdict(_worst(failing), odds)
        if sure >= self._limit:
            return Verdict(max(failing, key=lambda look: look.chance_of_bad), odds)
        return Verdict(_typical([look for look in self._looks if not look.fails]), odds)


def _odds(chance: float) -> float:
    """Return the odds of a chance. Scores are rounded to float32, so 1 counts as the largest float32 under it."""
    return chance / max(1 - chance, 2**-24)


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
    return sorted(looks, key=lambda look: (look.odds, look.chance_of_bad), reverse=True)[::2]
