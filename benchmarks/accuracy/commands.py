"""One run through the installed commands, as a user would make it: train, export, eval."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.accuracy.cells import Figures
from benchmarks.splits import Split, files
from kcnn.datasets import Example, csv_line
from kcnn.runtime import Session


def kcnn(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, "-m", "kcnn", *map(str, arguments)], text=True)


def listed(path: Path, examples: Sequence[Example]) -> Path:
    rows = [(file.absolute(), example.label or "") for file, example in zip(files(examples), examples, strict=True)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(map(csv_line, [("path", "label"), *rows])), "utf-8", "backslashreplace")
    return path


def _tested(model: Path) -> Figures:
    # The rivals are scored on every test image, so look-alikes of training images stay in.
    figures = json.loads(kcnn("eval", model, model.with_name("test.csv"), "--json", "--include-seen"))
    return {
        **{key: figures[key] for key in ("accuracy", "mean_class_accuracy", "expected_calibration_error")},
        "worst_class": min(row["accuracy"] for row in figures["classes"].values() if row["count"]),
    }


def through_commands(split: Split, flags: Sequence[str], folder: Path) -> Figures:
    """Leaves `model.onnx` in `folder`. An interrupted run goes on where it stopped."""
    run, model, started = folder / "run", folder / "model.onnx", time.monotonic()
    again = ["--resume"] if (run / "run.json").exists() else []
    model.unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    kcnn("train", listed(folder / "train.csv", split.training()), "--out", run, *flags, *again)
    kcnn("export", run, "--out", model)
    seconds = round(time.monotonic() - started)
    listed(folder / "test.csv", split.test)
    recorded = json.loads((run / "run.json").read_bytes())
    metrics, network = recorded["metrics"], recorded["architecture"]
    return {
        **_tested(model),
        "estimate": metrics.get("estimate"),
        "network": f"{network['name']} at {network['width']} x {network['height']}",
        "teacher": {key: metrics["prior"][key] for key in ("weights", "tuned_weight", "accuracy")},
        "race": metrics.get("race"),
        "warnings": len(metrics["warnings"]),
        "seconds": seconds,
    }


def in_int8(folder: Path) -> Figures:
    """Export the run that `through_commands` left in `folder` as `int8.onnx`, and test it. A refusal raises."""
    (model := folder / "int8.onnx").unlink(missing_ok=True)
    kcnn("export", folder / "run", "--out", model, "--precision", "int8")
    return _tested(model) | {"gate": Session(model, "cpu", 1).metadata.export["check"]}
