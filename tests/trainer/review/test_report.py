"""The reports of `kcnn train` and `kcnn eval`, in a browser, and `kcnn eval` of a run."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from kcnn.datasets import Example
from kcnn.datasets.scoring import score
from kcnn.export import export
from kcnn.recipe import Recipe
from kcnn.reports.eval_page import write_report
from kcnn.reports.evaluation import Evaluation
from kcnn.text import percent
from kcnn.trainer.auto.kernels import Mix
from kcnn.trainer.auto.picking import RaceScore
from kcnn.trainer.networks import preset
from kcnn.trainer.report.advice import next_steps
from tests.trainer.review.pages import assert_sound, texts
from tests.trainer.review.spots import ODD
from tests.trainer.shapes import estimate_of, write_folder

RELEASED = Path(__file__).parents[2] / "released" / "1"


def column(browser, table, place):
    return [int(text) for text in texts(browser, f"body > .scroll .{table} tbody td:{place}")]


def test_a_runs_report_opens_with_its_verdict(spots_run, offline_browser):
    offline_browser.get((spots_run.folder / "report.html").as_uri())
    assert_sound(offline_browser)
    estimate, held = spots_run.metrics["estimate"], spots_run.metrics["held_out"]
    (verdict,) = texts(offline_browser, "h1 + .verdict")
    assert verdict.startswith(f"The model gets about {percent(estimate['mean_class_accuracy'], 0)} of new images right")
    assert "That is clearly better than guessing, which gets 33%" in verdict
    assert f"gets {percent(estimate['kernel_mean_class_accuracy'], 0)} on the same images" in verdict
    assert "kcnn label run" in texts(offline_browser, "#steps pre")
    wrong = round(held["count"] * (1 - held["accuracy"]))
    assert sum(column(offline_browser, "pairs", "last-child")) == len(texts(offline_browser, "figure")) == wrong >= 2
    assert sum(int(text or 0) for text in texts(offline_browser, ".matrix td")) == held["count"]
    assert ODD in texts(offline_browser, ".classes td")
    assert f"Rejecting every class but {ODD}" in texts(offline_browser, "#rejecting ~ details summary")
    assert f"from {held['count']} labelled images" in texts(offline_browser, "#coverage + p")[0]


def test_with_102_classes_every_mistake_is_counted(tmp_path, offline_browser):
    random, labels = np.random.default_rng(0), tuple(f"a_rather_long_name_of_class_{k}" for k in range(102))
    truths = np.arange(510) % 102
    answers = np.where(
        (random.random(510) < 0.25) | (truths == 77), (truths + random.integers(1, 102, 510)) % 102, truths
    )
    examples = [Example(f"{row}.png", np.zeros((4, 4), np.uint8), labels[k]) for row, k in enumerate(truths)]
    results = [{"label": labels[k], "score": 0.5} for k in answers]
    others = {"split": None, "threshold": None, "unknown_labels": [], "unreadable": 0, "interval": (0.6, 0.8)}
    others |= {"left_out": {"copies": 0, "look_alikes": 0}, "seen_in_training": None, "calibrated": True}
    figures = score([example.label for example in examples], results) | others
    write_report(
        tmp_path / "a.html", Path("data"), [Evaluation("m", labels, Recipe(4, 4), examples, results, figures)], []
    )

    offline_browser.get((tmp_path / "a.html").as_uri())
    assert_sound(offline_browser)
    wrong = (answers != truths).sum()
    assert sum(column(offline_browser, "classes", "nth-child(2)")) == 510
    assert sum(column(offline_browser, "classes", "nth-child(3)")) == wrong
    assert sum(column(offline_browser, "pairs", "last-child")) == wrong
    assert sum(map(int, texts(offline_browser, "details .pairs tbody td:last-child"))) == wrong
    assert f"weak: {labels[77]} (0 of 5 right)" in texts(offline_browser, "#weak")[0]
    assert len(texts(offline_browser, "details .classes tbody tr")) == 102


@pytest.mark.parametrize(
    ("own", "kernel", "settings", "commands"),
    [
        (0.99, 0.99, {}, ["kcnn export"]),
        (0.4, 0.4, {}, ["kcnn label"]),
        (0.7, 0.7, {}, ["kcnn label", "kcnn export"]),
        (0.7, 0.9, {}, ["kcnn label", "--steps 180", "kcnn export"]),
        (0.7, None, {"kernel": ["none"]}, ["kcnn label", "-2 --folds 2", "kcnn export"]),
    ],
)
def test_the_next_command_follows_from_the_result(own, kernel, settings, commands, spots_run):
    run = replace(spots_run, settings=spots_run.settings | settings)
    for step, words in zip(next_steps(run, Mix(), (), estimate_of(own, kernel), 0), commands, strict=True):
        assert words in step.command


@pytest.mark.parametrize("kernel", [0.7, 0.9])
def test_a_run_that_ran_out_of_time_is_advised_once_to_take_more_minutes(kernel, spots_run):
    settings = spots_run.settings | {"minutes": 1, "steps": None}
    metrics = spots_run.metrics | {"warnings": ["--minutes 1 ran out after 99 steps."]}
    run = replace(spots_run, settings=settings, metrics=metrics)
    first, *rest = next_steps(run, Mix(), (), estimate_of(0.7, kernel), 0)
    assert first.reason == "Train again with more minutes." and "--minutes 3" in first.command
    assert not any("--minutes" in step.command for step in rest)


def test_the_advice_names_a_network_that_led_the_race_and_a_teacher_that_is_far_ahead(spots_run):
    race = [
        RaceScore(str(spots_run.architecture), 1, 0.2, (0.6, 0.7), "compact", "32x32"),
        RaceScore("a costlier network", 2, 2.0, (0.7, 0.718), "mobile-whole", "96x80"),
    ]
    _, rival, teacher, *_ = next_steps(spots_run, Mix({"hf:facebook/dinov2-small": 1}), race, estimate_of(0.7, 0.8), 0)
    assert "1.8 points more" in rival.reason and "--size 96x80 --arch mobile-whole" in rival.command
    assert "--arch hf:facebook/dinov2-small" in teacher.command and "--freeze" in teacher.command
    assert "--kernel" not in teacher.command


def test_the_advice_names_a_cheap_network_that_an_undecided_race_passed_over(spots_run):
    race = [
        RaceScore("a cheap network", 1, 0.2, (1.0, 1.0), "compact", "32x32"),
        RaceScore(str(spots_run.architecture), 30, 4.0, (1.0, 1.0), "mobile-whole", "96x80"),
    ]
    _, cheap, *_ = next_steps(spots_run, Mix(), race, estimate_of(0.99), 0)
    assert "as well in 0.2 ms" in cheap.reason and "--size 32x32 --arch compact" in cheap.command


@pytest.mark.parametrize("estimate", [None, estimate_of(0.99)])
@pytest.mark.parametrize(("name", "side", "offered"), [("compact", 64, False), ("mobile-whole", 96, True)])
def test_int8_is_offered_for_a_network_that_gains_from_it(name, side, offered, estimate, spots_run):
    run = replace(spots_run, architecture=preset(name, side, side, 3))
    (step,) = (step for step in next_steps(run, Mix(), (), estimate, 0) if "kcnn export" in step.command)
    assert ("--precision int8" in step.reason) == offered


def test_a_run_measures_as_its_model_does(kcnn, spots_run, tmp_path, offline_browser):
    export(spots_run.folder, tmp_path / "model.onnx", form="plain", target="cpu")
    new = spots_run.folder.parent / "new"
    status, out, err = kcnn("eval", spots_run.folder, "model.onnx", new, "--json", "--report", "both.html")
    run, model = json.loads(out)["models"]
    assert status == 0 and "were in training" not in err
    assert run["classes"] == model["classes"] and run["accuracy"] > 0.9
    assert run["expected_calibration_error"] == pytest.approx(model["expected_calibration_error"], abs=1e-4)
    offline_browser.get((tmp_path / "both.html").as_uri())
    assert_sound(offline_browser)
    assert "get exactly the same images right" in texts(offline_browser, "#comparison")[0]


def test_a_run_and_its_model_know_their_own_images(kcnn, spots_run, tmp_path):
    export(spots_run.folder, tmp_path / "model.onnx", form="plain", target="cpu")
    for model in (spots_run.folder, "model.onnx"):
        status, _, err = kcnn("eval", model, spots_run.settings["data"])
        assert status == 1 and "38 of the 38 images were in training, 38 as copies" in err


def test_a_released_run_can_be_measured(kcnn, tmp_path):
    _, out, _ = kcnn("eval", RELEASED / "run", RELEASED / "model.onnx", write_folder(tmp_path / "data", 4), "--json")
    run, model = json.loads(out)["models"]
    assert (run["classes"], run["flagged"]) == (model["classes"], model["flagged"])
