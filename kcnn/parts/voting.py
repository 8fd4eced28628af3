"""Choosing the frame that decides a part, among all that the model has judged."""

import math
from array import array
from collections import Counter, defaultdict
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


class _Alike:
    """Looks with the same answer. All are counted, but only the worst and an even sample are held, to bound memory."""

    def __init__(self, first: Look) -> None:
        self.count, self.worst, self._sample, self._stride = 1, first, [first], 1

    def add(self, look: Look) -> None:
        self.worst = max(self.worst, look, key=lambda each: each.chance_of_bad)
        if self.count % self._stride == 0:
            self._sample.append(look)
        if len(self._sample) > _MOST_LOOKS:
            self._sample, self._stride = self._sample[::2], 2 * self._stride
        self.count += 1

    def typical(self) -> Look:
        return sorted(self._sample, key=lambda look: look.prediction["score"])[(len(self._sample) - 1) // 2]


class _Tally:
    """The looks that fail, by their reason, and those that pass, by their label."""

    def __init__(self) -> None:
        self.failing: dict[str | None, _Alike] = {}
        self.passing: dict[str | None, _Alike] = {}

    def add(self, look: Look) -> None:
        kinds, key = (self.failing, "reason") if look.fails else (self.passing, "label")
        if (answer := look.prediction.get(key)) in kinds:
            kinds[answer].add(look)
        else:
            kinds[answer] = _Alike(look)

    def deciding(self, fails: bool) -> Look:
        """Return the worst look with the commonest reason to fail, or the median look with the commonest label."""
        commonest = max((self.failing if fails else self.passing).values(), key=lambda kind: kind.count)
        return commonest.worst if fails else commonest.typical()


class Vote:
    """The looks at one part, for a model with this reject `threshold`.

    Frames that show the same thing differ only by noise, so they vote. A frame that shows something new starts a new
    vote, and the part must pass them all. The frames in which it stands still are counted apart from the others, since
    they are sharper, and since the length of a stop says nothing about the part.
    """

    def __init__(self, threshold: float) -> None:
        self._limit = _odds(threshold)
        self._decided = _Tally()
        """The deciding look of each earlier vote."""
        self._decided_odds = 0.0
        self._start()

    def _start(self) -> None:
        self._looks = _Tally()
        self._odds, self._failed = defaultdict[bool, "array[float]"](lambda: array("d")), Counter[bool]()
        """Each frame's odds and the number that fail, by whether the part stood still."""
        self._last, self._highest, self._highest_pair = 0.0, 0.0, 0.0

    def add(self, look: Look, is_new: bool, is_still: bool = False) -> None:
        if is_new:
            self._close()
        odds = _odds(look.chance_of_bad)
        self._highest, self._highest_pair = max(self._highest, odds), max(self._highest_pair, min(self._last, odds))
        self._last = odds
        self._looks.add(look)
        self._odds[is_still].append(look.odds)
        self._failed[is_still] += look.fails

    def verdict(self) -> Verdict:
        """Return the worst look at a part that must be rejected, and a typical look at any other."""
        self._close()
        return Verdict(self._decided.deciding(bool(self._decided.failing)), self._decided_odds)

    def _close(self) -> None:
        """Decide the present vote, if it has any looks, and start the next."""
        if not (count := sum(map(len, self._odds.values()))):
            return
        failing = self._looks.failing.values()
        outvoted = any(3 * self._failed[is_still] >= len(odds) for is_still, odds in self._odds.items())
        sure = max(self._highest_pair, self._highest / count) / SURE_ODDS
        if sure >= self._limit and not outvoted:
            self._decided.add(max((kind.worst for kind in failing), key=lambda look: look.chance_of_bad))
        else:
            self._decided.add(self._looks.deciding(outvoted))
        thirds = (sorted(odds)[-math.ceil(len(odds) / 3)] for odds in self._odds.values())
        self._decided_odds = max(self._decided_odds, sure, *thirds)
        self._start()


def _odds(chance: float) -> float:
    """Return the odds of a chance. Scores are rounded to float32, so 1 counts as the largest float32 under it."""
    return chance / max(1 - chance, 2**-24)
