"""`--arch auto` and `--max-ms`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch.utils.flop_counter import FlopCounterMode

from kcnn import Classifier
from kcnn.datasets import Example
from kcnn.errors import KcnnError
from kcnn.export import export
from kcnn.settings import TrainSettings
from kcnn.trainer import train
from kcnn.trainer.auto import picking, race
from kcnn.trainer.auto.picking import RaceScore
from kcnn.trainer.auto.planning import plan_for
from kcnn.trainer.data.targets import LEFT_OUT
from kcnn.trainer.loop.steps import DivergedError
from kcnn.trainer.networks import family_named, multiply_adds, preset
from kcnn.trainer.networks.family import ImageFacts
from kcnn.trainer.networks.network import Network
from kcnn.trainer.networks.training import Job
from kcnn.trainer.priors.describing import TEACHER
from tests.trainer.interruption import train_until_first_checkpoint
from tests.trainer.pretrained import save
from tests.trainer.shapes import QUICK, chosen, examples, same_weights, task_of

SIDE = 128


def surfaces(labelled, unlabelled, seed=0, depth=60):
    """A blotchy texture, half of whose images have a crack one pixel wide. At 64 x 64 it is lost in the blotches."""
    random, found = np.random.default_rng(seed), []
    for number in range(2 * (labelled + unlabelled)):
        blotches = gaussian_filter(random.normal(size=(SIDE, SIDE)), 1.5)
        image, label = 128 + 22 * blotches / blotches.std(), ("sound", "cracked")[number % 2]
        if label == "cracked":
            angle, start = random.uniform(0, np.pi), random.integers(20, SIDE - 20, (2, 1))
            image[tuple(start + np.outer([np.sin(angle), np.cos(angle)], np.arange(10)).round().astype(int))] -= depth
        known = label if number < 2 * labelled else None
        found.append(Example(f"{seed}-{number:03}.png", image.clip(0, 255).astype(np.uint8), known))
    return found


def test_small_marks_get_more_pixels_and_a_pool_that_keeps_them(tmp_path):
    options = {"steps": 240, "batch_size": 16, "folds": 0, "pretrained": False, "device": "cpu"}
    run = train(surfaces(15, 60), tmp_path / "run", **options)
    assert (run.architecture.height, run.architecture.pooling) == (SIDE, "max")
    assert run.metrics["prior"]["weights"]["marks"] > 0.3
    assert [score["network"] for score in run.metrics["race"]] == ["compact at 64 x 64", "compact at 128 x 128"]
    export(run, tmp_path / "model.onnx", target="cpu", form="folded", unfamiliar=True)
    new = surfaces(30, 0, seed=1)
    answers = Classifier(tmp_path / "model.onnx", "cpu").predict([example.source for example in new])
    assert np.mean([answer["label"] == example.label for answer, example in zip(answers, new, strict=True)]) > 0.85


def test_without_marks_the_same_texture_gets_no_more_pixels():
    plan = chosen(task_of(surfaces(15, 0, depth=0), steps=4, batch_size=8)).plan
    assert (plan.architecture.name, plan.architecture.height) == ("compact", 64)
    assert plan.architecture.pooling != "max"


def test_a_run_resumes_on_the_network_that_it_chose(tmp_path, monkeypatch):
    monkeypatch.setattr(picking, "safest", lambda scores, *_: scores[-1])
    data, options = surfaces(15, 0), QUICK | {"kernel": "marks", "steps": 10}
    whole = train(data, tmp_path / "whole", **options)
    train_until_first_checkpoint(data, tmp_path / "broken", **options)
    assert whole.architecture.height == SIDE
    assert same_weights(whole, train(data, tmp_path / "broken", resume=True, **options))


def test_a_network_that_diverges_only_loses_the_race(monkeypatch):
    def fit(plan, *arguments, sound=race.fit, **options):
        if plan.architecture.height < SIDE:
            raise DivergedError("The loss is nan.")
        return sound(plan, *arguments, **options)

    monkeypatch.setattr(race, "fit", fit)
    choice = chosen(task_of(surfaces(15, 0), kernel="marks", steps=4, batch_size=8))
    assert choice.plan.architecture.height == SIDE and choice.race[0].rounds == (0,)


def tried(size=(192, 256), max_ms=None, learning_rate=None, **found):
    """On a machine that takes a millisecond for 30 million multiply-adds, and a tenth more."""
    settings = TrainSettings(max_ms=max_ms, learning_rate=learning_rate)
    offered = picking.offered(settings, ImageFacts(size, 3, "average", **{"pretrained": True} | found))
    ms = {str(each.architecture): 0.1 + multiply_adds(each.architecture) / 3e7 for each in offered}
    return [f"{network.name} {network.width}" for network in picking.entrants(settings, offered, ms)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["compact 64", "mobile-whole 112", "mobile-whole 192", "mobile-detail 256", "mobile-whole 256"]),
        ({"size": (32, 32)}, ["compact 32", "mobile-whole 96"]),
        ({"size": (128, 128)}, ["compact 64", "mobile-whole 96", "mobile-detail 128"]),
        ({"pretrained": False}, ["compact 64"]),
        ({"pretrained": False, "detail": True}, ["compact 64", "compact 144", "compact 224"]),
        ({"fixed_size": (48, 48)}, ["compact 48", "mobile-detail 48", "mobile-whole 48"]),
        ({"learning_rate": 0.024}, ["compact 64"]),
        ({"learning_rate": 1.0}, ["compact 64"]),
        ({"size": (128, 128), "learning_rate": 1e-4}, ["mobile-whole 96", "mobile-detail 128"]),
        ({"max_ms": 0.17}, ["compact-small 48"]),
        ({"max_ms": 0.21}, ["mobile-tiny 48", "compact 64"]),
        ({"max_ms": 0.9}, ["compact 64", "mobile 80", "mobile-whole 80"]),
        ({"size": (32, 32), "max_ms": 30}, ["compact 32", "mobile 80", "mobile-whole 96", "mobile-whole 224"]),
    ],
    ids=str,
)
def test_the_candidates_follow_the_images_and_the_limit_moves_both_ways(options, expected):
    assert tried(**options) == expected


def test_the_teacher_is_a_candidate_at_the_largest_size_that_fits(tmp_path, monkeypatch):
    save(tmp_path / TEACHER, "dinov2")
    monkeypatch.setenv("KCNN_MODELS", str(tmp_path))
    settings = TrainSettings(max_ms=20)
    offered = picking.offered(settings, ImageFacts((192, 256), 3, pretrained=True))
    offered = [each for each in offered if each.architecture.name == "dino"]
    assert [(r.architecture.width, r.architecture.height) for r in offered] == [
        (98, 70),
        (112, 84),
        (168, 126),
        (224, 224),
    ]
    assert multiply_adds(offered[-1].architecture) > 256 * 588 * 16
    ms = {str(each.architecture): each.architecture.width / 6 for each in offered}
    (network,) = picking.entrants(settings, offered, ms)
    training = plan_for(settings, Job(9, 9, 3), network).training
    assert str(network) == "dino at 112 x 84" and training.freeze and training.distillation


def scores(*rounds):
    """The cheapest comes first. The times are reversed, since nothing may depend on them."""
    return [RaceScore(str(place), place, 9 - place, each, "compact", "32x32") for place, each in enumerate(rounds)]


@pytest.mark.parametrize(
    ("rounds", "expected"),
    [
        ([(0.7, 0.885), (0.8, 0.89), (0.85, 0.9)], "0"),
        ([(0.7, 0.87), (0.8, 0.885), (0.85, 0.9)], "1"),
        ([(0.95,), (0.8, 0.85), (0.85, 0.9)], "2"),
    ],
)
def test_the_pick_is_the_cheapest_finalist_within_two_points_of_the_best(rounds, expected):
    assert picking.pick(scores(*rounds)).network == expected


@pytest.mark.parametrize(
    ("images", "best", "separates"), [(400, 0.9, True), (50, 0.7, True), (49, 1.0, False), (400, 0.54, False)]
)
def test_a_race_separates_networks_only_on_enough_images_and_above_chance(images, best, separates):
    assert picking.Resolution(images, chance=0.5).separates(scores((0.5,), (best,))) == separates


@pytest.mark.parametrize(
    ("rounds", "proven", "expected"),
    [
        ([(0.5,), (0.49,), (0.47,), (0.5,), (0.48,)], None, "3"),
        ([(1.0,), (1.0,), (1.0,), (1.0,), (1.0,)], None, "4"),
        ([(1.0,), (1.0,), (1.0,), (0.95,), (1.0,)], "3", "3"),
        ([(0.9,), (0.6,), (0.7,), (0.6,), (0.7,)], "3", "0"),
    ],
)
def test_a_cheap_network_wins_an_undecided_race_only_by_a_clear_lead(rounds, proven, expected):
    assert picking.safest(scores(*rounds), 0.1, proven).network == expected


def test_a_race_in_which_every_network_scores_the_same_on_a_few_images_takes_the_largest(monkeypatch):
    monkeypatch.setattr(race, "expected_accuracy", lambda *_: 0.5)
    choice = chosen(task_of(surfaces(15, 0), kernel="marks", steps=4, batch_size=8))
    assert [len(score.rounds) for score in choice.race] == [2, 2] and choice.plan.architecture.height == SIDE


@pytest.mark.parametrize(("ceiling", "expected"), [(0.92, "12"), (1.0, "123")])
def test_the_hopeless_are_dropped_and_a_slow_starter_stays_while_there_is_much_to_gain(ceiling, expected):
    left = picking.survivors(scores((0.6,), (0.85,), (0.9,), (0.5,)), ceiling)
    assert "".join(score.network for score in left) == expected


def test_a_race_is_scored_on_whole_groups_that_it_does_not_train_on():
    corpus = task_of([replace(e, group=e.name[:-5] + str(int(e.name[-5]) // 2)) for e in examples(8, 30)]).corpus
    targets, rows = race.set_aside(corpus, 0, has_teacher=True)
    assert set(corpus.units[rows]).isdisjoint(corpus.units[targets != LEFT_OUT])
    assert (corpus.targets[rows] >= 0).sum() == 6 and (corpus.targets[rows] < 0).sum() == 22
    assert (corpus.targets[race.set_aside(corpus, 0, has_teacher=False)[1]] >= 0).all()


def test_expected_accuracy_counts_each_class_the_same():
    probabilities = torch.tensor([[1, 0], [1, 0], [0.5, 0.5], [0, 1.0]])
    assert race.expected_accuracy(torch.tensor([[1.0, 0]] * 3 + [[0, 1.0]]), probabilities) == pytest.approx(
        (1 + 1 / 1.5) / 2
    )


def test_a_budget_that_nothing_fits_is_refused_with_the_fastest_time(tmp_path):
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    for number, example in enumerate(examples(2, 0)):
        Image.fromarray(example.source).save(tmp_path / "ab"[number % 2] / f"{number}.jpg")
    with pytest.raises(KcnnError, match=r"No network fits --max-ms 1e-06: the fastest takes \d"):
        train(tmp_path, tmp_path / "run", max_ms=1e-6, kernel="none", device="cpu")


@pytest.mark.parametrize("options", [{"arch": "compact"}, {"plain": True}, {"init": "run"}], ids=str)
def test_max_ms_goes_only_with_auto(options):
    with pytest.raises(KcnnError, match="--max-ms chooses the network"):
        task_of(max_ms=1, **options)


@pytest.mark.parametrize("name", ["compact", "mobile", "mobile-whole", "mobile-detail"])
def test_the_count_of_multiply_adds_is_the_networks_own(name):
    architecture = family_named(name).pooled(preset(name, 48, 64, 3), "max")
    with FlopCounterMode(display=False) as counter:
        Network(architecture, 5).eval().features(torch.zeros(1, 48, 64, 3))
    assert counter.get_total_flops() == 2 * architecture.multiply_adds()
