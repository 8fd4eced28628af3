"""What the teacher makes of the images that it has seen: guesses, clusters and likeness."""

import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from kcnn.trainer.data.targets import Indices
from kcnn.trainer.review.guessing import Head, fit_head
from kcnn.trainer.review.labelling.looking import Seen
from kcnn.trainer.review.pile import SAMPLE

DIMENSIONS = 48
"""Clusters are found in this many principal components, so that 256 of them take well under a second."""


class Guess(NamedTuple):
    number: int
    score: float


class Teacher:
    """For one state of the labels. `wanted` is true for each row of the pile that may be offered."""

    def __init__(self, seen: Seen, targets: Indices, classes: int, units: Indices) -> None:
        self.seen, self.targets, self._classes, self._units = seen, targets, classes, units

    @cached_property
    def head(self) -> Head | None:
        rows, points = self.seen
        return fit_head(points, self.targets[rows], self._classes, self._units[rows]) if len(rows) else None

    def likely(self, row: int, count: int) -> list[Guess]:
        point = self.seen.points[self.seen.rows == row]
        if not (len(point) and self.head):
            return []
        scores, numbers = self.head.scores(point)[0].topk(min(count, self._classes))
        return [Guess(*pair) for pair in zip(numbers.tolist(), scores.tolist(), strict=True) if pair[1] > 0]

    def least_sure(self, wanted: NDArray[np.bool_]) -> int | None:
        """Of a sample, the image whose two best classes are closest."""
        places = np.flatnonzero(wanted[self.seen.rows])[:SAMPLE]
        if not (len(places) and self.head):
            return None
        best, second = self.head.scores(self.seen.points[places]).topk(2).values.T
        return int(self.seen.rows[places[(best - second).argmin()]])

    def guessed(self, number: int, wanted: NDArray[np.bool_]) -> Indices:
        """The images that it takes for this class, the surest first."""
        scores, numbers = self._best
        places = np.flatnonzero((numbers == number) & wanted[self.seen.rows])
        return self.seen.rows[places[np.argsort(-scores[places], kind="stable")]]

    def like(self, row: int, wanted: NDArray[np.bool_]) -> Indices:
        """The nearest first. None at all if it has not seen `row`."""
        rows, points = self.seen
        if row not in rows:
            return rows[:0]
        nearest = rows[(points @ points[rows == row][0]).argsort(descending=True, stable=True).numpy()]
        return np.asarray(nearest[wanted[nearest]])

    @cached_property
    def _best(self) -> tuple[NDArray[np.float32], Indices]:
        if not self.head:
            return np.zeros(len(self.seen.rows), np.float32), np.full(len(self.seen.rows), -1)
        scores, numbers = zip(*(self.head.scores(part).max(1) for part in self.seen.points.split(4096)), strict=True)
        return torch.cat(scores).numpy(), torch.cat(numbers).numpy()


def clusters_of(seen: Seen, count: int) -> list[Indices]:
    """The rows of up to `count` clusters of a sample, the largest first, each from its middle outwards."""
    rows, points = seen.rows[:SAMPLE], seen.points[:SAMPLE].numpy()
    count = min(count, len(rows) // 4)
    if count < 2:
        return [rows] if len(rows) else []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), np.errstate(invalid="ignore"):
        points = PCA(min(DIMENSIONS, *points.shape), svd_solver="randomized", random_state=0).fit_transform(points)
        means = KMeans(count, n_init=1, max_iter=30, random_state=0)  # Copies may leave it fewer clusters.
        order = means.fit_transform(points).min(1).argsort(kind="stable")
    members = (rows[order[means.labels_[order] == number]] for number in np.unique(means.labels_))
    return sorted(members, key=len, reverse=True)
