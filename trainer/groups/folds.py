"""Dividing the labelled images for cross-validation."""

import math
import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from kcnn.trainer.data import Corpus
from kcnn.trainer.data.targets import LEFT_OUT, Indices, evenly

ENOUGH_TESTED = 500
ENOUGH_UNITS = 20
"""Cross-validation skips the remaining folds once it has tested `ENOUGH_TESTED` images from this many groups."""


def assign_folds(corpus: Corpus, count: int, seed: int, most: int | None = None) -> Indices:
    """Return each row's fold [m]. Up to `most` labelled images get a fold, and the other rows get -1.

    Classes are spread evenly over the folds, and each group stays in one fold. There are fewer than `count` folds if
    there are fewer groups than that, or fewer labels in every class.
    """
    random, rows = np.random.default_rng(seed), evenly(corpus.targets, most or len(corpus))
    names, units = np.unique(corpus.units[rows], return_inverse=True)
    targets, folds = corpus.targets[rows], np.full(len(corpus), -1)
    folds[rows] = 0
    targets = targets * (np.bincount(targets).max() > 1)  # If every class has one label, treat all as one class.
    if (count := min(count, len(names), np.bincount(targets).max())) > 1:
        # scikit-learn warns if a class is too small to be in every fold.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            splits = StratifiedGroupKFold(count).split(rows, targets, random.permutation(len(names))[units])
            for fold, tested in enumerate(tested for _, tested in splits if len(tested)):
                folds[rows[tested]] = fold
    return folds


def folds_to_test(corpus: Corpus, count: int, seed: int) -> list[Indices]:
    """Return the rows of as many of `count` folds as it takes to test enough of each class: one, with many labels."""
    classes, assigned = len(corpus.labels), assign_folds(corpus, count, seed)
    sizes = np.bincount(corpus.targets[assigned >= 0], minlength=classes)
    wanted, tested = np.minimum(sizes, math.ceil(ENOUGH_TESTED / classes)), np.zeros(classes)
    folds: list[Indices] = []
    for fold in range(assigned.max() + 1):
        if folds and (tested >= wanted).all() and len(np.unique(corpus.units[np.concatenate(folds)])) >= ENOUGH_UNITS:
            break
        rows = np.flatnonzero(assigned == fold)
        counts = np.bincount(corpus.targets[rows], minlength=classes)
        tested += counts
        # A class that lies wholly in this fold cannot be learnt without it, so it cannot be measured.
        if len(rows := rows[(counts < sizes)[corpus.targets[rows]]]):
            folds.append(rows)
    return folds


def folds_of_parts(corpus: Corpus, good: tuple[int, ...], count: int, seed: int) -> list[Indices]:
    """Return up to `count` folds that together test every labelled image, and share the `good` ones evenly.

    Each group goes to the fold that has the fewest good images so far, or the fewest bad ones if it has no good one.
    """
    rows = np.flatnonzero(corpus.targets >= 0)
    members, is_good = np.unique(corpus.units[rows], return_inverse=True)[1], np.isin(corpus.targets[rows], good)
    sizes = np.stack([np.bincount(members, is_good), np.bincount(members, ~is_good)], 1)
    totals, folds = np.zeros((min(count, int(sizes[:, 0].astype(bool).sum())), 2)), np.zeros(len(sizes), np.int64)
    order = np.random.default_rng(seed).permutation(len(sizes))
    for group in order[np.argsort(-sizes[order, 0], kind="stable")]:
        folds[group] = totals[:, 0 if sizes[group, 0] else 1].argmin()
        totals[folds[group]] += sizes[group]
    return [rows[folds[members] == fold] for fold in range(len(totals))]


def without(corpus: Corpus, targets: Indices, rows: Indices) -> Indices:
    """Return `targets` with `rows` and their groups marked `LEFT_OUT`. Even unlabelled, those would be memorised."""
    return np.where(np.isin(corpus.units, corpus.units[rows]), LEFT_OUT, targets)
