"""Arrays of targets. A target is an image's class number, -1 for an unlabelled image, or `LEFT_OUT`."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

FAIR = (None, "random")
"""A label is part of a fair sample if its `Example.chosen` is one of these."""
LEFT_OUT = -2
"""An image with this target takes no part in training, not even as an unlabelled image."""


def evenly(targets: Indices, most: int) -> Indices:
    """Return up to `most` labelled rows, taken from each class in turn. The same targets give the same rows."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(targets >= 0))
    rows = rows[np.argsort(targets[rows], kind="stable")]
    place = np.arange(len(rows)) - np.searchsorted(targets[rows], targets[rows])
    return rows[np.argsort(place, kind="stable")[:most]]


def labelled_first(targets: Indices) -> Indices:
    """Return every row in a fixed random order, with the labelled rows before the others."""
    shuffled = np.random.default_rng(0).permutation(len(targets))
    return shuffled[np.argsort(targets[shuffled] < 0, kind="stable")]


def shuffled_pool(targets: Indices, seed: int = 0) -> Indices:
    """Return the unlabelled rows in a random order, so that the first few are a fair sample."""
    return np.random.default_rng(seed).permutation(np.flatnonzero(targets < 0))


def class_weights(targets: Indices) -> NDArray[np.float64]:
    """Return weights [n] that sum to 1, under which a sum over images is a mean over classes."""
    return np.asarray(1 / np.bincount(targets)[targets] / len(np.unique(targets)))
