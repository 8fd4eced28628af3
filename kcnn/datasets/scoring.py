"""How well a model's answers agree with a data set's labels. Labels are matched by name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kcnn.datasets.example import in_order

_BINS = 15


def score(truths: Sequence[str], predictions: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The figures of `kcnn eval --json`. A share of no images is None."""
    answers = [prediction["label"] for prediction in predictions]
    right = np.array([truth == answer for truth, answer in zip(truths, answers, strict=True)])
    scores = np.array([prediction["score"] for prediction in predictions])
    pairs, counts, chosen = Counter(zip(truths, answers, strict=True)), Counter(truths), Counter(answers)
    classes: dict[str, dict[str, Any]] = {
        label: {
            "count": counts[label],
            "accuracy": _share(pairs[label, label], counts[label]),
            "precision": _share(pairs[label, label], chosen[label]),
            "mistaken_for": {},
        }
        for label in in_order([*counts, *chosen])
    }
    for (truth, answer), count in pairs.most_common():
        if truth != answer:
            classes[truth]["mistaken_for"][answer] = count
    # Expected calibration error: the gap between score and accuracy, averaged over equal-width bins of the score.
    gaps = np.bincount(np.minimum(scores * _BINS, _BINS - 1).astype(int), weights=scores - right)
    figures: dict[str, Any] = {
        "count": len(truths),
        "accuracy": float(right.mean()),
        "mean_class_accuracy": float(np.mean([classes[label]["accuracy"] for label in counts])),
        "expected_calibration_error": float(np.abs(gaps).sum() / len(truths)),
    }
    if "uncertain" in predictions[0]:
        flagged = np.array([prediction["uncertain"] for prediction in predictions])
        figures["flagged"] = float(flagged.mean())
        figures["unflagged_precision"] = _share(int(right[~flagged].sum()), int((~flagged).sum()))
    return {**figures, "classes": classes}


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
