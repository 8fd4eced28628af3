"""The reports say what they mean: their rates, thresholds, names and commands, as a browser shows them."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from kcnn import Classifier
from kcnn.export import export
from kcnn.text import percent
from kcnn.trainer import pipeline, train
from kcnn.trainer.auto.kernels import Mix
from kcnn.trainer.auto.picking import RaceScore
from kcnn.trainer.head.calibration import Answers
from kcnn.trainer.judging.estimate import Measured, TeacherLogits, differs_from_teacher
from kcnn.trainer.networks import FAMILIES
from kcnn.trainer.priors.kernels import KERNELS
from kcnn.trainer.report import coverage, pictures, rejecting
from kcnn.trainer.report.network import design
from kcnn.trainer.report.teacher import ways_of
from tests.core.test_predict_and_eval import write
from tests.models import EVIDENCE, write_model
from tests.parts import QUICK, SIDE, plates
from tests.trainer.review.pages import assert_sound, texts
from tests.trainer.review.spots import each_class, write_spots

NARROWEST_PLOT = """return Math.min(...[...document.querySelectorAll(".plot, .curves img")].map((e) => e.width))"""
NARROWEST_GAP = """const gaps = [];
for (const row of document.querySelectorAll(".tradeoff tr")) {
  row.closest("details")?.setAttribute("open", "");
  const boxes = [...row.cells].map((cell) => {
    const range = new Range();
    range.selectNodeContents(cell);
    return range.getBoundingClientRect();
  });
  gaps.push(...boxes.slice(1).map((box, index) => box.left - boxes[index].right));
}
return Math.min(...gaps);"""


@pytest.mark.parametrize(
    ("share", "digits", "text"),
    [
        (1 / 2215, 0, "0.045%"),
        (0.9996, 0, "99.96%"),
        (0.99996, 1, "99.996%"),
        (0.0123, 0, "1.2%"),
        (0.05, 0, "5%"),
        (0.05, 2, "5.00%"),
        (0.904, 0, "90.4%"),
        (0.5, 0, "50%"),
        (0.0999, 0, "10%"),
        (1 - 0.9, 0, "10%"),
        (0, 0, "0%"),
        (1 - 1e-16, 1, "100.0%"),
    ],
)
def test_a_rate_keeps_two_figures_of_its_distance_from_none_or_all(share, digits, text):
    assert percent(share, digits) == text


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    """A run with 7 labels a class, trained from another folder than its own, whose race had two networks."""
    root, choose = tmp_path_factory.mktemp("raced"), pipeline.choose

    def with_race(*arguments):
        choice = choose(*arguments)
        own = RaceScore(str(choice.plan.architecture), 1, 0.214, (0.6, 0.9), "compact", "32x32")
        return replace(
            choice, race=(own, RaceScore("mobile-detail at 256 x 256", 9, 3.3, (0.5, 0.91), "mobile-detail", ""))
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "choose", with_race)
        data = write_spots(root / "data", each_class(7), 0)
        return train(data, root / "runs" / "first", steps=60, batch_size=16, device="cpu", kernel="colour", folds=2)


def test_the_top_names_the_network_its_time_and_why_and_the_race_marks_it(raced, spots_run, offline_browser):
    offline_browser.get((raced.folder / "report.html").as_uri())
    (said,) = texts(offline_browser, ".verdict #network")
    assert "of the design compact, and sees each image at 32 × 32 pixels" in said and "0.21 ms an image" in said
    assert "tried 2 networks briefly, and it needs the least computing of those within 2 percentage points" in said
    assert texts(offline_browser, ".race .marked td:first-child") == ["compact at 32 x 32 (picked)"]
    assert texts(offline_browser, "#designs dt") == ["compact", "mobile-detail"]
    own, other = texts(offline_browser, "#designs dd")
    assert "starts untrained" in own and own in said and "small marks" in other
    offline_browser.get((spots_run.folder / "report.html").as_uri())
    (said,) = texts(offline_browser, ".verdict #network")
    assert "ms an image" in said and "no trial of others" in said


def test_on_a_phone_cells_stay_apart_and_plots_can_be_read(raced, offline_browser):
    offline_browser.get((raced.folder / "report.html").as_uri())
    assert offline_browser.execute_script(NARROWEST_GAP) >= 10
    offline_browser.execute_script("specialists.open = true")
    assert offline_browser.execute_script(NARROWEST_PLOT) / pictures.WIDTH_INCHES * 9 / 72 >= 11  # Letters of 9 points.
    assert_sound(offline_browser)


def test_export_runs_as_the_page_writes_it_and_chooses_the_pages_threshold(kcnn, raced, offline_browser, monkeypatch):
    offline_browser.get((raced.folder / "report.html").as_uri())
    assert "in the folder that holds first" in texts(offline_browser, ".verdict .note")[0]
    assert "A target recall of 0.9 needs 9 labelled bad images, and this run tested 7." in texts(
        offline_browser, ".note"
    )
    monkeypatch.chdir(raced.folder.parent)
    commands, sentences = (texts(offline_browser, f"details {part}") for part in ("pre", "p:has(+ pre)"))
    for command, sentence in [*zip(commands, sentences, strict=True)][2:4]:
        assert kcnn(*(words := shlex.split(command))[1:], "--form", "plain")[0] == 0
        assert f"the threshold {Classifier(words[4], 'cpu').decision.reject.threshold:g}. " in sentence
    assert len(commands) == 6 and "(chosen)" not in offline_browser.page_source


@pytest.mark.report
def test_a_run_with_too_few_labels_to_know_what_is_familiar_says_so_and_its_command_runs(kcnn, offline_browser):
    data = write_spots(Path("data"), dict([*each_class(3).items()][:6]) | each_class(10, "unlabeled"), 0)
    run = train(data, "run", steps=60, batch_size=16, device="cpu", kernel="colour", folds=2)
    offline_browser.get((run.folder.absolute() / "report.html").as_uri())
    assert "even a black image may pass" in texts(offline_browser, "#rejecting + p + p")[0]
    assert kcnn(*shlex.split(texts(offline_browser, "details pre")[0])[1:], "--form", "plain")[0] == 0


def test_the_command_is_for_a_threshold_that_leaves_most_good_images():
    logits = torch.tensor([-5.0, *np.linspace(1, 4, 99), *np.linspace(-9, -1, 100)])
    answers = Answers(torch.stack([logits, 0 * logits], 1), np.repeat([0, 1], 100), ("defect", "good"))
    html = rejecting.fragment(answers, 1.0, lambda *words: " ".join(map(str, words)))
    assert "for a target recall of 0.99" in html and "This exports with the threshold 0.5." in html


def test_the_races_plot_has_a_legend_of_every_network(monkeypatch):
    monkeypatch.setattr(pictures, "picture_of", lambda axes: axes.figure)
    race = [RaceScore(name, 1, ms, (0.5,), "", "") for name, ms in (("small", 0.2), ("large", 3))]
    (legend,) = pictures.race_picture(race, "large").legends
    assert [text.get_text() for text in legend.get_texts()] == ["small", "large (picked)"]


def test_a_threshold_on_the_lowest_bad_score_does_not_claim_to_miss_nothing(tmp_path, offline_browser):
    logits = torch.tensor([*np.linspace(-2, 4, 9), *np.linspace(-9, -3, 2214), 5.0])
    answers = Answers(torch.stack([logits, 0 * logits], 1), np.repeat([0, 1], [9, 2215]), ("defect", "good"))
    (page := tmp_path / "a.html").write_text(rejecting.fragment(answers, 1.0, lambda *flags: str(flags)), "utf-8")
    offline_browser.get(page.as_uri())
    threshold, missed, rejected = texts(offline_browser, ".tradeoff tbody tr:first-child td")
    assert "for a target recall of 0.9" in threshold and missed.startswith("expect 10%")
    assert rejected.startswith("0.045%") and rejected.endswith("0.008% to 0.26%")
    assert texts(offline_browser, "summary") == ["Rejecting defect"]
    assert texts(offline_browser, ".tradeoff tr:last-child td")[0] == "0.5 with no target"


@pytest.mark.parametrize(("behind", "differs"), [(2, False), (12, True)])
def test_only_a_gap_beyond_noise_sets_a_model_apart_from_its_teacher(behind, differs):
    rows, truth = np.arange(90), np.arange(90) % 2
    teacher = torch.eye(2)[truth]
    own = torch.cat([1 - teacher[:behind], teacher[behind:]])
    corpus = SimpleNamespace(targets=truth, units=rows)
    assert differs_from_teacher(Measured("held-out", corpus, rows, own, TeacherLogits(teacher, teacher))) == differs


def test_the_eval_page_counts_unfamiliar_images_and_names_what_flagged_an_image(kcnn, tmp_path, offline_browser):
    for folder in ("old", "new"):
        (tmp_path / folder / "line").mkdir(parents=True)
        write_model(tmp_path / folder / "line" / "model.onnx", further=True, threshold=0.4)
    images = {"red/a": (200, 0, 0), "red/glare": (255, 200, 200), "red/b": (250, 99, 99), "green/a": (0, 200, 0)}
    write(tmp_path / "data", {f"{name}.png": colour for name, colour in (images | {"green/b": (200, 0, 9)}).items()})
    models = [tmp_path / folder / "line" / "model.onnx" for folder in ("old", "new")]
    assert kcnn("eval", *models, "data", "--reject", "green", "--report", "pages/a.html")[0] == 0
    offline_browser.get((tmp_path / "pages" / "a.html").as_uri())
    assert texts(offline_browser, "h2.model") == ["old/line/model.onnx", "new/line/model.onnx"]
    assert texts(offline_browser, ".warning#unfamiliar")[0].startswith("It flags 40.0% of these images as unfamiliar")
    said = texts(offline_browser, "#uncertain")[0]
    assert (
        "under 0.4 is flagged as uncertain. That flags 0.0%" in said
        and "A further 40.0% of the images were rejected although the model's first choice" in said
        and "not the count of rejected good images" in said
    )
    assert texts(offline_browser, ".missed figcaption")[0].startswith(
        "Passed. Labelled green. The chance of green is 0.19%. The model rejects at 50.0% or more."
    )
    caption = texts(offline_browser, ".wasted figcaption")[0]
    assert re.match(r"Rejected as unfamiliar\. Labelled red\. The chance of \w+ is [\d.]+%\. red/", caption), caption
    assert all("." in cell for cell in texts(offline_browser, ".classes td") if "%" in cell)
    assert offline_browser.execute_script(NARROWEST_GAP) >= 10
    assert_sound(offline_browser)
    command = texts(offline_browser, "pre")[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("pages")
        assert kcnn(*shlex.split(command)[1:])[:2] == (0, "Wrote explain.html, with 1 image.\n")


@pytest.mark.parametrize("labels", [("defect", "good"), ("OK", "scratch"), ("ok_front", "def_front")])
def test_the_roc_curve_looks_for_the_bad_class(labels, tmp_path, offline_browser):
    answers = Answers(torch.eye(2).repeat(5, 1), np.arange(10) % 2, labels)
    (page := tmp_path / "a.html").write_text(rejecting.fragment(answers, 1.0, lambda *flags: ""), "utf-8")
    offline_browser.get(page.as_uri())
    assert texts(offline_browser, "#roc + p b")[0] in ("defect", "scratch", "def_front")


def test_the_details_say_what_the_teacher_looks_at_and_what_each_given_flag_means(spots_run, offline_browser):
    offline_browser.get((spots_run.folder / "report.html").as_uri())
    offline_browser.execute_script("specialists.open = true")
    assert texts(offline_browser, "#ways td")[::2] == ["Which colours the image has colour", "100.0%"]
    flags = dict(zip(*(texts(offline_browser, f".settings {tag}") for tag in ("dt", "dd")), strict=True))
    assert [*flags] == ["--kernel colour", "--folds 2", "--steps 60", "--device cpu", "--no-flip", "--batch-size 16"]
    assert flags["--steps 60"] == "How many steps to train for." and all(flags.values())


def test_every_kernel_has_its_own_words_and_the_shares_make_a_whole():
    weights = dict.fromkeys([*KERNELS, "graph:hog", "marks:256", "hf:a/b", "stages:a/b", "strongest:a/b"], 1 / 17)
    mix = Mix(weights, 0.9, dict.fromkeys([*weights, "tuned compact", "mine.npz"], 0.5), tuned_weight=0.25)
    ways = ways_of(mix)
    assert [way.name for way in ways if "--kernel" in way.looks_at] == ["mine.npz"] == [ways[-1].name]
    assert ways[0].name == "tuned compact" and sum(way.share for way in ways) == pytest.approx(1)


def test_every_classifiers_design_has_its_own_words():
    names = [name for family in FAMILIES.values() for name in family.presets if not name.startswith("inspect")]
    assert all(map(design, names))
    assert len({design(name) for name in ("compact", "mobile", "mobile-whole", "mobile-detail")}) == 4


@pytest.mark.parametrize(("between", "ties"), [(-9.0, 1), (-0.3, 0)])
def test_the_reject_table_says_how_expect_is_got_and_why_two_rows_have_the_same_counts(
    between, ties, tmp_path, offline_browser
):
    logits = torch.tensor([-4.0, -3, -1, *np.linspace(1, 4, 12), *[-9] * 14, between])
    answers = Answers(torch.stack([logits, 0 * logits], 1), np.repeat([0, 1], 15), ("defect", "good"))
    (page := tmp_path / "a.html").write_text(rejecting.fragment(answers, 1.0, lambda *flags: ""), "utf-8")
    offline_browser.get(page.as_uri())
    assert texts(offline_browser, ".tradeoff tbody tr:last-child td")[1].startswith("expect 25%3 of 15")
    said = texts(offline_browser, "#rejecting + p + p")[0]
    assert "had held one more bad image, and missed it" in said and not re.search(r"\d of \d", said)
    assert len(texts(offline_browser, ".ties")) == ties


def test_each_plot_of_coverage_has_a_caption(tmp_path, offline_browser):
    logits = torch.linspace(-4, 4, 40)
    answers = Answers(torch.stack([logits, 0 * logits], 1), np.arange(40) % 2, ("defect", "good"))
    (page := tmp_path / "a.html").write_text(coverage.fragment(answers, 1.0), "utf-8")
    offline_browser.get(page.as_uri())
    overall, by_class = texts(offline_browser, ".plot + .note, .plot + p + .note")
    assert "no image is flagged" in overall and "took for one class" in by_class


@pytest.mark.report
def test_an_inspectors_pages_agree_with_what_they_show(kcnn, offline_browser):
    def read(page, selector):
        offline_browser.get(Path(page).absolute().as_uri())
        return " ".join(texts(offline_browser, selector))

    export(train(plates(24) + plates(6, "spot", "spot"), "run", **QUICK), "model.onnx", form="plain")
    for each in plates(3, seed=1) + plates(3, "spot", "spot", 1):
        (path := Path("new", each.name)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(each.source).save(path)
    Image.new("L", (SIDE, SIDE)).save("black.png")
    assert kcnn("eval", "model.onnx", "new", "--report", "eval.html", "--include-seen")[0] == 0
    assert kcnn("explain", "model.onnx", "black.png")[0] == 0

    report, measured = read("run/report.html", "p"), read("eval.html", "p")
    assert "had not trained on that image" in report and "that part" not in report
    assert "kcnn train --group-pattern" in report and "what the model looks at" not in measured
    for page in (report, measured, read("explain.html", "p")):
        assert "with a threshold of 0.5, the model rejects about 5% of new good parts" in page
    assert all("A good part is rarely unfamiliar" in page and "is usual" not in page for page in (report, measured))
    assert read("explain.html", "h2").startswith("Rejected as unfamiliar (defect score ")
    assert "defect score reaches the threshold, a frame" in read("explain.html", ".verdict")


def test_the_eval_page_credits_only_a_targets_threshold_to_that_target(kcnn, tmp_path, offline_browser):
    write_model(tmp_path / "model.onnx", evidence=EVIDENCE)
    write(tmp_path / "data", {"red/a.png": (200, 0, 0), "green/a.png": (0, 200, 0)})
    assert kcnn("eval", "model.onnx", "data", "--reject", "green", "--report", "a.html")[0] == 0
    offline_browser.get((tmp_path / "a.html").as_uri())
    (note,) = texts(offline_browser, ".scroll:has(.tradeoff) + .note")
    assert note.startswith("A threshold for a target recall is the one that kcnn export --target-recall would choose")


def test_each_gallery_of_wrong_decisions_is_sorted_by_the_chance_that_it_shows(kcnn, tmp_path, offline_browser):
    write_model(tmp_path / "model.onnx", further=True)
    rejected = [(100, 130, 0), (0, 100, 100), (255, 255, 255), (90, 150, 0), (60, 100, 90), (100, 104, 0)]
    passed = [(130, 100, 0), (150, 90, 90), (200, 0, 0), (140, 90, 0)]
    images = {"red": rejected, "green": passed}
    write(tmp_path / "data", {f"{label}/{k}.png": each for label in images for k, each in enumerate(images[label])})
    assert kcnn("eval", "model.onnx", "data", "--reject", "green", "--reject", "blue", "--report", "a.html")[0] == 0
    offline_browser.get((tmp_path / "a.html").as_uri())
    assert texts(offline_browser, "h3")[:2] == [
        "Bad images that passed, the lowest chance of being bad first",
        "Good images that were rejected, the highest chance of being bad first",
    ]
    missed, wasted = (texts(offline_browser, f".{name} figcaption") for name in ("missed", "wasted"))
    assert any(each.startswith("Rejected as unfamiliar") for each in wasted[:-1])
    for captions, falling in ((missed, False), (wasted, True)):
        chances = [float(each) for each in re.findall(r"bad class is \D*([\d.]+)%", " ".join(captions))]
        assert len(chances) == len(captions)
        assert len(set(chances)) > 2 and chances == sorted(chances, reverse=falling)
