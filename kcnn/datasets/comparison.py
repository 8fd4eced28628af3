"""Testing whether models that were scored on the same images differ by more than chance."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kcnn.datasets.example import Example
from kcnn.datasets.scoring import units_of

SIGNIFICANCE_LEVEL = 0.05
DRAWS = 100_000
MAX_ENUMERATED = 16


def compare(examples: Sequence[Example], results: Sequence[tuple[str, Sequence[str]]]) -> list[dict[str, Any]]:
    """Compare every pair of models, for `kcnn eval --json`. Each of `results` is a model's name and its answers.

    The images of one group count as one piece of evidence, and the p-values are corrected for the number of pairs.
    """
    labels, sizes = [example.label for example in examples], Counter(example.label for example in examples)
    weights = {
        "accuracy": np.full(len(labels), 1 / len(labels)),
        "mean_class_accuracy": np.array([1 / (len(sizes) * sizes[label]) for label in labels]),
    }
    units = units_of(examples)
    right = [np.array([a == b for a, b in zip(answers, labels, strict=True)], int) for _, answers in results]
    pairs = list(itertools.combinations(range(len(results)), 2))
    comparisons: list[dict[str, Any]] = [
        {
            "first": results[a][0],
            "second": results[b][0],
            "only_first_right": int((right[a] > right[b]).sum()),
            "only_second_right": int((right[b] > right[a]).sum()),
        }
        for a, b in pairs
    ]
    for key, weight in weights.items():
        gains = [np.bincount(units, weight * (right[b] - right[a])).astype(float) for a, b in pairs]
        for comparison, gain, p in zip(comparisons, gains, holm([sign_flip_test(g) for g in gains]), strict=True):
            difference = round(float(gain.sum()), 12)
            comparison[key] = {"difference": difference, "p_value": p, "significant": p < SIGNIFICANCE_LEVEL}
    return comparisons


def sign_flip_test(gains: NDArray[np.floating]) -> float:
    """Return the p-value of the gains' sum, under the hypothesis that each gain was as likely to have the other sign.

    With gains of one size this is McNemar's exact test. With over `MAX_ENUMERATED` gains, the signs are sampled.
    """
    gains = gains[np.abs(gains) > 1e-12]
    least = abs(gains.sum()) * (1 - 1e-6) - 1e-12
    if len(gains) <= MAX_ENUMERATED:
        sums = np.zeros(1)
        for gain in gains:
            sums = np.r_[sums + gain, sums - gain]
        return float((np.abs(sums) >= least).mean())
    random, sums = np.random.default_rng(0), np.zeros(DRAWS)
    for size, count in zip(*np.unique(np.abs(gains).round(15), return_counts=True), strict=True):
        sums += size * (2 * random.binomial(count, 0.5, DRAWS) - count)
    return float(((np.abs(sums) >= least).sum() + 1) / (DRAWS + 1))


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for multiple tests by Holm's method, which bounds the chance that any test passes by luck."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1)).clip(max=1)
    return [float(p) for p in adjusted[np.argsort(order)]]
