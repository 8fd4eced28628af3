"""The 95% interval of a mean class accuracy. It is Clopper and Pearson's, at the images' effective sample size."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

LOW_TAIL, HIGH_TAIL = 0.01, 0.02
"""Both tails are under 0.025, because the same labels also chose the teacher and the network."""


class Figure(NamedTuple):
    """A mean class accuracy, with its effective sample size."""

    mean: float
    worth: float
    """This many independent images would give an estimate of the same variance."""

    def pooled(self, other: "Figure") -> "Figure":
        """Return the mean of two independent figures, weighted by their effective sample sizes."""
        worth = self.worth + other.worth
        return Figure((self.mean * self.worth + other.mean * other.worth) / worth, worth)

    @property
    def interval(self) -> tuple[float, float]:
        hits, misses = self.mean * self.worth, (1 - self.mean) * self.worth
        low = stats.beta.ppf(LOW_TAIL, hits, misses + 1) if hits > 1e-9 else 0.0
        high = stats.beta.ppf(1 - HIGH_TAIL, hits + 1, misses) if misses > 1e-9 else 1.0
        return float(low), float(high)


def figure(right: NDArray[np.bool_], targets: NDArray[np.int64], units: NDArray[np.int64]) -> Figure:
    """Return the mean class accuracy of the answers that `right` marks, with its effective sample size.

    Classes of unequal size lower that size, and so do groups. A group counts as one image, except so far as the answers
    show that its images fail independently. It takes many groups and some mistakes to show that.
    """
    _, classes, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    weights = 1 / sizes[classes] / len(sizes)
    mean, members = min(1.0, float(right @ weights)), np.unique(units, return_inverse=True)[1]
    images, groups = 1 / np.square(weights).sum(), 1 / np.square(np.bincount(members, weights)).sum()
    variance, doubt = np.square(np.bincount(members, weights * (right - mean))).sum(), 2 / groups
    return Figure(mean, float(np.clip((mean * (1 - mean) + doubt) / (variance + doubt / groups), groups, images)))
