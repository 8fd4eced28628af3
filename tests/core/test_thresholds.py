"""Choosing a threshold after training, and the optional outputs, in Python and on the command line."""

import re
from dataclasses import replace

import numpy as np
import pytest

from kcnn import Classifier, KcnnError
from kcnn.cli import main
from kcnn.evidence import Evidence, Scored
from kcnn.metadata import Metadata
from kcnn.recipe import Recipe
from kcnn.thresholds import Goal, threshold_for_precision
from tests.models import COLOURS, EVIDENCE, picture, write_model

ONE_RED = Scored(np.array([[0.5, 0.25, 0.25]]), np.array([0]), np.array([0]))

FAINT_RED = (150, 100, 100)
"""It scores 0.71."""


def simulated(seed, count, digits=6):
    """The scores, answers and truths of a calibrated model."""
    random = np.random.default_rng(seed)
    scores, truths = (random.uniform(0.1, 1, count) ** 0.4).round(digits), random.integers(0, 3, count)
    return scores, np.where(random.random(count) < scores, truths, (truths + 1) % 3), truths


def chosen(evidence, **goal):
    try:
        return Goal(**goal).apply(Metadata(COLOURS, Recipe(8, 8), evidence=evidence)).threshold
    except KcnnError:
        return None


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("share", [0.7, 0.9, 0.97, 0.999])
def test_thresholds_match_trying_every_score(seed, share):
    scores, answers, truths = simulated(seed, 200, digits=2)
    evidence, right = Evidence.of(scores, answers, truths, 3), answers == truths
    precise = [s for s in scores if right[scores >= s].sum() / ((scores >= s).sum() + 1) >= share]
    precise = [s for s in precise if (scores >= s).mean() >= 0.1]  # The others flag nearly everything.
    assert chosen(evidence, target_precision=share) == pytest.approx(min(precise, default=None), abs=2e-6)


def test_targets_hold_on_new_images_on_average():
    scores, answers, truths = simulated(1000, 20_000)
    right, precisions = answers == truths, []
    for seed in range(100):
        evidence = Evidence.of(*simulated(seed, 300), 3)
        precisions.append(right[scores >= chosen(evidence, target_precision=0.85)].mean())
    assert 0.845 < np.mean(precisions) < 0.87


@pytest.mark.parametrize(("share", "fewest"), [(0.9, 9), (0.95, 19), (0.99, 99), (0.985, 66)])
def test_the_number_of_labels_that_is_asked_for_is_just_enough(share, fewest):
    def faultless(count):
        return Evidence(((0.5,) * count, (), ()), ((), (), ()))

    assert threshold_for_precision(faultless(fewest), share) == 0.5
    with pytest.raises(KcnnError, match=f"on {fewest - 1} labelled images.* takes at least {fewest}\\."):
        threshold_for_precision(faultless(fewest - 1), share)


def test_both_pieces_of_advice_work():
    with pytest.raises(KcnnError, match="about 121 at the model's accuracy, and at least 99") as refusal:
        threshold_for_precision(EVIDENCE, 0.99)
    assert chosen(EVIDENCE, target_precision=float(re.search(r"at most ([\d.]+)\.", str(refusal.value))[1])) == 0.8

    def times(count):
        return Evidence(*(tuple(scores * count for scores in part) for part in (EVIDENCE.right, EVIDENCE.wrong)))

    assert [chosen(times(count), target_precision=0.99) for count in (5, 6)] == [None, 0.8]


@pytest.mark.parametrize(
    ("goal", "evidence", "message"),
    [
        ({"threshold": 1.5}, EVIDENCE, "from 0 to 1"),
        ({"threshold": float("nan")}, EVIDENCE, "from 0 to 1"),
        ({"target_precision": 95}, EVIDENCE, "such as 0.95"),
        ({"target_recall": "0.99"}, EVIDENCE, "such as defect=0.99"),
        ({"target_recall": "red=1"}, EVIDENCE, "such as defect=0.99"),
        ({"reject": COLOURS}, EVIDENCE, "every class"),
        ({"reject": "red", "threshold": 0.01}, EVIDENCE, "reject nearly everything: 100%"),
        ({"target_precision": 0.9}, Evidence(((0.9,) * 9, (), ()), ((0.5,) * 99, (), ())), "nearly everything"),
        ({"target_recall": "a=b=0.9"}, EVIDENCE, "no class 'a=b'. It has: 'red'"),
        ({"threshold": 0, "target_precision": 0.9}, EVIDENCE, "only one"),
        ({"target_precision": 0.9}, None, "--folds"),
        ({"target_precision": 0.9}, Evidence(((0.5,) * 20, (), ()), ((0.9,) * 5, (), ())), "where it is surest"),
        ({"target_recall": "blue=0.9"}, replace(EVIDENCE, images=ONE_RED), "0 labelled images of 'blue'"),
    ],
)
def test_a_goal_that_cannot_be_met_is_explained(goal, evidence, message):
    with pytest.raises(KcnnError, match=message):
        Goal(**goal).apply(Metadata(COLOURS, Recipe(8, 8), evidence=evidence))


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.onnx", evidence=EVIDENCE, further=True)


@pytest.mark.parametrize(
    ("goal", "uncertain"),
    [({}, None), ({"threshold": 0}, False), ({"target_precision": 0.9}, False), ({"threshold": 0.8}, True)],
)
def test_a_classifier_takes_a_goal(model, goal, uncertain):
    assert Classifier(model, "cpu", **goal).predict(picture(FAINT_RED)).get("uncertain") is uncertain


def test_predict_adds_a_column_for_each_flag(model, tmp_path, capsys):
    for name, colour in (("a", FAINT_RED), ("b", "white"), ("c", "blue")):
        (tmp_path / f"{name}.png").write_bytes(picture(colour))
    command = ["predict", str(model), str(tmp_path), "--device", "cpu", "--threshold", "0.8"]
    main([*command, "--csv"])
    out, err = capsys.readouterr()
    flags = [line.split(",")[3:] for line in out.splitlines()]
    assert flags == [["uncertain", "unfamiliar"], ["true", "false"], ["true", "true"], ["false", "false"]]
    assert re.search(r"under 0.8 .* 22 labelled .* flags 4 .* 0 mistakes", err)
    main(command)
    flags = [line.split("\t")[3:] for line in capsys.readouterr().out.splitlines()]
    assert flags == [["uncertain"], ["uncertain", "unfamiliar"], []]


def test_embed_takes_one_image_or_many(model, tmp_path):
    classifier, colours = Classifier(model, "cpu"), [(level, 0, 9) for level in range(20)]
    np.testing.assert_array_equal(classifier.embed(picture(FAINT_RED)), FAINT_RED)
    np.testing.assert_array_equal(classifier.embed([picture(colour) for colour in colours]), colours)
    assert classifier.embed([]).shape == (0, 3)
    with pytest.raises(KcnnError, match="--embedding"):
        Classifier(write_model(tmp_path / "plain.onnx"), "cpu").embed(picture("red"))
