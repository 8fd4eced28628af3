"""A model's scores on held-out labelled images. They are stored with it, so that a threshold can be chosen later."""

import base64
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Counts = NDArray[np.int64]
Scores = tuple[tuple[float, ...], ...]

DIGITS = 6
"""Top scores are stored with this many decimal places."""
MOST_PROBABILITIES = 200_000
"""A model file stores at most this many probabilities, which take 0.5 MB."""


@dataclass(frozen=True, eq=False)
class Scored:
    """A model's class probabilities for a set of labelled images."""

    probabilities: NDArray[np.floating[Any]]
    """The probabilities, as [images, classes]."""
    truths: Counts
    """The index of each image's true class."""
    units: Counts
    """The number of each image's group. Images of one group are not independent."""

    def kept(self) -> "Scored":
        """Return the images as a model file stores them, with rounded probabilities.

        If there are too many images, a random sample is taken that gives each class the same number of places.
        """
        order = np.random.default_rng(0).permutation(len(self.truths))
        order = order[np.argsort(self.truths[order], kind="stable")]
        rank_in_class = np.arange(len(order)) - np.searchsorted(self.truths[order], self.truths[order])
        rows = np.sort(
            order[np.argsort(rank_in_class, kind="stable")][: MOST_PROBABILITIES // self.probabilities.shape[1]]
        )
        units = np.unique(self.units[rows], return_inverse=True)[1]
        return Scored(np.exp(self._log_probabilities()[rows].astype(np.float64)), self.truths[rows], units)

    def to_dict(self) -> dict[str, Any]:
        logs = base64.b64encode(self._log_probabilities().tobytes()).decode()
        return {"log_probabilities": logs, "classes": self.truths.tolist(), "groups": self.units.tolist()}

    @classmethod
    def from_dict(cls, fields: Any, classes: int) -> Self | None:
        """Rebuild the result of `to_dict`, or return None if `fields` is not valid for that many classes."""
        try:
            truths, units = np.array([fields["classes"], fields["groups"]], np.int64)
            logs = np.frombuffer(base64.b64decode(fields["log_probabilities"]), "<f2").reshape(len(truths), classes)
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        valid = truths.ndim == 1 and len(truths) and (logs <= 0).all() and np.isin(truths, range(classes)).all()
        return cls(np.exp(logs.astype(np.float64)), truths, units) if valid else None

    def _log_probabilities(self) -> NDArray[np.float16]:
        return np.asarray(np.log(self.probabilities.astype(np.float64).clip(1e-30, 1)), "<f2")


@dataclass(frozen=True)
class Evidence:
    """For each true class, the top scores of the held-out images that the model got right, and of its mistakes."""

    right: Scores
    wrong: Scores
    images: Scored | None = field(default=None, compare=False)
    """The full probabilities. A model of format version 1 has none."""

    @classmethod
    def of(cls, scores: ArrayLike, answers: ArrayLike, truths: ArrayLike, classes: int) -> Self:
        """Build the evidence from each image's top score, predicted class and true class."""
        # Round down, so that an image is not flagged when its own score is chosen as the threshold.
        rounded = np.floor(np.asarray(scores, np.float64) * 10**DIGITS) / 10**DIGITS

        def by_class(among: NDArray[np.bool_]) -> Scores:
            return tuple(tuple(sorted(rounded[among & np.equal(truths, k)].tolist())) for k in range(classes))

        return cls(by_class(np.equal(answers, truths)), by_class(np.not_equal(answers, truths)))

    def to_dict(self) -> dict[str, Any]:
        return {"right": self.right, "wrong": self.wrong} | ({"images": self.images.to_dict()} if self.images else {})

    @classmethod
    def from_dict(cls, fields: Any, classes: int) -> Self | None:
        """Rebuild the result of `to_dict`, or return None if `fields` is not valid for that many classes."""
        parts: list[Any] = [fields.get(key) if isinstance(fields, dict) else None for key in ("right", "wrong")]
        if not all(isinstance(part, list) and len(part) == classes and all(map(_are_scores, part)) for part in parts):
            return None
        right, wrong = (tuple(map(tuple, part)) for part in parts)
        evidence = cls(right, wrong, Scored.from_dict(fields.get("images"), classes))
        return evidence if evidence.count() and (evidence.images or "images" not in fields) else None

    def count(self) -> int:
        """Return the number of held-out images."""
        return len(self._all_scores)

    @cached_property
    def scored(self) -> Scored | None:
        """The full probabilities. If they were not stored, the top scores give them only for two classes."""
        if self.images or len(self.right) != 2:
            return self.images
        own = [[*self.right[k], *(1 - score for score in self.wrong[k])] for k in range(2)]
        truths = np.repeat([0, 1], [*map(len, own)])
        first = np.r_[own[0], 1 - np.array(own[1])]
        return Scored(np.c_[first, 1 - first], truths, np.arange(len(truths)))

    @cached_property
    def thresholds(self) -> NDArray[np.float64]:
        """The distinct top scores, ascending. No other threshold splits the images in a different way."""
        return np.unique(self._all_scores)

    def kept(self, thresholds: ArrayLike) -> Counts:
        """Return how many images score at least each threshold, and so are not flagged."""
        return _count_at_least(self._all_scores, thresholds)

    def mistakes(self, thresholds: ArrayLike) -> Counts:
        """Return how many of the unflagged images are mistakes, at each threshold."""
        return _count_at_least(self._wrong_scores, thresholds)

    @cached_property
    def _all_scores(self) -> NDArray[np.float64]:
        return np.sort([score for scores in (*self.right, *self.wrong) for score in scores])

    @cached_property
    def _wrong_scores(self) -> NDArray[np.float64]:
        return np.sort([score for scores in self.wrong for score in scores])


@dataclass(frozen=True)
class Curve:
    """The precision at each of `thresholds`: `hits` right answers out of `totals` unflagged images."""

    thresholds: NDArray[np.float64]
    hits: Counts
    totals: Counts

    @classmethod
    def precision(cls, evidence: Evidence) -> Self:
        """Build the curve at every distinct score in `evidence`."""
        kept = evidence.kept(evidence.thresholds)
        return cls(evidence.thresholds, kept - evidence.mistakes(evidence.thresholds), kept)

    @property
    def demonstrated(self) -> NDArray[np.float64]:
        """The precision that would remain after one more mistake, at each threshold.

        Targets are compared with this figure, because the lowest threshold that passes on a sample is partly lucky.
        """
        return self.hits / (self.totals + 1)

    def lowest(self, share: float) -> float | None:
        """Return the lowest threshold that demonstrates a precision of `share`, or None if there is none."""
        passing = self.thresholds[self.demonstrated >= share]
        return float(passing[0]) if len(passing) else None

    def images_needed(self, share: float, coverage: float) -> int | None:
        """Return how many images like these would demonstrate a precision of `share`, or None if no number would.

        At least the share `coverage` of the images must stay unflagged.
        """
        surplus = float((self.hits - share * self.totals)[self.totals >= coverage * self.totals[0]].max())
        return _round_up(int(self.totals[0]) * share / surplus) if surplus > 1e-9 else None


def fewest_images(share: float) -> int:
    """Return how many images it takes to demonstrate a precision or recall of `share`, if none is a mistake."""
    return _round_up(share / (1 - share))


def _round_up(value: float) -> int:
    return math.ceil(round(value, 6))  # In floating point, 0.9 / (1 - 0.9) is just over 9.


def _count_at_least(ascending: NDArray[np.float64], thresholds: ArrayLike) -> Counts:
    return np.asarray(len(ascending) - np.searchsorted(ascending, np.asarray(thresholds, np.float64)))


def _are_scores(values: object) -> bool:
    return isinstance(values, list) and all(type(value) in (int, float) and 0 <= value <= 1 for value in values)
