"""Scoring a model's predictions against a data set's labels. Labels are matched by name."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kcnn.datasets.example import Example, in_order
from kcnn.decision import flag_figures
from kcnn.evidence import Scored
from kcnn.intervals import share_interval
from kcnn.metadata import Metadata
from kcnn.rejecting import EVEN_ODDS, Reject, Tradeoff, false_alarms
from kcnn.thresholds import offered_thresholds

_BINS = 15
_CURVE_STEPS = 200
_GOOD_NAME = re.compile(
    r"(good|ok|okay|pass|passed|normal|healthy|clean|negative|uninfected|(defect.?)?free|no[nt]?.?defect\w*)([\W_].*)?",
    re.IGNORECASE,
)


def score(truths: Sequence[str], predictions: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the figures of `kcnn eval --json`. A share whose denominator is zero is None."""
    answers = [prediction["label"] for prediction in predictions]
    right = np.array([truth == answer for truth, answer in zip(truths, answers, strict=True)])
    scores = np.array([prediction["score"] for prediction in predictions])
    pairs, counts, chosen = Counter(zip(truths, answers, strict=True)), Counter(truths), Counter(answers)
    classes: dict[str, dict[str, Any]] = {
        label: {
            "count": counts[label],
            "accuracy": _share(pairs[label, label], counts[label]),
            "precision": _share(pairs[label, label], chosen[label]),
            "f1": 2 * pairs[label, label] / (counts[label] + chosen[label]),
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
        "f1": float(np.mean([classes[label]["f1"] for label in counts])),
        "expected_calibration_error": float(np.abs(gaps).sum() / len(truths)),
    }
    return {**figures, **flag_figures(predictions, right), "classes": classes}


def units_of(examples: Sequence[Example]) -> NDArray[np.int64]:
    """Return a number for each example. The examples of one group share a number, and every other has its own."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(example.group or row, len(numbers)) for row, example in enumerate(examples)])


def mean_interval(truths: Sequence[str], answers: Sequence[str], units: NDArray[np.int64]) -> tuple[float, float]:
    """Return the 95% interval of the mean class accuracy. `units` comes from `units_of`."""
    counts, right = Counter(truths), [truth == answer for truth, answer in zip(truths, answers, strict=True)]
    return share_interval(np.array(right), units, np.array([1 / counts[truth] for truth in truths]))


def reject_figures(scored: Scored, metadata: Metadata, rule: Reject, unjudged: Sequence[bool]) -> dict[str, Any]:
    """Return the rule's misses and false rejects, at its own threshold and at those that export would choose.

    The thresholds come from the model's own evidence, since one that is fitted to `scored` would flatter it. The
    `unjudged` images are rejected at any threshold. An image whose class is -1, which the model lacks, is not known to
    be good, so it counts as bad.
    """
    columns = [metadata.labels.index(name) for name in rule.classes]
    judged = Tradeoff.of(scored, columns)
    tradeoff = replace(judged, scores=np.where(unjudged, np.inf, judged.scores), bad=judged.bad | (scored.truths < 0))
    offered: dict[float, float | None] = {EVEN_ODDS: None}
    if metadata.evidence and (stored := metadata.evidence.scored):
        alarms = false_alarms(metadata.false_rejects)
        offered = offered_thresholds(replace(Tradeoff.of(stored, columns), false_alarms=alarms))
    rows = tradeoff.table(offered, rule.threshold)
    return {"classes": rule.classes, **tradeoff.at(rule.threshold), "thresholds": rows}


def good_class(labels: Sequence[str]) -> int | None:
    """Return the one class whose name says that its parts are good, or None. It decides only a report's layout."""
    named = [k for k, label in enumerate(labels) if _GOOD_NAME.fullmatch(label)]
    return named[0] if len(named) == 1 else None


def log_odds(probabilities: NDArray[Any], classes: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return each image's log-odds of being one of the marked `classes`.

    Images are ranked by these, because probabilities near 1 tie in float32, while the other classes' still differ.
    """
    high, low = (probabilities[:, side].sum(1, dtype=np.float64) + 1e-300 for side in (classes, ~classes))
    return np.asarray(np.log(high) - np.log(low))


def roc_figures(scored: Scored, labels: Sequence[str], rule: Reject | None = None) -> dict[str, Any]:
    """Return the ROC curve and its area, if there is a rule or there are two classes, and both sides have images.

    The positive side is the rule's classes, and any that the model lacks. Without a rule, it is the class that is not
    named as good, or else the rarer one.
    """
    if rule:
        positive = np.isin(labels, rule.classes)
    elif len(labels) == 2:
        counts, good = np.bincount(scored.truths, minlength=2), good_class(labels)
        positive = np.arange(2) == (int(counts[1] <= counts[0]) if good is None else 1 - good)
    else:
        return {}
    bad = positive[scored.truths] | (scored.truths < 0)
    if bad.all() or not bad.any():
        return {}
    curve = Tradeoff(log_odds(scored.probabilities, positive), bad, scored.units)
    false, true = curve.roc()
    shown = np.union1d(np.unique(np.round((false + true) * _CURVE_STEPS), return_index=True)[1], [len(false) - 1])
    rates = {"false_positive_rate": false[shown].tolist(), "true_positive_rate": true[shown].tolist()}
    return {"roc_auc": curve.area(), "roc": {"positive": " or ".join(compress(labels, positive)), **rates}}


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
