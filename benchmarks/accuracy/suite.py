"""The headline: ten sets at 15 labels a class, beside the rivals. python -m benchmarks.accuracy.suite SETS."""

import io
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import cyclopts
import numpy as np
from PIL import Image
from sklearn.metrics import recall_score
from threadpoolctl import threadpool_limits

from benchmarks import splits
from benchmarks.accuracy import rival, suite_report
from benchmarks.accuracy.cells import Cell, Figures, Results, accuracies, fill
from benchmarks.accuracy.commands import in_int8, through_commands
from benchmarks.latency import svm_training
from benchmarks.reporting import RESULTS
from benchmarks.splits import Split, files, labelled_bytes
from kcnn import Classifier
from kcnn.datasets import read_dataset
from kcnn.timing import Stages, clock_for, interleave

LABELS = 15
DRAWS = 2
TIMED = 20
FLAGS = {
    "default": (),
    "fast": ("--arch", "compact"),
    "no-pretrained": ("--no-pretrained",),
    "fifth": ("--max-ms",),  # It is followed by a fifth of DINOv2's time, as measured here.
}
TWICE = ("default", "fifth")
"""These columns have every draw. The others have the first."""


def draw(folder: Path, seed: int) -> Split:
    split = splits.keep_labels(read_dataset(folder / "train"), LABELS, seed)
    return replace(split, test=read_dataset(folder / "test"))


def _scored(split: Split, answers: Any) -> Figures:
    recalls = recall_score([example.label for example in split.test], answers, average=None)
    return {**accuracies(split, answers), "worst_class": float(recalls.min())}


def _frozen(name: str, folder: Path, seed: int, _: Path) -> Figures:
    split = draw(folder, seed)
    network, head = rival.best_of(name, split.labelled)
    return {**_scored(split, head.predict(network.features(split.test))), "side": network.side}


def _svm(folder: Path, seed: int, _: Path) -> Figures:
    svm = svm_training.cached("tuned", labelled_bytes((split := draw(folder, seed)).labelled))
    return _scored(split, [svm.predict(data) for data, _ in labelled_bytes(split.test)])


def place(runs: Path, name: str, column: str, seed: int) -> Path:
    return runs / ("" if column == "default" else column) / f"{name}-draw{seed}"


def _ours(column: str, folder: Path, runs: Path, results: Results, seed: int, _: Path) -> Figures:
    default = results.read().get(f"{folder.name}/default", {}).get("seeds", {}).get(str(seed))
    out = place(runs, folder.name, column, seed)
    if column == "fast" and default and default["network"].startswith("compact at"):  # It would be the same run.
        shutil.copytree(place(runs, folder.name, "default", seed), out, dirs_exist_ok=True)
        return dict(default)
    if (out / "test.csv").exists():  # That run was measured, and its row deleted.
        shutil.rmtree(out)
    limit = [f"{_dinov2_ms() / 5:.3g}"] if column == "fifth" else []
    return through_commands(draw(folder, seed), (*FLAGS[column], *limit), out)


def _dinov2_ms() -> float:
    (teacher,) = rival.RIVALS["dinov2"]
    images = np.random.default_rng(0).integers(0, 256, (TIMED, teacher.side, teacher.side, 3), np.uint8)
    return interleave({"": {"model": teacher.run}}, list(images), clock_for("cpu"))[""]["total"]["median_ms"]


def _int8(name: str, runs: Path, seed: int, _: Path) -> Figures:
    return in_int8(place(runs, name, "default", seed))


def accuracy_cells(sets: list[Path], runs: Path, results: Results) -> Iterator[Cell]:
    for folder in sets:
        for column, flags in FLAGS.items():
            if column == "fifth" and folder.name not in suite_report.PHOTOS:
                continue
            measure, repeats = partial(_ours, column, folder, runs, results), DRAWS if column in TWICE else 1
            yield Cell(f"{folder.name}/{column}", measure, repeats, column == "default", {"flags": flags})
        yield Cell(f"{folder.name}/int8", partial(_int8, folder.name, runs), DRAWS)
        for name in rival.RIVALS:
            yield Cell(f"{folder.name}/{name}", partial(_frozen, name, folder), DRAWS)
        yield Cell(f"{folder.name}/svm", partial(_svm, folder))


def _inputs(split: Split) -> dict[str, list[Any]]:
    """Some test files as they are, and enlarged to 1080p with a sensor's noise, as JPEGs and as BGR frames."""
    paths = files(split.test)
    paths, random = [paths[i] for i in np.linspace(0, len(paths) - 1, TIMED, dtype=int)], np.random.default_rng(0)
    jpegs, frames = [], []
    for path in paths[::2]:
        large = np.asarray(Image.open(path).convert("RGB").resize((1920, 1080), Image.Resampling.BICUBIC))
        noisy = (large + random.integers(-4, 5, large.shape, np.int16)).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(file := io.BytesIO(), "JPEG", quality=90)
        jpegs.append(file.getvalue())
        frames.append(noisy[..., ::-1].copy())
    return {"file": [path.read_bytes() for path in paths], "jpeg": jpegs, "frame": frames}


def _models(name: str, runs: Path, seed: int) -> dict[str, Classifier]:
    """The exports of that set and draw that have been made, by column."""
    paths = {column: place(runs, name, column, seed) / "model.onnx" for column in FLAGS}
    paths["int8"] = paths["default"].with_name("int8.onnx")
    return {column: Classifier(path, "cpu", 1) for column, path in paths.items() if path.exists()}


def speed(folder: Path, runs: Path, results: Results, seed: int, _: Path) -> Figures:
    """One set's models of one draw and the rivals, taking turns on the same inputs."""
    split, cells, frozen, figures = draw(folder, seed), results.read(), {}, {}
    for name, sizes in rival.RIVALS.items():
        (network,) = (each for each in sizes if each.side == cells[f"{folder.name}/{name}"]["seeds"][str(seed)]["side"])
        frozen[name] = network, network.fit_head(split.labelled)
    models, svm = _models(folder.name, runs, seed), svm_training.cached("tuned", labelled_bytes(split.labelled))
    cv2.setNumThreads(1)
    for kind, inputs in _inputs(split).items():
        bgr = kind == "frame"
        contenders: dict[str, Stages] = {
            **{column: {"predict": partial(model.predict, top=1, bgr=bgr)} for column, model in models.items()},
            **{name: network.stages(head, bgr) for name, (network, head) in frozen.items()},
            "svm": {
                **({"grey": partial(cv2.cvtColor, code=cv2.COLOR_BGR2GRAY)} if bgr else {}),
                "predict": svm.predict,
            },
        }
        with threadpool_limits(1):
            figures[kind] = {name: each["total"]["median_ms"] for name, each in interleave(contenders, inputs).items()}
    return {"median_ms": figures}


def main(
    sets: Path, /, *, runs: Path | None = None, only: str = "", repeats: int | None = None, results: Path | None = None
) -> None:
    """Measure the rows that the results file lacks, time the models, and write the tables into the docs.

    Args:
        sets: A folder of data sets, each with train/CLASS/ and test/CLASS/.
        runs: Where to keep the runs and models, which other benchmarks read. By default, in the cache.
        only: A regular expression for the rows to measure, whose names are like flowers/default. The speed rows
            come last, and need a quiet machine. The docs are written only without this flag.
        repeats: Draws for every row.
        results: Another results file, to measure everything anew. The docs are then left alone.
    """
    folders = sorted(path.parent for path in sets.glob("*/train"))
    store = Results(results or RESULTS / "suite.json")
    runs = runs or store.folder("runs", 0)
    fill(list(accuracy_cells(folders, runs, store)), store, only, repeats)
    timings = [Cell(f"{folder.name}/speed", partial(speed, folder, runs, store), DRAWS) for folder in folders]
    fill(timings, store, only, None)
    if results is None and not only:
        suite_report.publish(store, [folder.name for folder in folders])


if __name__ == "__main__":
    cyclopts.run(main)
