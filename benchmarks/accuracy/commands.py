"""One run through the installed commands, as a user would make it: train, export, eval."""

import csv
import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.accuracy.cells import Figures
from benchmarks.splits import Split, files
from kcnn.datasets import Example, csv_line
from kcnn.files import atomic


def kcnn(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, "-m", "kcnn", *map(str, arguments)], text=True)


def listed(path: Path, examples: Sequence[Example]) -> Path:
    rows = [(file.absolute(), example.label or "") for file, example in zip(files(examples), examples, strict=True)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(map(csv_line, [("path", "label"), *rows])), "utf-8", "backslashreplace")
    return path


def tested(model: Path) -> Figures:
    """Score a model on the `test.csv` beside it."""
    # The rivals are scored on every test image, so look-alikes of training images stay in.
    figures = json.loads(kcnn("eval", model, model.with_name("test.csv"), "--json", "--include-seen"))
    return {
        **{key: figures[key] for key in ("accuracy", "mean_class_accuracy", "expected_calibration_error")},
        "worst_class": min(row["accuracy"] for row in figures["classes"].values() if row["count"]),
    }


def through_commands(split: Split, flags: Sequence[str], folder: Path) -> Figures:
    """Train on the split, and leave `model.onnx` in `folder`."""
    return trained_and_tested([listed(folder / "train.csv", split.training()), *flags], split.test, folder)


def trained_and_tested(arguments: Sequence[object], test: Sequence[Example], folder: Path) -> Figures:
    """Run `kcnn train` with these arguments, and test its model. An interrupted run goes on where it stopped."""
    run, model = folder / "run", folder / "model.onnx"
    model.unlink(missing_ok=True)
    kcnn("train", *arguments, "--out", run, *["--resume"] * (run / "run.json").exists())
    kcnn("export", run, "--out", model)
    listed(folder / "test.csv", test)
    recorded = json.loads((run / "run.json").read_bytes())
    metrics, network = recorded["metrics"], recorded["architecture"]
    return {
        **tested(model),
        "estimate": {key: metrics["estimate"][key] for key in ("mean_class_accuracy", "interval", "count", "groups")},
        "network": f"{network['name']} at {network['width']} x {network['height']}",
    }


def fill_in(sheet: Path, label_of: Callable[[str], str] = lambda path: Path(path).parent.name) -> Path:
    """Label the images that `kcnn suggest` listed. By default, an image's folder names its class."""
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"label": label_of(row["path"])} for row in csv.DictReader(file)]
    with atomic(sheet) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return sheet


def in_int8(folder: Path) -> Figures:
    """Export the run that `through_commands` left in `folder` as `int8.onnx`, and test it. A refusal raises."""
    (model := folder / "int8.onnx").unlink(missing_ok=True)
    kcnn("export", folder / "run", "--out", model, "--precision", "int8")
    return tested(model)
