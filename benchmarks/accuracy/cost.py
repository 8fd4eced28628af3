"""What a first run and a second round of labels cost: python -m benchmarks.accuracy.cost SETS. This needs Linux."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import cyclopts
from PIL import Image

from benchmarks.accuracy.cells import Cell, Figures, Results, fill
from benchmarks.accuracy.commands import fill_in, listed, tested
from benchmarks.accuracy.suite import draw
from benchmarks.reporting import RESULTS, table, update_page
from benchmarks.splits import files
from kcnn.datasets import Example

SETS = {"ballscrew": None, "trashnet": None, "flowers": (1920, 1080)}
"""A set that has a size here is enlarged to it first, to stand for a camera's photos."""
MORE_LABELS = 5
"""The second round adds this many labels a class."""
STEPS = {"train": "First `train`", "export": "`export`", "suggest": "`suggest`", "again": "Second `train`"}


def _cost(cache: Path, *arguments: object) -> Figures:
    """Run a command on one thread, and return its processor time and its peak memory."""
    environment = os.environ | {"KCNN_CACHE": str(cache), "OMP_NUM_THREADS": "1"}
    process = subprocess.Popen([sys.executable, "-m", "kcnn", *map(str, arguments)], env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return {"seconds": round(usage.ru_utime + usage.ru_stime), "gb": round(usage.ru_maxrss / 1e6, 2)}


def _enlarged(examples: list[Example], size: tuple[int, int], folder: Path) -> list[Example]:
    paths = [folder.joinpath(*path.parts[-3:]) for path in files(examples)]
    for original, path in zip(files(examples), paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        with Image.open(original) as image:
            image.resize(size, Image.Resampling.BICUBIC).save(path, quality=90)
    return [replace(example, source=path) for example, path in zip(examples, paths, strict=True)]


def _measure(data: Path, seed: int, folder: Path) -> Figures:
    """Go through both rounds, from an empty cache. An interrupted measurement starts again."""
    shutil.rmtree(folder, ignore_errors=True)
    split, cost = draw(data, seed), partial(_cost, folder / "cache")
    training, test = split.training(), split.test
    if size := SETS[data.name]:
        training, test = (_enlarged(examples, size, folder / "images") for examples in (training, test))
    sheet, more, first, second = listed(folder / "train.csv", training), folder / "more.csv", folder / "1", folder / "2"
    count = MORE_LABELS * len({example.label for example in split.labelled})
    costs = {
        "train": cost("train", sheet, "--out", first),
        "export": cost("export", first, "--out", first.with_suffix(".onnx")),
        "suggest": cost("suggest", first, "--count", count, "--out", more),
        "again": cost("train", sheet, "--more-labels", fill_in(more), "--init", first, "--out", second),
    }
    cost("export", second, "--out", second.with_suffix(".onnx"))
    listed(folder / "test.csv", test)
    accuracies = [tested(run.with_suffix(".onnx"))["mean_class_accuracy"] for run in (first, second)]
    return {"images": len(training), "costs": costs, "accuracies": accuracies}


def report(results: Results) -> str:
    def row(name: str) -> list[object]:
        (run,), size = results.draws(name), SETS[name]
        minutes = (f"{run['costs'][step]['seconds'] / 60:.1f}" for step in STEPS)
        memory = f"{max(cost['gb'] for cost in run['costs'].values()):.1f}"
        title = f"`{name}`" + (" at {} × {}".format(*size) if size else "")
        return [title, f"{run['images']:,}", *minutes, memory, " to ".join(f"{100 * a:.1f}" for a in run["accuracies"])]

    header = ["Core-minutes", "Images", *STEPS.values(), "Most memory, GB", "Accuracy, %"]
    return f"{table(header, map(row, SETS))}\n\n{results.origin()}"


def main(sets: Path, /, *, only: str = "", results: Path | None = None) -> None:
    """Measure the sets that the results file lacks, and write the table into the docs.

    Args:
        sets: A folder of data sets, each with train/CLASS/ and test/CLASS/.
        only: A regular expression for the sets to measure. The docs are written only without this flag.
        results: Another results file, to measure everything anew. The docs are then left alone.
    """
    store = Results(results or RESULTS / "cost.json")
    fill([Cell(name, partial(_measure, sets / name)) for name in SETS], store, only, None)
    if results is None and not only:
        update_page("docs/results.md", "cost", report(store))


if __name__ == "__main__":
    cyclopts.run(main)
