"""A trained run's calibration, its "not sure" threshold and its report."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from kcnn import Classifier
from kcnn.export import export
from kcnn.text import percent
from kcnn.trainer import train
from tests.trainer.shapes import QUICK, examples

ODD = "<script>$x & 猫"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every tenth label is wrong, so that there are mistakes to show."""
    data = [replace(e, label="down" if i % 10 == 0 else e.label) for i, e in enumerate(examples(60, 0))]
    data = [replace(e, name=f"<i>{e.name}", label=ODD if e.label == "down" else e.label) for e in data]
    return train(data, tmp_path_factory.mktemp("run"), validation=0.4, target_precision=0.8, **QUICK)


def test_the_exported_model_has_the_calibration_and_the_threshold(run, tmp_path):
    held = run.metrics["held_out"]
    assert 0 < held["f1"] <= 1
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
    assert sum(map(int, re.findall(r'/[\d.]+\)">(\d+)', page))) == held["count"]
    assert "between {} and {}".format(*(percent(end, 0) for end in run.metrics["estimate"]["interval"])) in page


@pytest.mark.report
def test_the_report_says_why_there_is_no_accuracy(tmp_path):
    train(examples(), tmp_path, **QUICK | {"steps": 1})
    assert "Accuracy is not measured" in (tmp_path / "report.html").read_text(encoding="utf-8")
