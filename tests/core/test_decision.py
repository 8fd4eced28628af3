"""`Decision`, which turns a model's outputs into a prediction."""

import itertools

import numpy as np
import pytest

from kcnn.decision import FLAGS, Decision, raised_flags
from kcnn.metadata import OUTPUT_NAME, UNFAMILIARITY, Metadata
from kcnn.recipe import Recipe
from kcnn.rejecting import Reject
from kcnn.thresholds import Goal
from tests.models import COLOURS

DOUBTFUL = {OUTPUT_NAME: np.float32([[0.5, 0.3, 0.2]]), UNFAMILIARITY: np.float32([[2]])}


def test_the_listed_keys_are_those_of_a_prediction_under_every_mix_of_rules():
    rules = [None, 0.6], [None, Reject(("green",), 0.2)], [None, (0, 4095)], [True, False], [(), DOUBTFUL]
    for threshold, reject, levels, calibrated, outputs in itertools.product(*rules):
        metadata = Metadata(COLOURS, Recipe(8, 8, levels=levels), threshold, reject=reject, calibrated=calibrated)
        decision = Decision(metadata, outputs)
        result = decision.prediction(DOUBTFUL, 1, out_of_range=levels is not None)
        assert result.keys() == {"label", "score", "top", *decision.flag_keys()}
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
