"""Learning from good parts, beside two rivals: python -m benchmarks.accuracy.inspection DATA."""

import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import cyclopts
import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy.anomaly_rivals import nearest_patch, patchcore
from benchmarks.accuracy.cells import Cell, Figures, Results, fill
from benchmarks.accuracy.commands import kcnn, listed
from benchmarks.accuracy.rival import RIVALS
from benchmarks.reporting import RESULTS, table, update_page
from benchmarks.splits import Split, files
from kcnn import Classifier
from kcnn.datasets import Example, read_dataset
from kcnn.images import load_image
from kcnn.metadata import DEFECT_MAP
from kcnn.timing import clock_for, interleave, stages

GOOD = {"sets/aitex": "good", "sets/ballscrew": "good", "sets/magnetic_tile": "free", "objects/bottle": "good"}
PARTS, DEFECTS, MOST_IN_PILE, BAD_SHARE, DRAWS = 60, 5, 180, 0.1, 3
TIMED = 60


def draw(data: Path, name: str, seed: int, more: bool = False) -> Split:
    """Good parts, and with `more` some labelled defects and a pile. `bottle` has defects only among its test images,
    so its even-numbered ones are for training, and only the odd ones are ever tested."""
    pool, test = (read_dataset(data / name / part) for part in ("train", "test"))
    if all(each.label == GOOD[name] for each in pool):
        spare = [each for each in test if each.label != GOOD[name] and int(Path(each.name).stem) % 2 == 0]
        pool, test = pool + spare, [each for each in test if each not in spare]
    shuffled = [pool[row] for row in np.random.default_rng(seed).permutation(len(pool))]
    good, bad = ([each for each in shuffled if (each.label == GOOD[name]) == side] for side in (True, False))
    if not more:
        return Split(good[:PARTS], [], test)
    pile = good[PARTS:][:MOST_IN_PILE]
    pile += bad[DEFECTS:][: round(len(pile) * BAD_SHARE / (1 - BAD_SHARE))]
    return Split(good[:PARTS] + bad[:DEFECTS], pile, test)


def _rival(score: Callable[..., list[float]], data: Path, name: str, seed: int, _: Path) -> Figures:
    split = draw(data, name, seed)
    bad = [each.label != GOOD[name] for each in split.test]
    return {"roc_auc": roc_auc_score(bad, score(files(split.labelled), files(split.test)))}


def _ours(more: bool, flags: Sequence[str], data: Path, name: str, seed: int, folder: Path) -> Figures:
    """Train and export as a user would. An interrupted run goes on, and then has no time to report."""
    split, run = draw(data, name, seed, more), folder / "run"
    resumed, before = (run / "run.json").exists(), sum(os.times()[2:4])
    given = listed(folder / "train.csv", split.training())
    kcnn("train", given, "--good", GOOD[name], "--out", run, *flags, *["--resume"] * resumed)
    figures: Figures = {"training_seconds": None if resumed else round(sum(os.times()[2:4]) - before)}
    for precision in ("fp32", "int8"):
        kcnn("export", run, "--out", model := folder / f"{precision}.onnx", "--precision", precision, "--overwrite")
        figures[precision] = _tested(Classifier(model, "cpu", 1), split.test, GOOD[name], data / name / "masks")
    figures["suspects"] = json.loads((run / "run.json").read_bytes())["metrics"]["inspection"]["suspects"]
    return figures | {"roc_auc": figures["fp32"]["roc_auc"], "speed": _speed(folder / "int8.onnx", split.test)}


def _tested(classifier: Classifier, test: Sequence[Example], good: str, masks: Path) -> Figures:
    paths, bad = files(test), np.array([each.label != good for each in test])
    answers = classifier.predict(paths)
    rejected = np.array([answer["reject"] for answer in answers])
    # Scores near 1 tie in float32, so the ranking is by the map's highest log-odds.
    maps = (classifier.session.outputs(load_image(path, classifier.recipe)[None])[DEFECT_MAP] for path in paths)
    figures: Figures = {
        "roc_auc": roc_auc_score(bad, [each.max() for each in maps]),
        "false_rejects": [int(rejected[~bad].sum()), int((~bad).sum())],
        "caught": [int(rejected[bad].sum()), int(bad.sum())],
        "unfamiliar": [sum(answers[row]["unfamiliar"] for row in np.flatnonzero(side)) for side in (~bad, bad)],
    }
    if masks.exists():
        boxes = [(paths[row], answers[row].get("where")) for row in np.flatnonzero(bad & rejected)]
        figures["overlaps"] = [sum(_overlaps(masks, path, box) for path, box in boxes), len(boxes)]
    return figures


def _overlaps(masks: Path, path: Path, box: list[int] | None) -> bool:
    with Image.open(next((masks / path.parent.name).glob(f"{path.stem}*"))) as mask:
        return box is not None and bool((np.asarray(mask.convert("L"))[box[1] : box[3], box[0] : box[2]] > 127).any())


def _speed(model: Path, test: Sequence[Example]) -> dict[str, float]:
    """Milliseconds from a file's bytes. DINOv2's time leaves out its search for the nearest patches."""
    (rival,), inputs = RIVALS["dinov2"], [path.read_bytes() for path in files(test)[:TIMED]]
    dino = {"decode": lambda data: load_image(data, rival.recipe), "model": rival.run}
    times = interleave({"int8": stages(Classifier(model, "cpu", 1).session), "dinov2": dino}, inputs, clock_for("cpu"))
    return {name: timing["total"]["median_ms"] for name, timing in times.items()}


METHODS: dict[str, tuple[str, Callable[[Path, str, int, Path], Figures]]] = {
    "patchcore": ("anomalib's PatchCore", partial(_rival, patchcore)),
    "dinov2": ("DINOv2's nearest patch", partial(_rival, nearest_patch)),
    "good": ("**kcnn**", partial(_ours, False, ())),
    "more": ("**kcnn, with 5 defects and a pile**", partial(_ours, True, ())),
    "plain": ("kcnn, `--no-pretrained`", partial(_ours, False, ("--no-pretrained",))),
}


def report(results: Results) -> str:
    names = [Path(name).name for name in GOOD]

    def area_row(method: str) -> list[str]:
        areas = [results.values(f"{method}/{name}", "roc_auc") for name in names]
        cells = [f"{fmean(each):.3f} ({min(each):.2f}, {len(each)})" if each else "not run" for each in areas]
        return [METHODS[method][0], *cells, f"{fmean(map(fmean, areas)):.3f}" if all(areas) else "–"]

    def share(method: str, name: str, precision: str, key: str) -> str:
        counts = [each[key] for each in results.values(f"{method}/{name}", precision) if key in each]
        part, whole = np.sum(counts, 0) if counts else (0, 0)
        return f"{part / whole:.1%} of {whole}" if whole else "–"

    def cost(method: str, name: str) -> list[str]:
        speeds, seconds = (results.values(f"{method}/{name}", key) for key in ("speed", "training_seconds"))
        if not speeds:
            return ["–"] * 3
        ms, ratio = fmean(each["int8"] for each in speeds), fmean(each["dinov2"] / each["int8"] for each in speeds)
        return [f"{ms:.2f}", f"{ratio:.0f}", f"{fmean(filter(None, seconds)) / 60:.1f}" if any(seconds) else "–"]

    shares = [(precision, key) for key in ("false_rejects", "caught") for precision in ("fp32", "int8")]
    shares.append(("fp32", "overlaps"))
    rows = [
        [title, f"`{name}`", *(share(method, name, *each) for each in shares), *cost(method, name)]
        for method, title in (("good", "Good parts"), ("more", "Defects and a pile too"))
        for name in names
    ]
    header = ["Trained on", "Set", "Good parts rejected", "In int8", "Defects caught", "In int8", "`where` on the mask"]
    return "\n\n".join([
        table(["ROC area (worst draw, draws)", *(f"`{name}`" for name in names), "Mean"], map(area_row, METHODS)),
        table([*header, "int8, ms", "Times as fast as DINOv2", "Training, core-minutes"], rows),
        results.origin(),
    ])  # fmt: skip


def main(data: Path, /, *, only: str = "", draws: int | None = None, results: Path | None = None) -> None:
    """Measure the cells that the results file lacks, and write the tables into the docs.

    Args:
        data: The folder that holds sets/ and objects/.
        only: A regular expression for the cells to measure, whose names are like good/aitex. PatchCore needs anomalib.
        draws: How many draws to measure of each.
        results: Another results file, to measure everything anew. The docs are then left alone.
    """
    store = Results(results or RESULTS / "inspection.json")
    cells = [
        Cell(f"{method}/{Path(name).name}", partial(measure, data, name), DRAWS)
        for method, (_, measure) in METHODS.items()
        for name in GOOD
    ]
    fill(cells, store, only, draws)
    if results is None:
        update_page("docs/results.md", "inspection", report(store))


if __name__ == "__main__":
    cyclopts.run(main)
