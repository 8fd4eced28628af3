"""Measure how far an image lies from the nearest class that a network was trained on.

There are three squared Mahalanobis distances to a class's mean, each scaled by its spread on new images:

1. The distance between early summaries (see summary.py) detects another kind of image.
2. The distance between the last features, scaled to length 1, detects another subject.
3. The distance along the directions that separate the classes detects an image that falls between classes.

Two tests combine these. An image is far if the weighted sum of all three is large, or if the first alone is large,
because a small network's last features can hide a foreign image.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold

from kcnn.export.builder import Builder
from kcnn.export.chain import Array
from kcnn.export.tensors import NamedTensor
from kcnn.rejecting import FALSE_ALARMS, FEWEST_FAMILIAR_LABELS, upper_limit

Indices = NDArray[np.int64]

FOLDS = FEWEST_FAMILIAR_LABELS
"""Cross-validation with this many folds sets the limit over which an image is unfamiliar."""
EARLY_RIDGE, LATE_RIDGE = 0.015, 1.5
"""The ridges are shares of the mean variance. The last features need a large one, since they outnumber the images."""
WEIGHTS = np.array([[1.0, 2.0, 1.0], [1.0, 0.0, 0.0]])
"""Each row weights the three distances for one test. With MobileNetV4 on flowers, the first test alone flags 89% of
other sets' images and the second 66%. With an untrained `compact`, the tests flag 5% and 50%."""
FOCUS = 0.9
"""An early direction loses this share of its weight if degraded copies vary along it no more than the images do."""
DRAWN_PASSED = 0.9
"""In a model with a defect map, the check calls at least this share of the parts with drawn defects familiar."""
_EPSILON = 1e-6
"""This is added to a vector's length before dividing by that length."""


@dataclass(frozen=True)
class ImageFeatures:
    """Each row holds an image's early summary, a degraded copy's summary, its last features, class and group."""

    early: Array
    degraded: Array
    late: Array
    classes: Indices
    groups: Indices

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, rows: Indices | slice) -> "ImageFeatures":
        return ImageFeatures(*(column[rows] for column in vars(self).values()))

    def joined(self, other: "ImageFeatures") -> "ImageFeatures":
        return ImageFeatures(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Distance:
    """The class means and whitening matrices that define the three distances."""

    centre: Array
    early_axes: Array
    """These axes whiten the variation of a centred summary within a class."""
    basis: Array
    """This orthonormal basis [features, rank] spans the class means and the strongest directions within classes."""
    late_axes: Array
    """These axes whiten the coordinates in `basis`. Directions outside the basis have the variance `floor`."""
    floor: float
    separating: Array
    """The class means differ along these combinations of the coordinates in `basis`."""
    early_means: Array
    late_means: Array

    @classmethod
    def fit(cls, images: ImageFeatures, rank: int) -> Self:
        """Fit the distances to `images`, keeping `rank` directions of the last features' variation within classes."""
        members = np.unique(images.classes, return_inverse=True)[1]
        shares = np.eye(members.max() + 1)[members] / np.bincount(members)
        centre, spread = images.early.mean(0), images.early.std(0)
        scale = spread + 0.05 * spread.mean() + 1e-4  # A channel may be dead on all of these images.
        early, late = (images.early - centre) / scale, _unit(images.late)
        early_means, means = shares.T @ early, shares.T @ late
        early_axes = _whitening(early - early_means[members], EARLY_RIDGE)
        # A featureless image lies near the middle of a varied set in most directions, whose noise would hide the few
        # directions in which it stands out. So each direction is weighted by how far degrading moves an image along it.
        ratios, rotation = np.linalg.eigh(np.cov(images.degraded / scale @ early_axes, rowvar=False))
        early_axes = early_axes @ rotation * np.sqrt(1 - FOCUS / np.maximum(ratios, 1))

        within = late - means[members]
        strongest = np.linalg.eigh(within @ within.T)[1][:, -rank:].T @ within
        basis = np.linalg.qr(np.r_[means, strongest].T)[0]
        floor = LATE_RIDGE * float((within**2).mean()) + 1e-4 / late.shape[1]
        late_axes = _whitening(within @ basis, floor)
        _, gaps, rotation = np.linalg.svd((means - means.mean(0)) @ basis @ late_axes, full_matrices=False)
        separating = late_axes @ rotation[gaps > 1e-6].T
        early_means = early_means @ early_axes
        return cls(centre, early_axes / scale[:, None], basis, late_axes, floor, separating, early_means, means @ basis)

    def to_classes(self, images: ImageFeatures) -> Array:
        """Return the three squared distances from each image to each class, as [images, classes, 3]."""
        early, late = (images.early - self.centre) @ self.early_axes, _unit(images.late) @ self.basis
        whole, between = (_squared(late @ axes, self.late_means @ axes) for axes in (self.late_axes, self.separating))
        outside = (1 - (late**2).sum(1, keepdims=True)) / self.floor
        return np.stack([_squared(early, self.early_means), whole + outside, between], 2)

    def score(self, images: ImageFeatures, weights: Array) -> Array:
        """Return each image's unfamiliarity: the larger of the two tests, each taken for its nearest class."""
        return np.asarray((self.to_classes(images) @ weights.T).min(1).max(1))

    def add_nodes(self, g: Builder, early: str, late: str, weights: Array) -> NamedTensor:
        """Add the nodes that compute `score` from the tensors `early` and `late`, and return the result's tensor.

        Each test is expanded into a weighted sum of coordinates and their squares, so one product gives all tests.
        """
        _, second, third = weights[0]
        form = second * self.late_axes @ self.late_axes.T + third * self.separating @ self.separating.T
        strengths, rotation = np.linalg.eigh(form)
        means, rows, biases = np.c_[self.early_means, self.late_means @ rotation], [], []
        for (first, second, _), own in zip(weights, (strengths, 0 * strengths), strict=True):
            factors = np.r_[np.full(len(self.centre), first), own]
            squares = np.r_[factors[: len(self.centre)], own - second / self.floor]
            rows.append(np.c_[-2 * means * factors, np.tile(squares, (len(means), 1))])
            biases.append(means**2 @ factors + second / self.floor)

        # The centre is not folded into a bias: in TF32, a GPU would round away small offsets from the centre.
        early = g.op("Gemm", g.op("Sub", early, self.centre), self.early_axes.T, transB=1)
        length = g.op("Add", g.op("ReduceL2", late, [1]), [_EPSILON])
        late = g.op("Div", g.op("Gemm", late, (self.basis @ rotation).T, transB=1), length)
        both = g.op("Concat", early, late, axis=1)
        terms = g.op("Concat", both, g.op("Mul", both, both), axis=1)
        tests = g.reshape(g.op("Gemm", terms, np.concatenate(rows), np.concatenate(biases), transB=1), 2, len(means))
        return NamedTensor(g.op("ReduceMax", g.op("ReduceMin", tests, [2], keepdims=0), [1]), 1)


def calibrated_weights(images: ImageFeatures, rank: int, share: float | None = None, drawn: int = 0) -> Array:
    """Return weights for `Distance.score` with which a share `FALSE_ALARMS` of new, similar images score over 1.

    Each image is measured by a fit that left out its whole group, since a near copy would make it look familiar.
    A model with a defect map gives a smaller `share`, which can put the limit beyond all the images. It uses only the
    early summary, since its last features would call a clear defect unfamiliar. Its last `drawn` images have drawn
    defects, and the limit also passes `DRAWN_PASSED` of them.
    """
    groups = images.groups if len(np.unique(images.groups)) >= FOLDS else np.arange(len(images))
    folds = [*GroupKFold(FOLDS).split(groups, groups=groups)]
    unseen = [Distance.fit(images[rest], rank).to_classes(images[fold]) for rest, fold in folds]

    def tests(weights: Array) -> Array:
        """Return both tests' values [images, 2] for the left-out images."""
        return np.concatenate([(parts @ weights.T).min(1) for parts in unseen])

    nearest = np.concatenate([parts[np.arange(len(parts)), parts.sum(2).argmin(1)] for parts in unseen])
    low, high = np.quantile(nearest, [0.1, 0.9], axis=0)
    weights = (WEIGHTS[[1, 1]] if share else WEIGHTS) / np.maximum(high - low, 1)
    weights /= np.maximum(np.quantile(tests(weights), 0.95, axis=0), 1e-3)[:, None]
    scores, count = tests(weights).max(1).clip(1e-3), len(np.unique(groups))
    if not share:
        return np.asarray(weights / np.sort(scores)[alarm_rank(len(scores), count) - 1])
    is_drawn = np.concatenate([fold for _, fold in folds]) >= len(images) - drawn
    on_good = math.exp(upper_limit(np.log(scores[~is_drawn]), count, share))
    return np.asarray(weights / max(on_good, np.quantile(scores[is_drawn], DRAWN_PASSED)))


def alarm_rank(count: int, groups: int) -> int:
    """Return the rank, from 1, among `count` sorted distances that a new one exceeds with a chance of `FALSE_ALARMS`.

    The distances come from `groups` independent groups. If these are too few for that chance, return the last rank.
    """
    return min(count, math.ceil((count + count / groups) * (1 - FALSE_ALARMS)))


def _unit(features: Array) -> Array:
    """Scale each row to length 1."""
    return np.asarray(features / (np.linalg.norm(features, axis=1, keepdims=True) + _EPSILON))


def _whitening(deviations: Array, ridge: float) -> Array:
    """Return the matrix that whitens the rows of `deviations`, with `ridge` added to each variance."""
    variances, axes = np.linalg.eigh(deviations.T @ deviations / len(deviations))
    return np.asarray(axes / np.sqrt(variances.clip(0) + ridge))


def _squared(points: Array, means: Array) -> Array:
    """Return the squared Euclidean distance from each point to each mean, as [points, means]."""
    return np.asarray((points**2).sum(1)[:, None] - 2 * points @ means.T + (means**2).sum(1))
