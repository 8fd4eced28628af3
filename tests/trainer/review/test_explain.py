"""`kcnn explain`, on images whose evidence is in a known place."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kcnn import Classifier
from kcnn.export import export
from kcnn.text import score_percent
from kcnn.trainer.review.explanation import Explainer, overlay
from tests.trainer.review.pages import assert_sound, texts
from tests.trainer.review.spots import ODD, SPOT, spotted

RELEASED = Path(__file__).parents[2] / "released" / "1" / "run"


def saved(path, spots):
    Image.fromarray(spotted(np.random.default_rng(5), spots)).save(path)
    return path


def peaks_on(values, corner):
    offsets = np.subtract(np.unravel_index(values.argmax(), values.shape), corner)
    return bool(((offsets >= 0) & (offsets < SPOT)).all())


@pytest.mark.parametrize(("label", "corner"), [("red", (2, 21)), ("green", (20, 3)), (ODD, (12, 14))])
def test_the_evidence_is_on_the_spot_and_the_neighbours_share_its_colour(label, corner, spots_run, tmp_path):
    found = Explainer(spots_run.folder).explain(saved(tmp_path / "a.png", {label: corner}))
    assert found.label == label and peaks_on(found.evidence, corner)
    near = np.abs(found.evidence)[max(0, corner[0] - 4) : corner[0] + 12, max(0, corner[1] - 4) : corner[1] + 12]
    assert near.sum() > 0.6 * np.abs(found.evidence).sum()  # In a quarter of the image.
    assert sum(neighbour.label == label for neighbour in found.neighbours) >= 3
    drawn = np.asarray(overlay(found.picture, found.evidence).resize((32, 32)), int)
    assert peaks_on(drawn[..., 0] - drawn[..., 2], corner)


@pytest.mark.parametrize(("label", "rival"), [("red", "green"), ("green", "red")])
def test_of_two_spots_one_is_for_the_class_and_the_other_against(label, rival, spots_run, tmp_path):
    corners = {"red": (3, 20), "green": (21, 4)}
    evidence = Explainer(spots_run.folder, label=label).explain(saved(tmp_path / "a.png", corners)).evidence
    top, left = corners[rival]
    assert peaks_on(evidence, corners[label]) and evidence[top : top + SPOT, left : left + SPOT].mean() < 0


def test_a_labelled_image_is_its_own_nearest(spots_run):
    path = Path(spots_run.settings["data"], "red", "2-3.png")
    nearest = Explainer(spots_run.folder).explain(path).neighbours[0]
    assert (nearest.path, nearest.similarity) == (path, pytest.approx(1, abs=1e-4))


def test_the_page_goes_on_past_a_bad_file(kcnn, spots_run, tmp_path, offline_browser):
    saved(tmp_path / "<i>.png", {ODD: (4, 4)})
    (tmp_path / "empty.png").touch()
    status, out, err = kcnn("explain", spots_run.folder, ".")
    assert status == 1 and "empty.png" in err and "with 1 image" in out
    offline_browser.get((tmp_path / "explain.html").as_uri())
    assert_sound(offline_browser)
    assert texts(offline_browser, "h2")[0].startswith(ODD) and len(texts(offline_browser, "figure")) == 6
    assert not re.search(r'[">]/\w+/', (tmp_path / "explain.html").read_text(encoding="utf-8"))


def test_a_run_without_its_data_uses_its_samples(kcnn, tmp_path):
    status, _, err = kcnn("explain", RELEASED, saved(tmp_path / "a.png", {}))
    assert status == 0 and "samples in the run folder" in err
    assert (tmp_path / "explain.html").read_text(encoding="utf-8").count("<figure>") == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name the images"),
        (["a.png", "--label", "pink"], "no class 'pink'"),
        (["a.png", "--out", "a.png"], "is not a page that `kcnn explain` wrote"),
        (["a.png", "--data", "gone"], "gone does not exist"),
    ],
)
def test_bad_input_is_refused(arguments, message, kcnn, spots_run, tmp_path):
    saved(tmp_path / "a.png", {})
    status, _, err = kcnn("explain", spots_run.folder, *arguments)
    assert status == 1 and message in err and not (tmp_path / "explain.html").exists()


def test_an_exported_model_is_explained_and_the_named_labels_score_is_shown(kcnn, spots_run, tmp_path, offline_browser):
    export(spots_run.folder, tmp_path / "model.onnx", form="plain", target="cpu")
    image = saved(tmp_path / "a.png", {"red": (2, 21)})
    assert peaks_on(Explainer(tmp_path / "model.onnx").explain(image).evidence, (2, 21))
    assert kcnn("explain", "model.onnx", "a.png", "--label", "green")[0] == 0
    offline_browser.get((tmp_path / "explain.html").as_uri())
    assert_sound(offline_browser)
    scores = {each["label"]: each["score"] for each in Classifier("model.onnx", "cpu").predict(image)["top"]}
    caption = f"Evidence for green, whose score is {score_percent(scores['green'])}."
    assert texts(offline_browser, "figcaption")[1].startswith(caption) and not texts(offline_browser, "h3")


def test_a_model_with_a_reject_rule_is_explained_with_its_decision(kcnn, spots_run, tmp_path, offline_browser):
    export(spots_run.folder, tmp_path / "model.onnx", form="plain", target="cpu", reject=["red"])
    saved(tmp_path / "a.png", {"red": (2, 21)})
    Image.new("RGB", (32, 32), "white").save(tmp_path / "b.png")
    assert kcnn("explain", "model.onnx", "a.png", "b.png")[0] == 0
    offline_browser.get((tmp_path / "explain.html").as_uri())
    red, white = texts(offline_browser, "h2")
    assert red.startswith("Rejected. Most likely red") and white.startswith("Rejected as unfamiliar. Most likely")


@pytest.mark.parametrize("strongest", [0.1, 0.29, 0.31, 0.9, 5])
def test_only_faint_marks_are_said_not_to_matter(strongest, spots_run, tmp_path, offline_browser):
    explainer = Explainer(spots_run.folder)
    found = explainer.explain(saved(tmp_path / "a.png", {"red": (2, 21)}))
    found = replace(found, evidence=found.evidence * np.float32(strongest / np.abs(found.evidence).max()))
    explainer.write(tmp_path / "a.html", [found])
    offline_browser.get((tmp_path / "a.html").as_uri())
    tint = np.ptp(np.asarray(overlay(found.picture, found.evidence), int), axis=2).max()
    assert ("no one area matters much" in texts(offline_browser, "figcaption")[1]) == (tint < 32)


def test_each_map_says_what_its_strongest_colour_does_to_the_score(spots_run, tmp_path, offline_browser):
    explainer = Explainer(spots_run.folder)
    found = explainer.explain(saved(tmp_path / "a.png", {"red": (2, 21)}))
    assert found.score == pytest.approx(found.top[0][1], abs=1e-5) and found.covered_score < found.score
    cases = [(30, [30, -2]), (0, [0.5, -np.log(3)]), (30, [5, 0])]
    maps = [replace(found, log_odds=odds, evidence=np.array([falls], np.float32)) for odds, falls in cases]
    explainer.write(tmp_path / "a.html", maps)
    offline_browser.get((tmp_path / "a.html").as_uri())
    said = [each.partition("area covered, the score is ")[2] for each in texts(offline_browser, ".evidence + *")]
    assert said == [f"about {score_percent(0.5)}.", f"about {score_percent(0.75)}.", "over 99.9%."]
    assert "the full colour, unless even that is weak" in texts(offline_browser, ".verdict")[0]
