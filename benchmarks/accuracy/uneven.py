"""Many good labels and a few bad ones, on the defect sets: python -m benchmarks.accuracy.uneven SETS."""

from functools import partial
from pathlib import Path
from statistics import fmean

import cyclopts
import numpy as np

from benchmarks.accuracy.cells import Cell, Figures, Results, fill
from benchmarks.accuracy.commands import through_commands
from benchmarks.reporting import RESULTS, table, update_page
from benchmarks.splits import Split, keep_labels
from kcnn.datasets import read_dataset

COMMON = {"aitex": "good", "ballscrew": "good", "magnetic_tile": "free", "neu_steel": "scratches"}
"""The class that gets many labels. `neu_steel` has no good parts, so one of its defects stands in for them."""
MANY, FEW = 37, 7
POOLS = (0, 36)
DRAWS = 2


def draw(folder: Path, pool: int, seed: int) -> Split:
    examples, common = read_dataset(folder / "train"), COMMON[folder.name]
    many = keep_labels([each for each in examples if each.label == common], MANY, seed)
    few = keep_labels([each for each in examples if each.label != common], FEW, seed)
    rest = many.unlabelled + few.unlabelled
    unlabelled = [rest[row] for row in np.random.default_rng(seed).permutation(len(rest))[:pool]]
    return Split(many.labelled + few.labelled, unlabelled, read_dataset(folder / "test"))


def _measure(folder: Path, pool: int, seed: int, out: Path) -> Figures:
    return through_commands(draw(folder, pool, seed), (), out)


def report(results: Results) -> str:
    def cell(row: str) -> str:
        if not (accuracies := results.values(row, "mean_class_accuracy")):
            return "–"
        return f"{100 * fmean(accuracies):.1f} [{100 * min(results.values(row, 'worst_class')):.0f}]"

    rows = ([f"`{name}`", *(cell(f"{name}/{pool}") for pool in POOLS)] for name in COMMON)
    return f"{table(['Set', *(f'{pool} unlabelled' for pool in POOLS)], rows)}\n\n{results.origin()}"


def main(sets: Path, /, *, only: str = "", results: Path | None = None) -> None:
    """Measure the rows that the results file lacks, and write the table into the docs.

    Args:
        sets: A folder of data sets, each with train/CLASS/ and test/CLASS/.
        only: A regular expression for the rows to measure, whose names are like aitex/36.
        results: Another results file, to measure everything anew. The docs are then left alone.
    """
    store = Results(results or RESULTS / "uneven.json")
    cells = [Cell(f"{name}/{pool}", partial(_measure, sets / name, pool), DRAWS) for name in COMMON for pool in POOLS]
    fill(cells, store, only, None)
    if results is None:
        update_page("docs/results.md", "uneven", report(store))


if __name__ == "__main__":
    cyclopts.run(main)
