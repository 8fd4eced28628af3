"""The accuracy tables' splits, bookkeeping and SVMs."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import reporting, splits, station
from benchmarks.accuracy import paper, paper_svm, suite, tasks
from benchmarks.accuracy.cells import Cell, Results, fill, network_cell
from benchmarks.sources import Sources
from kcnn.datasets import Example
from kcnn.trainer.loop import steps
from kcnn.trainer.loop.steppers import MiniBatch
from kcnn.trainer.priors import similarities
from tests.benchmarks.test_svm import stripes as jpeg_stripes
from tests.trainer.shapes import QUICK, examples


def test_caltech101_has_at_most_30_test_images_a_class_and_hides_them_from_training(tmp_path):
    for label, count in (("few", 31), ("many", 70)):
        (tmp_path / label).mkdir()
        for i in range(count):
            (tmp_path / label / f"{i}.jpg").touch()
    split = splits.caltech101(tmp_path, 30)
    assert [len(part) for part in (split.labelled, split.unlabelled, split.test)] == [60, 10, 31]
    tested = {example.name for example in split.test}
    assert not tested & {example.name for example in split.training()}
    assert {e.name for e in split.training(with_test=True) if e.label} == {e.name for e in split.labelled}
    assert len(split.training(with_test=True)) == 101


def test_no_person_is_on_both_sides():
    people = [Example(f"{i}", Path(f"{i}"), "ab"[i % 2], f"person {i // 10}") for i in range(100)]
    split = splits.by_person(people, 0.1)
    assert not {e.group for e in split.test} & {e.group for e in split.training()}
    assert [len(part) for part in (split.labelled, split.unlabelled, split.test)] == [8, 72, 20]


def test_filling_takes_headline_cells_first_and_goes_on_where_it_stopped(tmp_path):
    calls, results = [], Results(tmp_path / "results.json")

    def cell(name, **options):
        def measure(seed, folder):
            calls.append(f"{name}{seed}")
            if len(calls) == 3:
                raise KeyboardInterrupt
            return {"accuracy": 0.9 + seed / 50, "calibration_error": 0.03}

        return Cell(name, measure, **options)

    cells = [cell("a", repeats=2), cell("b"), cell("top", repeats=2, headline=True)]
    with pytest.raises(KeyboardInterrupt):
        fill(cells, results, "", None)
    assert results.summary("a", "error") == "not run"
    fill(cells, results, "", None)
    assert results.summary("b", "calibration_error") == "3.0 (1)"
    assert calls == ["top0", "top1", "a0", "a0", "b0", "a1"]
    assert (results.summary("a", "error"), results.summary("b", "accuracy")) == ("9.0 ± 1.4 (2)", "90.0 (1)")


def test_a_deleted_row_is_trained_again_and_an_interrupted_one_goes_on(tmp_path, monkeypatch):
    results, taken, step = Results(tmp_path / "results.json"), [], MiniBatch.step

    def counted(stepper, number, progress):
        taken.append(number)
        if len(taken) == 7:
            raise KeyboardInterrupt
        return step(stepper, number, progress)

    monkeypatch.setattr(MiniBatch, "step", counted)
    monkeypatch.setattr(steps, "CHECKPOINT_SECONDS", 0)
    cells = [network_cell("row", stripes, **QUICK | {"steps": 10})]
    with pytest.raises(KeyboardInterrupt):
        fill(cells, results, "", None)
    for _ in range(2):
        fill(cells, results, "", None)
    assert (taken.count(0), taken.count(9)) == (1, 1)
    results.path.write_text("{}")
    fill(cells, results, "", None)
    assert (taken.count(0), taken.count(9)) == (2, 2)


@pytest.mark.parametrize("module", [paper, tasks, suite], ids=lambda module: module.__name__)
def test_another_results_file_leaves_the_docs_alone(module, tmp_path, monkeypatch):
    def pages():
        return {path: path.read_bytes() for path in tmp_path.rglob("*.md")}

    shutil.copytree(reporting.ROOT / "docs", tmp_path / "docs")
    shutil.copy(reporting.ROOT / "README.md", tmp_path)
    monkeypatch.setattr(reporting, "ROOT", tmp_path)
    # The suite never publishes under --only, so it gets a folder with no set in it instead.
    before, (arguments, only) = pages(), ([tmp_path], "") if module is suite else ([], "no such row")
    module.main(*arguments, only=only, results=tmp_path / "mine.json")
    assert pages() == before


def test_the_papers_tables_are_those_of_its_results_file(tmp_path, monkeypatch):
    (page := tmp_path / "benchmarks" / "paper.md").parent.mkdir()
    shutil.copy(reporting.ROOT / "benchmarks" / "paper.md", page)
    published = page.read_text("utf-8")
    page.write_text(re.sub(r"(?s)(<!-- mnist -->).*(<!-- /mnist -->)", r"\1\2", published), "utf-8")
    monkeypatch.setattr(reporting, "ROOT", tmp_path)
    paper.main(only="no such row")
    assert page.read_text("utf-8") == published


def test_every_figure_of_the_paper_has_a_cell():
    names = {cell.name for cells in (paper.mnist_cells, paper.caltech_cells) for cell in cells(Sources(None))}
    assert {f"mnist/{row}/{size}" for row in paper.MNIST_PAPER for size in paper.MNIST_SIZES} <= names
    assert {f"caltech101/{row}/{size}" for row in paper.CALTECH_PAPER for size in paper.CALTECH_SIZES} <= names


def stripes(seed):
    return replace(splits.keep_labels(examples(40, 0), 20, seed), test=examples(10, 0, seed=1))


@pytest.mark.parametrize(
    ("kernel", "form"), [("rbf", "exact"), ("rbf", "nystrom"), ("graph", "cholesky"), ("spm", "nystrom")]
)
def test_each_kind_of_svm_learns(tmp_path, kernel, form):
    assert paper_svm.svm_cell("", stripes, kernel, form, 1).measure(0, tmp_path)["accuracy"] > 0.75


def test_the_spatial_pyramid_svm_learns_from_files(tmp_path):
    rng = np.random.default_rng(0)
    files = [Example(f"{i}", tmp_path / f"{i}.jpg", "ab"[i % 2]) for i in range(40)]
    for i, example in enumerate(files):
        example.source.write_bytes(jpeg_stripes(i % 2, rng))
    cell = paper_svm.spm_cell("", lambda seed: splits.Split(files[:30], [], files[30:]), 1)
    assert cell.measure(0, tmp_path)["accuracy"] == 1


def test_a_network_cell_scores_the_test_images(tmp_path):
    assert network_cell("", stripes, **QUICK).measure(0, tmp_path)["accuracy"] > 0.9


@pytest.mark.parametrize("kernel", [similarities.linear, similarities.Gaussian(8.0)], ids=["linear", "rbf"])
def test_the_solvers_for_large_sets_agree_with_the_precomputed_one(monkeypatch, kernel):
    y = np.arange(200) % 3
    x = (4 * np.eye(3)[y] + np.random.default_rng(0).normal(size=(200, 3))).astype(np.float32)
    small = paper_svm.classify([kernel], x[:100], y[:100], x[100:])
    monkeypatch.setattr(paper_svm, "MOST_PRECOMPUTED", 10)
    assert (paper_svm.classify([kernel], x[:100], y[:100], x[100:]) == small).mean() >= 0.97


def test_a_belt_whose_parts_were_miscounted_is_shown_and_gives_no_shares(tmp_path):
    errors = {"escapes": [1, 100], "false_rejects": [5, 100]}
    miscounted = {"rows": 199, "stills": errors, "device": "CPU", "commit": "abc"}
    counted = miscounted | {"rows": 200, "belt": errors}
    cells = {f"speed/{name}": [counted | dict.fromkeys(station.SPEEDS, 1)] for name in ("ballscrew", "bottle")}
    cells |= {"clip/ballscrew": [counted, miscounted], "clip/bottle": [miscounted]}
    cells |= {"stills/ballscrew": [counted], "stills/bottle": [counted]}
    seeded = {name: {"seeds": dict(enumerate(draws))} for name, draws in cells.items()}
    reporting.write_json(tmp_path / "station.json", seeded)
    text = station.report(Results(tmp_path / "station.json"))
    assert "| 200, 199 | 1.0% of 200 | 1.0% of 100 | 5.0% of 200 | 5.0% of 100 |" in text
    assert "| 199 | 1.0% of 100 | Miscounted | 5.0% of 100 | Miscounted |" in text


def test_a_table_from_two_machines_says_which_of_them_gave_its_times(tmp_path):
    def origin(timed_on):
        devices = {"good": "Old", "speed": timed_on}
        cells = {name: {"seeds": {0: {"device": device, "commit": "abc"}}} for name, device in devices.items()}
        reporting.write_json(tmp_path / "results.json", cells)
        return Results(tmp_path / "results.json").origin(timed="speed")

    assert origin("Old") == "Measured on Old, at commit abc."
    assert origin("New") == "Measured on New and Old, at commit abc. The times are from New."
