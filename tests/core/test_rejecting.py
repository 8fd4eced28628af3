"""The reject decision, and the intervals on its two kinds of error."""

import re

import numpy as np
import pytest
from scipy.stats import binomtest, mannwhitneyu

from kcnn import Classifier, KcnnError
from kcnn.decision import Decision
from kcnn.evidence import Evidence, Scored
from kcnn.intervals import share_interval
from kcnn.metadata import OUTPUT_NAME, Metadata
from kcnn.recipe import Recipe
from kcnn.rejecting import Reject, Tradeoff
from kcnn.thresholds import Goal
from tests.models import COLOURS, picture, write_model


def simulated(seed, each, gap, repeats=1):
    """`each` things of each class, whose own class's logit is `gap` higher, each shot `repeats` times."""
    random, truths = np.random.default_rng(seed), np.arange(3 * each) % 3
    units = np.repeat(np.arange(3 * each), repeats)
    logits = (random.normal(size=(3 * each, 3)) + gap * np.eye(3)[truths])[units]
    odds = np.exp(logits + random.normal(0, 0.02, logits.shape))
    return Scored(odds / odds.sum(1, keepdims=True), truths[units], units)


def metadata_of(scored, **fields):
    tops = Evidence.of(scored.probabilities.max(1), scored.probabilities.argmax(1), scored.truths, 3)
    metadata = Metadata(COLOURS, Recipe(8, 8), evidence=Evidence(tops.right, tops.wrong, scored.kept()), **fields)
    return Metadata.from_props(metadata.to_props(), "model.onnx")


@pytest.mark.parametrize(("each", "repeats", "recall"), [(15, 1, 0.9), (60, 1, 0.95), (15, 5, 0.9)])
def test_a_recall_holds_on_new_images_on_average(each, repeats, recall):
    new, goal = Tradeoff.of(simulated(1000, 5000, 2), [1]), Goal(target_recall=f"green={recall}")
    cuts = [goal.apply(metadata_of(simulated(seed, each, 2, repeats))).reject.threshold for seed in range(150)]
    assert np.mean([(new.scores[new.bad] >= cut).mean() for cut in cuts]) >= recall
    assert np.mean([new.false_reject_rate(cut) for cut in cuts]) < 0.25


@pytest.mark.parametrize("classes", [("green",), ("red", "blue")])
@pytest.mark.parametrize("threshold", [None, 0.6])
def test_the_class_or_uncertain_shows_every_rejected_image(classes, threshold):
    metadata = Metadata(COLOURS, Recipe(8, 8), threshold, reject=Reject(classes, 0.2))
    for scores in simulated(0, 50, 1).probabilities.astype(np.float32):
        result = Decision(metadata).prediction({OUTPUT_NAME: scores[None]}, 1)
        assert result["reject"] is bool(sum(scores[COLOURS.index(name)] for name in classes) >= 0.2)
        assert not result["reject"] or result["label"] in classes or result["uncertain"]
        assert result["reject"] or result["uncertain"] == (result["score"] < (threshold or 0))


def test_each_goal_sets_its_own_rule_and_leaves_the_other():
    model = metadata_of(simulated(0, 40, 2), threshold=0.6, reject=Reject(("blue",), 0.3))
    assert Goal().apply(model) is model
    assert (Goal(threshold=0.9).apply(model).threshold, Goal(threshold=0.9).apply(model).reject) == (0.9, model.reject)
    both = Goal(reject=["green", "red"], threshold=0.4).apply(model)
    assert (both.threshold, both.reject) == (0.6, Reject(("red", "green"), 0.4))
    assert Goal(target_recall=0.9).apply(model).reject == Goal(target_recall="blue=0.9").apply(model).reject
    assert Goal(reject="red", target_recall="green=0.9").apply(model).reject.classes == ("red", "green")
    assert Goal(target_recall="red=0.9").apply(metadata_of(simulated(0, 40, 9))).reject.threshold == 0.5


@pytest.mark.parametrize(("gap", "each", "problem"), [(0, 100, "nearly everything"), (2, 18, "at least 19")])
def test_a_refusal_offers_recalls_that_can_be_had(gap, each, problem):
    model = metadata_of(simulated(0, each, gap))
    with pytest.raises(KcnnError, match=problem) as refusal:
        Goal(target_recall="red=0.95").apply(model)
    offers = re.findall(r"([\d.]+) \(which rejects (\d+%)", str(refusal.value))
    assert offers
    for recall, cost in offers:
        cut = Goal(target_recall=f"red={recall}").apply(model).reject.threshold
        assert f"{Tradeoff.of(model.evidence.scored, [0]).false_reject_rate(cut):.0%}" == cost


def test_top_scores_alone_give_the_probabilities_of_two_classes():
    scored = Evidence(((0.9,), (0.8,)), ((0.6,), (0.7,))).scored
    np.testing.assert_allclose(scored.probabilities[:, 1], [0.1, 0.6, 0.8, 0.3])
    assert scored.truths.tolist() == [0, 0, 1, 1]


def test_a_model_keeps_every_image_of_a_rare_class(monkeypatch):
    monkeypatch.setattr("kcnn.evidence.MOST_PROBABILITIES", 60)
    kept = Scored(np.full((100, 2), 0.5), np.arange(100) // 95, np.arange(100)).kept()
    assert np.bincount(kept.truths).tolist() == [25, 5]


def test_the_area_under_the_curve_is_the_share_of_pairs_in_order():
    scored = simulated(0, 30, 1)
    tradeoff = Tradeoff(scored.probabilities[:, 0].round(1), scored.truths == 0, scored.units)
    pairs = mannwhitneyu(tradeoff.scores[tradeoff.bad], tradeoff.scores[~tradeoff.bad]).statistic
    assert tradeoff.area() == pytest.approx(pairs / (30 * 60))


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_an_interval_is_wilsons_and_repeats_do_not_narrow_it(hits):
    found, units = np.arange(20) < hits, np.arange(20)
    expected = binomtest(hits, 20).proportion_ci(method="wilson")
    assert share_interval(found, units) == pytest.approx(expected, abs=1e-4)
    assert share_interval(found.repeat(9), units.repeat(9)) == pytest.approx(expected, abs=0.01)


def test_a_classifier_rejects_and_marks_uncalibrated_scores(tmp_path):
    model = write_model(tmp_path / "model.onnx", calibrated=False)
    results = Classifier(model, "cpu", reject="green", threshold=0.1).predict(
        [picture((150, 100, 100)), picture("red")]
    )
    assert [(r["label"], r["reject"], r["uncertain"], r["calibrated"]) for r in results] == [
        ("red", True, True, False),
        ("red", False, False, False),
    ]
