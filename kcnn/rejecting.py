"""The reject rule, a threshold on the summed probability of the bad classes, and its misses and false rejects."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from kcnn.evidence import Scored
from kcnn.intervals import share_interval

EVEN_ODDS = 0.5
"""An image that is more likely bad than good is always rejected, so no target raises the threshold past this."""
FALSE_ALARMS = 0.025
"""The check for unfamiliar images aims to flag this share of new images of the training images' own kind."""
FALSE_REJECTS = 0.05
"""By default, a model that was trained with `--good` is set to reject this share of new good parts."""
ALARMS_SHARE = 0.1
"""In a model that was trained with `--good`, the check for unfamiliar images gets this share of the false rejects."""
FEWEST_FAMILIAR, FEWEST_FAMILIAR_LABELS = 20, 8
"""The check for unfamiliar images needs so many images and labels.
A new image lies beyond n of its kind once in n + 1 times."""
MISSES_UNKNOWN = "No labelled defect was tested, so how many bad parts the model misses is unknown."
_EPSILON = 1e-7
_TIE = 0.01
"""A limit lies this far above its score, so that equal scores pass whatever their rounding."""


def false_alarms(false_rejects: float | None) -> float:
    """Return the share of good images that the check for unfamiliar ones flags, in a model with this target, if any."""
    return ALARMS_SHARE * false_rejects if false_rejects else FALSE_ALARMS


def upper_limit(scores: NDArray[np.float64], groups: int, share: float) -> float:
    """Return the value that a new score exceeds with a chance of `share`, from `scores` of this many groups.

    A new score exceeds the k-th highest of n with a chance of k / (n + 1). The extra 1 is weighted as a whole group,
    though that alone never takes the limit past the highest score. If n is too small for even k = 1, the limit lies
    further out, where an exponential tail through the highest quarter of the scores would put it.
    """
    highest, count = np.sort(scores)[::-1], len(scores)
    rank = max(share * (count + count / groups) - count / groups + 1, min(1, share * (count + 1)))
    tail = highest[: max(2, count // 4)]
    beyond = (tail - tail[-1]).mean() * math.log(1 / min(rank, 1))
    return float(np.interp(rank, np.arange(1, count + 1), highest) + beyond + _TIE)


def error_rate(wrong: NDArray[np.bool_], units: NDArray[np.int64]) -> dict[str, Any]:
    """Count the images that are `wrong`, and give their share with its 95% interval. `units` are the images' groups."""
    count, total = int(wrong.sum()), len(wrong)
    return {
        "count": count,
        "of": total,
        "rate": count / total if total else None,
        "interval": share_interval(wrong, units),
    }


@dataclass(frozen=True)
class Reject:
    """An image is rejected if the probabilities of `classes` sum to `threshold` or more."""

    classes: tuple[str, ...]
    threshold: float

    def names(self) -> str:
        """Return the bad classes as text for a message, such as `'dent' or 'scratch'`."""
        return " or ".join(map(repr, self.classes))


@dataclass(frozen=True, eq=False)
class Tradeoff:
    """Labelled images, from which the misses and false rejects at any reject threshold can be counted."""

    scores: NDArray[np.float64]
    """Each image's predicted probability of being bad, or infinity if the image is rejected at any threshold."""
    bad: NDArray[np.bool_]
    """Whether each image really is bad."""
    units: NDArray[np.int64]
    """The number of each image's group."""
    false_alarms: float = 0.0
    """This share of the good images is expected to be rejected as unfamiliar, beyond what `scores` shows."""

    @classmethod
    def of(cls, scored: Scored, classes: Sequence[int]) -> Self:
        """Build the trade-off for rejecting the classes with these indices."""
        scores = scored.probabilities[:, list(classes)].sum(1, dtype=np.float64)
        return cls(scores, np.isin(scored.truths, classes), scored.units)

    def threshold_for(self, recall: float) -> float:
        """Return the threshold that rejects a new bad image with a chance of `recall`.

        A new score falls under the k-th lowest of n scores with a chance of k / (n + 1). Fractional ranks are
        interpolated in log-odds, and too few images give the lowest bad score. The images of one group are not
        independent, so the extra 1 in n + 1 is weighted as a whole group.
        """
        bad = np.sort(self.scores[self.bad]).clip(_EPSILON**4, 1 - _EPSILON)
        below = len(bad) * max(0, 1 - recall - recall / len(np.unique(self.units[self.bad])))
        log_odds = np.interp(below, np.arange(len(bad)), np.log(bad / (1 - bad)))
        return min(EVEN_ODDS, _rounded_down(1 / (1 + math.exp(-log_odds))))

    def false_reject_rate(self, threshold: float) -> float:
        """Return the share of the good images that are rejected at `threshold`."""
        good = self.scores[~self.bad]
        return 1 - (1 - self.false_alarms) * (float((good < threshold).mean()) if len(good) else 1.0)

    def at(self, threshold: float) -> dict[str, Any]:
        """Count the missed bad images and the rejected good ones at `threshold`, each with a 95% interval."""
        rejected = self.scores >= threshold
        return {
            "threshold": threshold,
            "missed": error_rate(~rejected[self.bad], self.units[self.bad]),
            "false_rejects": error_rate(rejected[~self.bad], self.units[~self.bad]),
        }

    def table(self, offered: Mapping[float, float | None], chosen: float | None = None) -> list[dict[str, Any]]:
        """Return a row from `at` for the `chosen` threshold and each `offered` one, which maps to its target recall."""
        thresholds = sorted({*offered} if chosen is None else {*offered, chosen})
        return [self.at(each) | {"chosen": each == chosen, "target_recall": offered.get(each)} for each in thresholds]

    def roc(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the ROC curve: the shares of good and of bad images that are rejected as the threshold falls."""
        thresholds: NDArray[np.float64] = np.r_[np.inf, np.unique(self.scores)[::-1]]
        good, bad = (np.sort(self.scores[side]) for side in (~self.bad, self.bad))
        return 1 - np.searchsorted(good, thresholds) / len(good), 1 - np.searchsorted(bad, thresholds) / len(bad)

    def area(self) -> float:
        """Return the area under the ROC curve: the chance that a bad image outscores a good one. A tie counts half."""
        false, true = self.roc()
        return float(np.diff(false) @ (true[1:] + true[:-1]) / 2)


def _rounded_down(probability: float) -> float:
    """Round a threshold down to three significant figures, counted from 0 or from 1, whichever is nearer.

    Rounding down means that the image whose score gave the threshold is still rejected.
    """
    small = min(probability, 1 - probability)
    if small < _EPSILON and probability > EVEN_ODDS:
        return 1 - 10 * _EPSILON
    digits = 2 - math.floor(math.log10(small)) if small > 0 else 0
    return float(f"{math.floor(probability * 10.0**digits)}e-{digits}")
