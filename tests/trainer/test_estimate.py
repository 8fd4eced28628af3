"""`metrics.estimate` and its interval."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats

from kcnn.trainer import train
from kcnn.trainer.judging.estimate import Measured, TeacherLogits, estimate
from kcnn.trainer.judging.interval import HIGH_TAIL, LOW_TAIL, figure
from kcnn.trainer.runs.run import as_json
from tests.trainer.shapes import QUICK, examples


def estimated(logits, targets, units=None, chosen=None, **options):
    rows, labels = np.arange(len(targets)), tuple("abc"[: logits.shape[1]])
    picked = [SimpleNamespace(chosen=word) for word in chosen or [None] * len(rows)]
    corpus = SimpleNamespace(labels=labels, targets=targets, units=rows if units is None else units, examples=picked)
    return as_json(estimate(Measured("cross-validation", corpus, rows, logits, **options)))


def answering(answers, classes):
    return F.one_hot(torch.tensor(answers), classes).float()


@pytest.mark.parametrize("hits", [0, 1, 17, 29, 30])
def test_with_equal_classes_it_holds_the_accuracies_that_a_binomial_test_accepts(hits):
    p = np.linspace(0, 1, 501)
    accepted = p[(stats.binom.cdf(hits, 30, p) >= HIGH_TAIL) & (stats.binom.sf(hits - 1, 30, p) >= LOW_TAIL)]
    found = figure(np.arange(30) < hits, np.arange(30) % 3, np.arange(30)).interval
    assert found == pytest.approx((accepted[0], accepted[-1]), abs=0.0021)


@pytest.mark.parametrize(
    ("sizes", "accuracies", "group", "rivals"),
    [
        ((15, 15, 15), (0.95, 0.8, 0.6), 1, 1),
        ((200, 20, 5), (0.98, 0.7, 0.5), 1, 1),
        ((80, 80, 80), (0.9, 0.8, 0.7), 8, 1),
        ((80, 80, 80), (0.95, 0.95, 0.95), 8, 1),
        ((30, 30, 30), (0.7, 0.7, 0.7), 1, 4),
    ],
    ids=["equal classes", "unequal classes", "groups that fail together", "and seldom fail", "the best of four"],
)
def test_it_holds_the_true_accuracy_95_times_in_100(sizes, accuracies, group, rivals):
    random, targets = np.random.default_rng(0), np.repeat(np.arange(3), sizes)
    units = np.arange(len(targets)) // group
    draws = random.random((400, rivals, len(targets)))[..., units] < np.array(accuracies)[targets]
    low, high = np.array([figure(max(tried, key=sum), targets, units).interval for tried in draws]).T
    assert ((low <= np.mean(accuracies)) & (np.mean(accuracies) <= high)).mean() >= 0.95
    assert (high - low).mean() < (0.3 if sizes == (15, 15, 15) else 0.4)


@pytest.mark.parametrize("hits", [10, 17, 20])
def test_copies_do_not_narrow_it(hits):
    alone = np.arange(20) < hits, np.arange(20) % 2, np.arange(20)
    assert figure(*(each.repeat(5) for each in alone)) == pytest.approx(figure(*alone))


def test_one_group_says_nothing():
    targets = np.arange(20) % 2
    assert estimated(answering(targets, 2), targets, np.zeros(20, int))["interval"] == [0, 1]


def test_a_class_of_two_labels_is_named_and_decides_nothing():
    targets = np.repeat([0, 1, 2], [20, 20, 2])
    found = estimated(answering(targets % 2, 3), targets)
    assert (found["mean_class_accuracy"], found["chance"], found["unmeasured_classes"]) == (
        pytest.approx(1),
        0.5,
        ["c"],
    )
    assert estimated(answering(targets[20:] * 0 + 1, 3), targets[20:])["interval"] == [0, 1]
    assert estimated(answering([0, 1, 2] * 2, 3), np.arange(6) % 3)["unmeasured_classes"] == []


def test_a_val_split_of_one_class_gives_way_to_cross_validation(tmp_path, caplog):
    val = [replace(e, split="val") for e in examples(9, 0, 1)[:9]]
    run = train(examples(4, 0) + val, tmp_path, **QUICK | {"folds": 2, "steps": 2, "pretrained": False})
    assert run.metrics["estimate"]["method"] == "cross-validation" and "Every held-out image is 'across'" in caplog.text


@pytest.mark.parametrize("has_teacher", [True, False])
def test_it_is_fair_when_the_hardest_images_were_chosen(has_teacher):
    random, truth, found = np.random.default_rng(0), stats.norm.cdf(1.2), []
    for _ in range(20):
        targets = np.arange(600) % 2
        evidence = random.normal(2.4 * targets - 1.2)
        logits = torch.tensor(evidence[:, None] * [-1, 1])
        rows = np.r_[:20, 20 + random.permutation(np.argsort(abs(evidence[20:]))[:150])[:60]]
        teacher = TeacherLogits(logits[rows], logits) if has_teacher else None
        found.append(estimated(logits[rows], targets[rows], None, ["random"] * 20 + ["unsure"] * 60, teacher=teacher))
    assert np.mean([each["mean_class_accuracy"] for each in found]) == pytest.approx(truth, abs=0.04)
    assert sum(low <= truth <= high for each in found for low, high in [each["interval"]]) >= 19
