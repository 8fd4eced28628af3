import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

from kcnn.datasets import Example, comparison
from kcnn.datasets.comparison import compare, holm, sign_flip_test


@pytest.mark.parametrize(("wins", "losses"), [(0, 1), (6, 0), (9, 3), (8, 8), (30, 15), (520, 460)])
def test_with_equal_gains_it_is_mcnemars_exact_test(wins, losses):
    gains = np.r_[np.ones(wins), -np.ones(losses), np.zeros(50)] / 700
    assert sign_flip_test(gains) == pytest.approx(binomtest(wins, wins + losses).pvalue, abs=0.003)


@pytest.mark.parametrize("most_enumerated", [0, 16])
def test_unequal_gains_match_trying_every_sign(most_enumerated, monkeypatch):
    monkeypatch.setattr(comparison, "MAX_ENUMERATED", most_enumerated)
    gains = np.array([3, 3, -1, 1, 1, 0.5, 2, -0.5, 1, 7]) / 30
    sums = np.array([*itertools.product((1, -1), repeat=10)]) @ gains
    assert sign_flip_test(gains) == pytest.approx((np.abs(sums) >= gains.sum() - 1e-9).mean(), abs=0.003)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(("groups", "p_value"), [([None] * 12, 2 / 2**12), ("aaaabbbbcccc", 2 / 2**3)])
def test_a_group_is_one_piece_of_evidence(groups, p_value):
    examples = [Example("", Path(), "cat", group) for group in groups]
    (result,) = compare(examples, [("old", ["dog"] * 12), ("new", ["cat"] * 12)])
    assert result["accuracy"] == {"difference": 1, "p_value": p_value, "significant": p_value < 0.05}


def test_mean_class_accuracy_weighs_a_rare_class_more():
    examples = [Example("", Path(), label) for label in "aaaaaaaabb"]
    (result,) = compare(examples, [("old", "aaaaaaaaaa"), ("new", "bbbaaaaabb")])
    assert (result["only_first_right"], result["only_second_right"]) == (3, 2)
    assert result["accuracy"]["difference"] == pytest.approx(-0.1)
    assert result["mean_class_accuracy"]["difference"] == pytest.approx((5 / 8 + 1) / 2 - 1 / 2)
