"""Guessing labels, finding similar images and clustering, from the features that have been computed so far."""

import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from kcnn.trainer.data.targets import Indices, Mask
from kcnn.trainer.review.embedding import SAMPLE
from kcnn.trainer.review.guessing import Head, fit_head
from kcnn.trainer.review.labelling.features import Embeddings

DIMENSIONS = 48
"""Clusters are found in this many principal components, so that 256 of them take well under a second."""


class Guess(NamedTuple):
    """A class's number, and its probability."""

    number: int
    score: float


class Guesser:
    """A linear classifier on the teacher's features, fitted to one state of the labels.

    In the methods, `wanted` is true for each row of the pile that may be returned.
    """

    def __init__(self, seen: Embeddings, targets: Indices, classes: int, units: Indices) -> None:
        self.seen, self.targets, self._classes, self._units = seen, targets, classes, units

    @cached_property
    def head(self) -> Head | None:
        """The fitted classifier, or None until two classes have labels."""
        rows, points = self.seen
        return fit_head(points, self.targets[rows], self._classes, self._units[rows]) if len(rows) else None

    def likely(self, row: int, count: int) -> list[Guess]:
        """Return an image's `count` most likely classes, the best first."""
        point = self.seen.points[self.seen.rows == row]
        if not (len(point) and self.head):
            return []
        scores, numbers = self.head.scores(point)[0].topk(min(count, self._classes))
        return [Guess(*pair) for pair in zip(numbers.tolist(), scores.tolist(), strict=True) if pair[1] > 0]

    def least_sure(self, wanted: Mask) -> int | None:
        """Return the row, out of a sample, whose two best classes have the closest scores."""
        places = np.flatnonzero(wanted[self.seen.rows])[:SAMPLE]
        if not (len(places) and self.head):
            return None
        best, second = self.head.scores(self.seen.points[places]).topk(2).values.T
        return int(self.seen.rows[places[(best - second).argmin()]])

    def guessed(self, number: int, wanted: Mask) -> Indices:
        """Return the rows whose best guess is class `number`, the surest first."""
        scores, numbers = self._best
        places = np.flatnonzero((numbers == number) & wanted[self.seen.rows])
        return self.seen.rows[places[np.argsort(-scores[places], kind="stable")]]

    def like(self, row: int, wanted: Mask) -> Indices:
        """Return the rows by their similarity to `row`, the nearest first, or none if `row` has no features yet."""
        rows, points = self.seen
        if row not in rows:
            return rows[:0]
        nearest = rows[(points @ points[rows == row][0]).argsort(descending=True, stable=True).numpy()]
        return np.asarray(nearest[wanted[nearest]])

    @cached_property
    def _best(self) -> tuple[NDArray[np.float32], Indices]:
        """The score and the number of each seen image's best class."""
        if not self.head:
            return np.zeros(len(self.seen.rows), np.float32), np.full(len(self.seen.rows), -1)
        scores, numbers = zip(*(self.head.scores(part).max(1) for part in self.seen.points.split(4096)), strict=True)
        return torch.cat(scores).numpy(), torch.cat(numbers).numpy()


def clusters_of(seen: Embeddings, count: int) -> list[Indices]:
    """Return the rows of up to `count` clusters of a sample, largest first, each with its most typical rows first."""
    rows, points = seen.rows[:SAMPLE], seen.points[:SAMPLE].numpy()
    count = min(count, len(rows) // 4)
    if count < 2:
        return [rows] if len(rows) else []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), np.errstate(invalid="ignore"):
        points = PCA(min(DIMENSIONS, *points.shape), svd_solver="randomized", random_state=0).fit_transform(points)
        means = KMeans(count, n_init=1, max_iter=30, random_state=0)  # Duplicate images may give fewer clusters.
        order = means.fit_transform(points).min(1).argsort(kind="stable")
    members = (rows[order[means.labels_[order] == number]] for number in np.unique(means.labels_))
    return sorted(members, key=len, reverse=True)
