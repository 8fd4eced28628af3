"""Calibration, the "not sure" threshold and the report."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import torch

from kcnn import Classifier
from kcnn.export import export
from kcnn.trainer import calibration, train
from tests.trainer.shapes import QUICK, examples

ODD = "<script>$x & 猫"


def test_the_temperature_that_made_the_labels_is_found():
    generator = torch.Generator().manual_seed(0)
    margins = torch.randn(5000, 5, generator=generator)
    targets = torch.softmax(margins / 0.4, 1).multinomial(1, generator=generator)[:, 0]
    assert calibration.fit_temperature(margins, targets) == pytest.approx(0.4, rel=0.06)


def test_thirty_right_answers_do_not_make_scores_certain():
    margins, targets = torch.tensor([[1.0, -1.0]] * 30), torch.zeros(30, dtype=torch.long)
    scores, _ = calibration.predictions(margins, calibration.fit_temperature(margins, targets))
    assert scores[0] == pytest.approx(1 - 1 / 64, abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("precision", [0.7, 0.9, 0.999])
def test_the_threshold_matches_trying_every_score(seed, precision):
    random = np.random.default_rng(seed)
    scores = random.uniform(0.3, 1, 200).round(2)
    right = random.random(200) < scores
    passing = [s for s in scores if right[scores >= s].sum() / ((scores >= s).sum() + 1) >= precision]
    assert calibration.fit_threshold(scores, right, precision) == min(passing, default=None)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every tenth label is wrong, so that there are mistakes to show."""
    data = [replace(e, label="down" if i % 10 == 0 else e.label) for i, e in enumerate(examples(60, 0))]
    data = [replace(e, name=f"<i>{e.name}", label=ODD if e.label == "down" else e.label) for e in data]
    return train(data, tmp_path_factory.mktemp("run"), validation=0.4, target_precision=0.8, **QUICK)


def test_the_exported_model_has_the_calibration_and_the_threshold(run, tmp_path):
    held = run.metrics["held_out"]
    assert held["interval"][0] < held["accuracy"] < held["interval"][1]
    assert held["expected_calibration_error"] < held["calibration_error_before"]
    assert held["unflagged_precision"] >= 0.8

    export(run.folder, tmp_path / "model.onnx", form="plain", target="cpu")
    classifier = Classifier(tmp_path / "model.onnx", "cpu")
    results = classifier.predict(run.samples()[0][: held["count"]])
    assert np.mean([result["uncertain"] for result in results]) == pytest.approx(held["flagged"])
    assert classifier.session.metadata.threshold == run.threshold


def test_a_precision_out_of_reach_flags_everything_and_says_so(tmp_path, caplog):
    run = train(examples(10, 0), tmp_path, validation=0.2, target_precision=0.99, **QUICK)
    assert run.metrics["held_out"]["flagged"] == 1
    assert "every prediction will be flagged" in caplog.text


def test_the_report_is_one_file_in_which_labels_stay_text(run):
    page, tags, texts = (run.folder / "report.html").read_text(encoding="utf-8"), [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(page)
    assert not {"script", "i", "link"} & {tag for tag, _ in tags}
    assert all(attributes["src"].startswith("data:image/png") for tag, attributes in tags if tag == "img")
    assert ODD in texts
    held = run.metrics["held_out"]
    assert sum(tag == "figure" for tag, _ in tags) == round(held["count"] * (1 - held["accuracy"])) > 0
    assert sum(map(int, re.findall(r'%\)">(\d+)', page))) == held["count"]
    assert f"{held['interval'][0]:.1%} to" in page


def test_the_report_says_why_there_is_no_accuracy(tmp_path):
    train(examples(), tmp_path, **QUICK | {"steps": 1})
    assert "it takes about 150 labels" in (tmp_path / "report.html").read_text(encoding="utf-8")
