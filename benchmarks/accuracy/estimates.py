"""How often a run's interval holds its model's test accuracy: python -m benchmarks.accuracy.estimates SETS."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import cyclopts
import numpy as np
from PIL import Image

from benchmarks.accuracy.cells import Cell, Figures, Results, fill
from benchmarks.accuracy.commands import fill_in, kcnn, listed, through_commands, trained_and_tested
from benchmarks.accuracy.suite import LABELS, draw
from benchmarks.reporting import RESULTS, origin, table, update_page
from benchmarks.splits import files
from kcnn.datasets import Example

KEY = "mean_class_accuracy"
COPIES, SHIFT = 4, 0.06
"""Each labelled image gets this many copies, which are shifted by up to this share of its shorter side."""
ROUNDS = (9, LABELS - 9)
"""Each round of `suggest` asks for this many labels a class."""


def _suggested(data: Path, seed: int, folder: Path) -> Figures:
    split = draw(data, seed)
    pile = listed(folder / "pile.csv", [replace(example, label=None) for example in split.training()])
    classes, earlier = len({example.label for example in split.labelled}), list[object]()
    for number, count in enumerate(ROUNDS):
        if not (sheet := folder / f"round-{number}.csv").exists():
            kcnn("suggest", pile, *earlier, "--count", count * classes, "--out", sheet)
        earlier += ["--more-labels", fill_in(sheet)]
    return trained_and_tested([*earlier[1:], "--unlabeled", pile], split.test, folder)


def _with_copies(data: Path, seed: int, folder: Path) -> Figures:
    split, random, copies = draw(data, seed), np.random.default_rng(seed), list[Example]()
    (folder / "copies").mkdir(parents=True, exist_ok=True)
    for path, example in zip(files(split.labelled), split.labelled, strict=True):
        with Image.open(path) as file:
            image = np.asarray(file.convert("RGB"))
        (height, width, _), most = image.shape, round(SHIFT * min(image.shape[:2]))
        padded = np.pad(image, [(most, most), (most, most), (0, 0)], "reflect")
        for y, x in random.integers(0, 2 * most + 1, (COPIES, 2)):
            copy = folder / "copies" / f"{len(copies)}.jpg"
            Image.fromarray(padded[y : y + height, x : x + width]).save(copy, quality=90)
            copies.append(Example(copy.name, copy, example.label))
    return through_commands(replace(split, labelled=split.labelled + copies), (), folder)


def row(title: str, runs: Sequence[Figures]) -> list[str]:
    low, high = np.array([run["estimate"]["interval"] for run in runs]).T
    test, estimate = np.array([run[KEY] for run in runs]), fmean(run["estimate"][KEY] for run in runs)
    shares = (f"{100 * share:.1f}" for share in (estimate, test.mean(), (high - low).mean()))
    return [title, f"{((low <= test) & (test <= high)).sum()} of {len(runs)}", f"{(test < low).sum()}", *shares]


def report(results: Results, suite: Results, sets: Sequence[str]) -> str:
    def runs_of(store: Results, case: str) -> list[Figures]:
        return [run for name in sets for run in store.draws(f"{name}/{case}")]

    cases = {
        "Random labels": runs_of(suite, "default"),
        f"With {COPIES} shifted copies of each": runs_of(results, "copies"),
        "Labels from `suggest`": runs_of(results, "suggested"),
        "Random labels, `--no-pretrained`": runs_of(suite, "no-pretrained"),
    }
    header = ["Runs", "Interval holds", "Test is below it", "Estimate, %", "Test, %", "Width, points"]
    where = origin(run for runs in cases.values() for run in runs)
    return f"{table(header, (row(title, runs) for title, runs in cases.items()))}\n\n{where}"


def main(sets: Path, /, *, only: str = "", results: Path | None = None) -> None:
    """Measure the runs that the results file lacks, and write the table into the docs.

    The runs on random labels are those of benchmarks.accuracy.suite.

    Args:
        sets: A folder of data sets, each with train/CLASS/ and test/CLASS/.
        only: A regular expression for the runs to measure, whose names are like flowers/copies. The docs are written
            only without this flag.
        results: Another results file, to measure everything anew. The docs are then left alone.
    """
    folders = sorted(path.parent for path in sets.glob("*/train"))
    store, cases = Results(results or RESULTS / "estimates.json"), {"suggested": _suggested, "copies": _with_copies}
    cells = [Cell(f"{data.name}/{case}", partial(cases[case], data)) for case in cases for data in folders]
    fill(cells, store, only, None)
    if results is None and not only:
        text = report(store, Results(RESULTS / "suite.json"), [folder.name for folder in folders])
        update_page("docs/results.md", "estimates", text)


if __name__ == "__main__":
    cyclopts.run(main)
