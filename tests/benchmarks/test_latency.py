import copy
import json
import re
import shutil

import numpy as np
import pytest

from benchmarks import reporting, splits
from benchmarks.accuracy.cells import accuracies, margins_on_test
from benchmarks.latency import comparison, networks, report, svm_training
from kcnn.trainer import Run
from kcnn.trainer.loop.steppers import MiniBatch
from kcnn.trainer.networks.architecture import Architecture, Layer
from tests.benchmarks.test_svm import stripes
from tests.export.runs import make_run
from tests.trainer.shapes import QUICK

OURS = ["small, optimised", "small, int8", "given, optimised", "given, int8"]


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    """Runs the benchmark on three classes of stripes, with one small network, and a copy of the docs to write in."""
    folder, rng = tmp_path_factory.mktemp("latency"), np.random.default_rng(0)
    for angle in range(3):
        (pictures := folder / "data" / "caltech101" / f"class {angle}").mkdir(parents=True)
        for number in range(10):
            (pictures / f"{number}.jpg").write_bytes(stripes(angle, rng))
    make_run(folder / "run", Architecture("tiny", 16, 16, 3, (Layer(8, 3, pool=2),)), classes=3, samples=32)
    (folder / "docs" / "pictures").mkdir(parents=True)
    for page in ("README.md", "docs/results.md"):
        shutil.copy(reporting.ROOT / page, folder / page)

    def run(**options):
        comparison.main(data=folder / "data", run=[f"given={folder / 'run'}"], per_class=7, images=4, **options)
        return folder

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KCNN_CACHE", str(folder / "cache"))
        patch.setattr(networks, "NETWORKS", {"small": QUICK | {"arch": "compact-small", "size": "16", "steps": 40}})
        patch.setattr(networks, "gpu_count", lambda: 0)
        patch.setattr(reporting, "ROOT", folder)
        patch.setattr(comparison, "RESULTS", folder)
        yield run


@pytest.fixture(scope="module")
def recorded(benchmark):
    """The first try is stopped while it trains, and the second goes on."""

    def stop(*arguments):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="same command goes on"):
        patch.setattr(MiniBatch, "step", stop)
        benchmark()
    return benchmark(record=True)


@pytest.fixture
def result(recorded):
    return json.loads((recorded / "latency.json").read_bytes())


def test_it_needs_only_the_data_and_every_row_has_its_own_accuracy_and_times(result, recorded):
    rows = result["rows"]
    assert list(rows) == [report.TUNED, report.STOCK, *OURS]
    assert rows[report.TUNED]["accuracy"] == 1 and rows["small, optimised"]["accuracy"] > 0.6
    run, split = Run.open(recorded / "run"), splits.caltech101(recorded / "data" / "caltech101", 7)
    expected = accuracies(split, (run.labels[k] for k in margins_on_test(run, split).argmax(1)))
    assert rows["given, optimised"]["accuracy"] == pytest.approx(expected["mean_class_accuracy"], abs=1e-4)
    assert all(row["bytes_ms"] > 0 and row["pixels_ms"] > 0 for row in rows.values())
    assert (result["labels"], result["test_images"], result["median_size"]) == (21, 9, "56 × 48")
    assert list(result["tuned_svm_ms_by_labels"]) == ["4", "10", "21", "42", "84", "168"]
    assert report.summary(result) in (recorded / "docs" / "results.md").read_text("utf-8")
    assert (recorded / "docs" / "pictures" / "growth.png").exists()


def test_a_second_run_trains_exports_and_scores_nothing_and_records_only_if_asked(
    benchmark, recorded, monkeypatch, capsys
):
    def again(*arguments, **options):
        pytest.fail("It was done again.")

    for module, name in ((networks, "train"), (svm_training, "train"), (comparison, "balanced_accuracy_score")):
        monkeypatch.setattr(module, name, again)
    monkeypatch.setattr("kcnn.export.export", again)
    before = (recorded / "latency.json").read_bytes()
    benchmark()
    printed = capsys.readouterr().out
    assert all(f"| {name} |" in printed for name in (*OURS, "Decoding alone, whole"))
    assert (recorded / "latency.json").read_bytes() == before


def test_with_a_gpu_there_are_rows_for_it(recorded, monkeypatch):
    monkeypatch.setattr(networks, "gpu_count", lambda: 1)
    monkeypatch.setattr("kcnn.export.export", lambda run, file, **flags: file.write_text(json.dumps(flags)))
    (folder := recorded / "gpu").mkdir()
    exports = networks.exports(Run.open(recorded / "run"), folder)
    flags = [json.loads(export.file.read_text()) for export in exports if export.device == "cuda"]
    assert flags == [{"target": "cuda"}, {"target": "cuda", "precision": "fp16"}]


def test_the_claim_is_for_the_fastest_network_on_the_cpu_that_is_as_accurate_as_both_svms(result):
    result, rows = (changed := copy.deepcopy(result)), changed["rows"]
    figures = [(10, 0.6), (50, 0.62), (4, 0.7), (2, 0.61), (1, 0.9), (5, 0.8)]
    for row, (ms, accuracy) in zip(rows.values(), figures, strict=True):
        row |= {"bytes_ms": ms, "pixels_ms": ms - 2, "accuracy": accuracy}
    rows["given, optimised"]["device"] = "cuda"
    assert re.findall(r"\d+\.\d%?", report.claim(result)) == ["2.5", "4.0", "70.0%", "60.0%"]
    assert report.claim(result).endswith("and no outside data.")
    rows[report.STOCK]["accuracy"] = 0.81
    assert report.claim(result).startswith("No network")


def test_the_default_and_the_row_with_no_outside_data_stand_beside_the_claim():
    def row(ms, accuracy, outside_data):
        return {"bytes_ms": ms, "accuracy": accuracy, "device": "cpu", "outside_data": outside_data}

    svms = {name: {"bytes_ms": 10, "accuracy": 0.6} for name in (report.TUNED, report.STOCK)}
    ours = {"tiny": row(1, 0.7, "weights"), "own": row(2, 0.61, report.NO_OUTSIDE_DATA)}
    rows = svms | ours | {"default, optimised": row(4, 0.9, "weights")}
    assert re.findall(r"\d+\.\d%?", report.alternatives({"rows": rows})) == ["61.0%", "5.0", "90.0%", "2.5"]
    rows["own, int8"] = row(1.5, 0.61, report.NO_OUTSIDE_DATA)
    assert report.alternatives({"rows": rows}).startswith("With no outside data, kcnn in int8 gets 61.0%, and is 6.7")


def test_with_no_flags_it_prints_the_recorded_table_and_how_to_remake_it(result, capsys):
    comparison.main()
    printed = capsys.readouterr().out
    assert report.summary(result) in printed and "--data FOLDER" in printed


def test_data_with_nothing_to_test_is_refused(recorded):
    with pytest.raises(SystemExit, match="none is left to test"):
        comparison.main(data=recorded / "data")


def test_one_class_and_a_wrong_pattern_are_refused(benchmark, recorded):
    with pytest.raises(SystemExit, match="two or more class folders"):
        comparison.main(data=recorded / "data" / "caltech101" / "class 0", per_class=7)
    with pytest.raises(SystemExit, match="regular expression"):
        benchmark(only="(")
