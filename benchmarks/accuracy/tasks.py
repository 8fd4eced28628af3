"""The default on MNIST, with no test image seen: python -m benchmarks.accuracy [--data FOLDER]."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import splits
from benchmarks.accuracy.cells import Cell, Results, fill, network_cell
from benchmarks.reporting import RESULTS, table, update_page
from benchmarks.sources import Sources
from kcnn.settings import TrainSettings

KEY, LABELS = "mean_class_accuracy", 100


def cells(sources: Sources) -> Iterator[Cell]:
    def split_of(seed: int) -> splits.Split:
        return splits.mnist(sources.mnist, LABELS, seed)

    defaults = TrainSettings()
    for name, pretrained in (("None", True), ("`--no-pretrained`", False)):
        options: dict[str, Any] = {"folds": defaults.folds, "validation": defaults.validation, "pretrained": pretrained}
        yield network_cell(name, split_of, **options)


def main(*, data: Path | None = None, only: str = "", repeats: int | None = None, results: Path | None = None) -> None:
    """Measure the rows that the results file lacks, then write the table into the docs.

    Args:
        data: A folder that holds mnist/. Without it the digits are downloaded.
        only: A regular expression for the rows to measure.
        repeats: Seeds for every row.
        results: Another results file. The docs are then left alone.
    """
    store = Results(results or RESULTS / "mnist.json")
    fill(list(cells(Sources(data))), store, only, repeats)
    if results is None:
        rows = (
            [name, ", ".join(sorted({run["network"] for run in cell["seeds"].values()})), store.summary(name, KEY)]
            for name, cell in store.read().items()
        )
        figures = table(["Flags", "`auto` picked", "Accuracy, % (draws)"], rows)
        update_page("docs/results.md", "mnist", f"{figures}\n\n{store.origin()}")
