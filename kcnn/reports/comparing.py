"""Comparing models that were measured on the same images: by their labels, and by the bad parts that they pass."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kcnn.datasets.comparison import SIGNIFICANCE_LEVEL, compare, holm, sign_flip_test
from kcnn.datasets.example import in_order
from kcnn.datasets.scoring import good_class, log_odds, units_of
from kcnn.decision import unjudged_reason
from kcnn.rejecting import error_rate
from kcnn.reports.evaluation import Evaluation

Comparison = dict[str, Any]
Mask = NDArray[np.bool_]
SIDES = "first", "second"


def compare_all(evaluations: Sequence[Evaluation]) -> list[Comparison]:
    """Compare every pair of models. docs/measuring.md lists the keys."""
    examples, good = evaluations[0].examples, _good_labels(evaluations)
    labels = np.array(evaluations[0].given_labels, object)
    bad = np.array([label not in good for label in labels])
    answers: list[list[Any]] = [[one["label"] for one in each.predictions] for each in evaluations]
    if any(each.inspects for each in evaluations):  # A model from --good may give a defect any name.
        examples = [replace(example, label=str(is_bad)) for example, is_bad in zip(examples, bad, strict=True)]
        answers = [[*map(str, _rejected(each, good))] for each in evaluations]
    comparisons = compare(examples, [(each.name, given) for each, given in zip(evaluations, answers, strict=True)])
    for comparison, pair in zip(comparisons, itertools.combinations(evaluations, 2), strict=True):
        if good or any(each.rejects for each in pair):
            comparison["rejecting"] = _by_decision(pair, labels, good, units_of(examples))
    for key in ("escapes", "false_rejects"):
        tests = [each["rejecting"][key] for each in comparisons if "rejecting" in each]
        for test, p_value in zip(tests, holm([test["p_value"] for test in tests]), strict=True):
            test |= {"p_value": p_value, "significant": p_value < SIGNIFICANCE_LEVEL}
    return comparisons


def newly_passed(old: Evaluation, new: Evaluation) -> list[str]:
    """Return the classes that the new model's reject rule passes, and that the old model with a rule does not have."""
    if not (old.rejects and new.rejects):
        return []
    return [label for label in new.labels if label not in (*old.labels, *new.figures["reject"]["classes"])]


def _good_labels(evaluations: Sequence[Evaluation]) -> set[str]:
    """Return the labels that some model passes and that none rejects. With no reject rule, a class's name decides."""
    if ruled := [each for each in evaluations if each.rejects]:
        rejected = {label for each in ruled for label in each.figures["reject"]["classes"]}
        return {label for each in ruled for label in each.labels} - rejected
    classes = in_order(label for each in evaluations for label in each.labels)
    return set() if (named := good_class(classes)) is None else {classes[named]}


def _rejected(evaluation: Evaluation, good: set[str]) -> Mask:
    """Return which images the model rejects. A model with no reject rule passes those that it gives a good label."""
    return np.array([each.get("reject", each["label"] not in good) for each in evaluation.predictions])


def _by_decision(
    pair: Sequence[Evaluation], labels: NDArray[Any], good: set[str], units: NDArray[np.int64]
) -> dict[str, Any]:
    """Compare two models' escapes and false rejects, at their own thresholds and at equal false rejects."""
    bad = np.array([label not in good for label in labels])

    def paired(wrong: Sequence[Mask], among: Mask) -> dict[str, Any]:
        p_value = sign_flip_test(np.bincount(units, among * (wrong[1].astype(float) - wrong[0])).astype(float))
        rates = {side: error_rate(each[among], units[among]) for side, each in zip(SIDES, wrong, strict=True)}
        return {**rates, "p_value": p_value, "significant": p_value < SIGNIFICANCE_LEVEL}

    def errors(rejected: Sequence[Mask]) -> dict[str, Any]:
        passed = [~each for each in rejected]
        kinds = {kind: paired(passed, labels == kind) for kind in in_order(labels[bad])}
        return {"escapes": paired(passed, bad), "escapes_by_kind": kinds, "false_rejects": paired(rejected, ~bad)}

    own = [_rejected(each, good) for each in pair]
    found = {"has_rule": [each.rejects for each in pair], **errors(own), "at_equal_false_rejects": None}
    if bad.any() and not bad.all():
        scores = [_log_odds_of_bad(each, good) for each in pair]
        # No threshold saves a good image that cannot be judged.
        allowed = max(int(each[~bad].sum()) for each in (own[0], *map(np.isposinf, scores)))
        if allowed < (~bad).sum():
            found["at_equal_false_rejects"] = errors([each > np.sort(each[~bad])[-1 - allowed] for each in scores])
    return found


def _log_odds_of_bad(evaluation: Evaluation, good: set[str]) -> NDArray[np.float64]:
    """Return what the model's threshold applies to, or infinity for an image that it rejects at any threshold."""
    passes = np.isin(evaluation.labels, [*(evaluation.good if evaluation.rejects else good)])
    unjudged = [evaluation.rejects and bool(unjudged_reason(each)) for each in evaluation.predictions]
    return np.where(unjudged, np.inf, log_odds(evaluation.probabilities, ~passes))
