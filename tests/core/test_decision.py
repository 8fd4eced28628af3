"""`Decision`, which turns a model's outputs into a prediction."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from kcnn.decision import FLAGS, Decision, needs_review, raised_flags
from kcnn.errors import KcnnError
from kcnn.evidence import Evidence, Scored
from kcnn.images import Loaded
from kcnn.metadata import OUTPUT_NAME, UNFAMILIARITY, Metadata
from kcnn.recipe import Recipe
from kcnn.rejecting import Reject
from kcnn.thresholds import Goal
from tests.models import COLOURS, EVIDENCE

DOUBTFUL = {OUTPUT_NAME: np.float32([[0.5, 0.3, 0.2]]), UNFAMILIARITY: np.float32([[2]])}


def test_the_listed_keys_are_those_of_a_prediction_under_every_mix_of_rules():
    rules = [None, 0.6], [None, Reject(("green",), 0.2)], [None, (0, 4095)], [True, False], [(), DOUBTFUL]
    for threshold, reject, levels, calibrated, outputs in itertools.product(*rules):
        metadata = Metadata(COLOURS, Recipe(8, 8, levels=levels), threshold, reject=reject, calibrated=calibrated)
        decision = Decision(metadata, outputs)
        result = decision.prediction(DOUBTFUL, 1, 0, Loaded(None, levels is not None))
        assert result.keys() == {"label", "score", "top", *decision.further_keys()}
        assert raised_flags(result) == [flag for flag in FLAGS if flag in result]


@pytest.mark.parametrize(
    ("goal", "requested", "flags"),
    [
        (None, None, []),
        (Goal(threshold=0.6), 0.6, ["uncertain"]),
        (Goal(reject="red", threshold=0.45), 0.45, ["reject"]),
        (Goal(reject="green"), 0.5, []),
    ],
)
def test_a_goal_overrides_the_stored_rules(goal, requested, flags):
    decision = Decision(Metadata(COLOURS, Recipe(8, 8), threshold=0.4), goal=goal)
    assert (decision.requested_threshold, raised_flags(decision.prediction(DOUBTFUL, 1))) == (requested, flags)


def outputs_for(green, unfamiliarity):
    return {OUTPUT_NAME: np.float32([[1 - green, green, 0]]), UNFAMILIARITY: np.float32([[unfamiliarity]])}


REJECTING = Decision(Metadata(COLOURS, Recipe(8, 8, levels=(0, 9)), reject=Reject(("green",), 0.2)), DOUBTFUL)


@pytest.mark.parametrize(
    ("green", "unfamiliarity", "out_of_range", "reason"),
    [
        (0.1, 0.9, False, None),
        (0.3, 0.9, False, "defect"),
        (0.1, 1.1, False, "unfamiliar"),
        (0.9, 1.1, False, "unfamiliar"),
        (0.1, 0.9, True, "out_of_range"),
        (0.1, 1.1, True, "out_of_range"),
    ],
)
def test_an_image_passes_only_if_it_was_judged(green, unfamiliarity, out_of_range, reason):
    result = REJECTING.prediction(outputs_for(green, unfamiliarity), 1, 0, Loaded(None, out_of_range))
    assert (result["reject"], result.get("reason")) == (reason is not None, reason)
    assert result["uncertain"] == (reason is not None and result["label"] == "red")


@pytest.mark.parametrize(
    ("brief", "reason"), [((0.3, 0, False), "defect"), ((0, 1.1, False), "unfamiliar"), ((0, 0, True), "out_of_range")]
)
def test_smoothing_hides_nothing_that_one_frame_showed(brief, reason):
    frames = [
        (outputs := outputs_for(green, unfamiliarity), REJECTING.prediction(outputs, 1, 0, Loaded(None, out_of_range)))
        for green, unfamiliarity, out_of_range in [(0, 0, False), brief, *[(0, 0, False)] * 7]
    ]
    result = REJECTING.smoothed(frames, 1)
    assert (raised_flags(result), result["reason"]) == (raised_flags(frames[1][1]), reason)
    assert raised_flags(REJECTING.smoothed(frames[2:], 1)) == []


def test_an_image_out_of_range_is_not_sorted_as_if_its_label_held():
    decision = Decision(Metadata(COLOURS, Recipe(8, 8, levels=(0, 9))))
    assert [needs_review(decision.prediction(DOUBTFUL, 1, 0, Loaded(None, flag))) for flag in (False, True)] == [
        False,
        True,
    ]


def test_the_checks_false_alarms_count_against_a_target():
    truths = np.repeat([0, 1], [200, 20])
    green = np.r_[np.full(159, 0.4), np.full(41, 0.1), np.full(20, 0.3)]
    scored = Scored(np.c_[1 - green, green], truths, np.arange(220))
    metadata = Metadata(COLOURS[:2], Recipe(8, 8), evidence=Evidence(((), ()), ((), ()), scored))
    assert Decision(metadata, (), Goal(target_recall="green=0.9")).reject
    with pytest.raises(KcnnError, match="reject nearly everything: 80%"):
        Decision(metadata, [UNFAMILIARITY], Goal(target_recall="green=0.9"))


def test_top_scores_alone_give_a_recall_only_for_two_classes():
    two = Metadata(COLOURS[:2], Recipe(8, 8), evidence=Evidence(((0.95,) * 9, (0.8,) * 8), ((0.6,), (0.75,))))
    assert Goal(target_recall="green=0.9").apply(two).reject.threshold == pytest.approx(0.25, abs=0.002)
    three = Metadata(COLOURS, Recipe(8, 8), evidence=replace(EVIDENCE, images=None))
    with pytest.raises(KcnnError, match="kept only the top score"):
        Goal(target_recall="green=0.9").apply(three)
    assert "misses" not in Decision(three, goal=Goal(reject="green", threshold=0.01)).describe()


@pytest.mark.parametrize(
    ("threshold", "green", "reason"),
    [(None, 0.1, None), (None, 0.3, "doubtful"), (0.6, 0.3, None), (0.95, 0.1, "doubtful"), (None, 0.6, "rejected")],
)
def test_a_model_that_only_rejects_keeps_its_doubtful_images_too(threshold, green, reason):
    decision = Decision(Metadata(COLOURS, Recipe(8, 8), threshold, reject=Reject(("green",), 0.5)))
    assert decision.reason_to_keep(decision.prediction(outputs_for(green, 0), 1)) == reason


def test_naming_classes_alone_keeps_the_models_lower_threshold():
    rule = Decision(REJECTING.metadata, goal=Goal(reject=["green", "blue"])).reject
    assert rule == Reject(("green", "blue"), 0.2)
