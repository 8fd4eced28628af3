"""Learning from good parts, beside two rivals: python -m benchmarks.accuracy.inspection DATA."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product, starmap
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
from kcnn.export import export
from kcnn.export.parity import ParityError
from kcnn.export.precision import Precision
from kcnn.images import load_image
from kcnn.metadata import DEFECT_MAP
from kcnn.timing import clock_for, interleave, stages
from kcnn.trainer import Run
from kcnn.trainer.review import audit

GOOD = {"sets/aitex": "good", "sets/ballscrew": "good", "sets/magnetic_tile": "free", "objects/bottle": "good"}
PARTS, DEFECTS, MOST_IN_PILE, BAD_SHARE, DRAWS = 60, 5, 180, 0.1, 3
FEWER_DRAWS = {"dirty": 2, "plain": 1}
MISLABELLED, TIMED = 3, 60
PRECISIONS: tuple[Precision, ...] = "fp32", "int8"
TRAINED_ON = {"good": "Good parts", "more": "Defects and a pile too", "dirty": f"{MISLABELLED} bad among the good"}


def draw(data: Path, name: str, seed: int, given: str = "good") -> Split:
    """Return good parts. `more` adds labelled defects and a pile, and `dirty` swaps a few parts for bad ones.

    `bottle` has defects only among its test images, so its even-numbered ones are for training and are never tested.
    """
    pool, test = (read_dataset(data / name / part) for part in ("train", "test"))
    if all(each.label == GOOD[name] for each in pool):
        spare = [each for each in test if each.label != GOOD[name] and int(Path(each.name).stem) % 2 == 0]
        pool, test = pool + spare, [each for each in test if each not in spare]
    shuffled = [pool[row] for row in np.random.default_rng(seed).permutation(len(pool))]
    good, bad = ([each for each in shuffled if (each.label == GOOD[name]) == side] for side in (True, False))
    if given != "more":
        wrong = [replace(each, label=GOOD[name]) for each in bad[: MISLABELLED * (given == "dirty")]]
        return Split(good[: PARTS - len(wrong)] + wrong, [], test)
    pile = good[PARTS:][:MOST_IN_PILE]
    pile += bad[DEFECTS:][: round(len(pile) * BAD_SHARE / (1 - BAD_SHARE))]
    return Split(good[:PARTS] + bad[:DEFECTS], pile, test)


def _rival(score: Callable[..., list[float]], data: Path, name: str, seed: int, _: Path) -> Figures:
    split = draw(data, name, seed)
    bad = [each.label != GOOD[name] for each in split.test]
    return {"roc_auc": roc_auc_score(bad, score(files(split.labelled), files(split.test)))}


def _ours(given: str, flags: Sequence[str], data: Path, name: str, seed: int, folder: Path) -> Figures:
    """Train and export as a user would. An interrupted run goes on, and then has no time to report."""
    split, run = draw(data, name, seed, given), folder / "run"
    resumed, before = (run / "run.json").exists(), sum(os.times()[2:4])
    sheet = listed(folder / "train.csv", split.training())
    kcnn("train", sheet, "--good", GOOD[name], "--out", run, *flags, *["--resume"] * resumed)
    figures: Figures = {"training_seconds": None if resumed else round(sum(os.times()[2:4]) - before)}
    for precision in PRECISIONS:
        try:
            export(run, model := folder / f"{precision}.onnx", precision=precision, overwrite=True)
        except ParityError:
            if precision == "fp32":
                raise
            figures |= {precision: figures["fp32"], "refused": True}  # The user is told to keep fp32.
        else:
            figures[precision] = _tested(Classifier(model, "cpu", 1), split.test, GOOD[name], data / name / "masks")
    trained = Run.open(run)
    figures["stated"] = trained.metrics["inspection"]["false_rejects"]["interval"]
    is_bad = [Path(each.path).parent.name != GOOD[name] for each in audit.read(trained).suspects]
    figures["suspects"] = [sum(is_bad), len(is_bad)]
    return figures | {"roc_auc": figures["fp32"]["roc_auc"]}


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
    if len(classifier.labels) > 2:
        known = [row for row in np.flatnonzero(bad & rejected).tolist() if test[row].label in classifier.labels]
        figures["named"] = [sum(answers[row]["label"] == test[row].label for row in known), len(known)]
    if masks.exists():
        boxes = [(paths[row], answers[row].get("where")) for row in np.flatnonzero(bad & rejected)]
        figures["overlaps"] = [sum(_overlaps(masks, path, box) for path, box in boxes), len(boxes)]
    return figures


def _overlaps(masks: Path, path: Path, box: list[int] | None) -> bool:
    with Image.open(next((masks / path.parent.name).glob(f"{path.stem}*"))) as mask:
        return box is not None and bool((np.asarray(mask.convert("L"))[box[1] : box[3], box[0] : box[2]] > 127).any())


def _speed(store: Results, data: Path, name: str, seed: int, _: Path) -> Figures:
    """Time the `good` cell's model, in ms from a file's bytes. DINOv2's time leaves out its search for patches."""
    model, test = store.folder(f"good/{Path(name).name}", seed) / "int8.onnx", draw(data, name, seed).test
    (rival,), inputs = RIVALS["dinov2"], [path.read_bytes() for path in files(test)[:TIMED]]
    dino = {"decode": lambda data: load_image(data, rival.recipe), "model": rival.run}
    times = interleave({"int8": stages(Classifier(model, "cpu", 1).session), "dinov2": dino}, inputs, clock_for("cpu"))
    return {name: timing["total"]["median_ms"] for name, timing in times.items()}


METHODS: dict[str, tuple[str, Callable[[Path, str, int, Path], Figures]]] = {
    "patchcore": ("anomalib's PatchCore", partial(_rival, patchcore)),
    "dinov2": ("DINOv2's nearest patch", partial(_rival, nearest_patch)),
    "good": ("**kcnn**", partial(_ours, "good", ())),
    "more": ("**kcnn, with 5 defects and a pile**", partial(_ours, "more", ())),
    "dirty": (f"kcnn, with {MISLABELLED} bad parts among the good", partial(_ours, "dirty", ())),
    "plain": ("kcnn, `--no-pretrained`", partial(_ours, "good", ("--no-pretrained",))),
}


def report(results: Results) -> str:
    names = [Path(name).name for name in GOOD]

    def area_row(method: str) -> list[str]:
        areas = [results.values(f"{method}/{name}", "roc_auc") for name in names]
        cells = [f"{fmean(each):.3f} ({min(each):.2f}, {len(each)})" for each in areas]
        return [METHODS[method][0], *cells, f"{fmean(map(fmean, areas)):.3f}"]

    def share(method: str, name: str, precision: str, key: str) -> str:
        part, whole = np.sum([each[key] for each in results.values(f"{method}/{name}", precision)], 0)
        return f"{part / whole:.1%} of {whole}"

    def as_stated(method: str, name: str) -> str:
        """Count the draws whose share of false rejects lies in the range that training gave for it."""
        ranges, tested = (results.values(f"{method}/{name}", key) for key in ("stated", "fp32"))
        shares = [np.divide(*each["false_rejects"]) for each in tested]
        return f"{sum(low <= each <= high for each, (low, high) in zip(shares, ranges, strict=True))} of {len(shares)}"

    def decision_row(method: str, name: str) -> list[str]:
        false, caught = ([share(method, name, each, key) for each in PRECISIONS] for key in ("false_rejects", "caught"))
        suspects = np.reshape(results.values(f"{method}/{name}", "suspects"), (-1, 2)).sum(0, int)
        return [TRAINED_ON[method], f"`{name}`", *false, as_stated(method, name), *caught, "{} of {}".format(*suspects)]

    def cost_row(name: str) -> list[str]:
        ms, rival = (results.values(f"speed/{name}", key) for key in ("int8", "dinov2"))
        ratios = np.divide(rival, ms).tolist()
        seconds = (results.values(f"{method}/{name}", "training_seconds") for method in ("good", "more"))
        minutes = [f"{fmean(each for each in taken if each) / 60:.1f}" for taken in seconds]
        return [f"`{name}`", f"{fmean(ms):.2f}", f"{fmean(ratios):.0f}", *minutes]

    def where_known(method: str, key: str) -> str:
        """List the shares of the sets that have masks, or that have several kinds of defect."""
        known = [name for name in names if key in results.values(f"{method}/{name}", "fp32")[0]]
        return " and ".join(f"{share(method, name, 'fp32', key)} on `{name}`" for name in known)

    refused = ["refused" in each for cell in product(TRAINED_ON, names) for each in results.draws("/".join(cell))]
    decisions = ["Trained on", "Set", "Good parts rejected", "In int8", "Draws in the stated range", "Defects caught"]
    costs = ["Set", "int8, ms", "Times as fast as DINOv2"]
    return "\n\n".join([
        table(["ROC area (worst draw, draws)", *(f"`{name}`" for name in names), "Mean"], map(area_row, METHODS)),
        table([*decisions, "In int8", "Suspects that are bad"], starmap(decision_row, product(TRAINED_ON, names))),
        table([*costs, "Training, core-minutes", "With defects and a pile"], map(cost_row, names)),
        f"Of the defects that were caught, `where` touches the true mask for {where_known('good', 'overlaps')}. "
        f"With five labelled defects, the kind is named rightly for {where_known('more', 'named')}. "
        f"`export` refused int8 for {sum(refused)} of the second table's {len(refused)} runs. Those count in fp32.",
        results.origin(timed="^(speed|good|more)/"),
    ])  # fmt: skip


def main(data: Path, /, *, only: str = "", draws: int | None = None, results: Path | None = None) -> None:
    """Measure the cells that the results file lacks, and write the tables into the docs.

    Args:
        data: The folder that holds sets/ and objects/.
        only: A regular expression for the cells to measure, whose names are like good/aitex. PatchCore needs anomalib.
            The speed/ cells come last, and need a quiet machine. The docs are written only without this flag.
        draws: How many draws to measure of each.
        results: Another results file, to measure everything anew. The docs are then left alone.
    """
    store = Results(results or RESULTS / "inspection.json")
    cells = [
        Cell(f"{method}/{Path(name).name}", partial(measure, data, name), FEWER_DRAWS.get(method, DRAWS))
        for method, (_, measure) in METHODS.items()
        for name in GOOD
    ]
    fill(cells, store, only, draws)
    timed = [Cell(f"speed/{Path(name).name}", partial(_speed, store, data, name), DRAWS) for name in GOOD]
    fill(timed, store, only, draws)
    if results is None and not only:
        update_page("docs/results.md", "inspection", report(store))


if __name__ == "__main__":
    cyclopts.run(main)
