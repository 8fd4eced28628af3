"""The check for unfamiliar images, on the suite's default runs: python -m benchmarks.accuracy.unfamiliar RUNS."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import cyclopts
import numpy as np

from benchmarks.accuracy.cells import Cell, Figures, Results, fill
from benchmarks.accuracy.draws import Draw, first_draws
from benchmarks.reporting import RESULTS, table, update_page
from benchmarks.splits import files
from kcnn import Classifier
from kcnn.datasets import Example, read_dataset
from kcnn.export import export
from kcnn.timing import interleave
from kcnn.trainer import Run, train

EACH, TIMED = 25, 300
"""A model is shown this many images of each other set, and is timed on this many of its own."""
COLUMNS = {"own": "Own images", "others": "Other sets", "held_out": "A class left out", "added_time": "Added time"}


def _flagged(classifier: Classifier, examples: Sequence[Example]) -> float:
    return fmean(result["unfamiliar"] for result in classifier.predict([example.source for example in examples], 1))


def _spread(examples: Sequence[Example], count: int) -> list[Example]:
    return [examples[row] for row in np.linspace(0, len(examples) - 1, count, dtype=int)]


def _other_sets(draw: Draw, others: Sequence[Draw], _: int, folder: Path) -> Figures:
    """Show a model its own test images and other sets', and time it against the same graph without the check."""
    checked, plain = Classifier(draw.folder / "model.onnx", "cpu", 1), folder / "plain.onnx"
    form = checked.session.metadata.export["form"]
    export(draw.folder / "run", plain, target="cpu", form=form, unfamiliar=False, overwrite=True)
    by_set = {other.name: _flagged(checked, _spread(other.test, EACH)) for other in others if other is not draw}
    contenders = {"checked": {"all": checked.predict}, "plain": {"all": Classifier(plain, "cpu", 1).predict}}
    times = interleave(contenders, [path.read_bytes() for path in files(_spread(draw.test, TIMED))], time.thread_time)
    return {
        "network": checked.session.metadata.provenance["network"],
        "own": _flagged(checked, draw.test),
        "others": fmean(by_set.values()),
        "by_set": by_set,
        "added_time": times["checked"]["total"]["median_ms"] / times["plain"]["total"]["median_ms"] - 1,
    }


def _held_out_class(draw: Draw, _: int, folder: Path) -> Figures:
    """Train the draw's network with no image of its last class, labelled or not, and show the model that class."""
    default, test = Run.open(draw.folder / "run"), draw.test
    absent, network = default.labels[-1], default.architecture
    # The table hides the pool's labels, but each image lies in the folder of its class.
    data = [each for each in read_dataset(draw.folder / "train.csv") if Path(str(each.source)).parent.name != absent]
    size = f"{network.width}x{network.height}"
    run = train(data, folder / "run", resume=True, arch=network.name, size=size, folds=0, validation=0)
    export(run, model := folder / "model.onnx", target="cpu", overwrite=True)
    classifier = Classifier(model, "cpu", 1)
    return {
        "class": absent,
        "held_out": _flagged(classifier, [example for example in test if example.label == absent]),
        "own_without_it": _flagged(classifier, [example for example in test if example.label != absent]),
    }


def report(results: Results, sets: Sequence[str]) -> str:
    runs = {name: results.draws(f"{name}/speed")[0] for name in sets}
    for name in sets:
        runs[name] |= next(iter(results.draws(f"{name}/held-out")), {})

    def cells(among: Sequence[Figures]) -> list[str]:
        columns = ([run[key] for run in among if key in run] for key in COLUMNS)
        return [f"{fmean(values):.1%}" if values else "Needs 3 classes" for values in columns]

    rows = [[f"`{name}`", f"`{run['network']}`", *cells([run])] for name, run in runs.items()]
    figures = table(["Set", "Network", *COLUMNS.values()], [*rows, ["Mean", "", *cells([*runs.values()])]])
    return f"{figures}\n\n{results.origin()}"


def main(runs: Path, /, *, only: str = "", results: Path | None = None) -> None:
    """Measure the cells that the results file lacks, on each set's first draw, and write the table into the docs.

    Args:
        runs: The folder of the accuracy suite's default runs.
        only: A regular expression for the cells to measure, whose names are like flowers/held-out. The speed cells
            come last, and need a quiet machine. The docs are written only without this flag.
        results: Another results file, to measure everything anew. The docs are then left alone.
    """
    sets, store = first_draws(runs), Results(results or RESULTS / "unfamiliar.json")
    several = [draw for draw in sets if len(Run.open(draw.folder / "run").labels) > 2]
    cells = [Cell(f"{draw.name}/held-out", partial(_held_out_class, draw)) for draw in several]
    cells += [Cell(f"{draw.name}/speed", partial(_other_sets, draw, sets)) for draw in sets]
    fill(cells, store, only, None)
    if results is None and not only:
        update_page("docs/results.md", "unfamiliar", report(store, [draw.name for draw in sets]))


if __name__ == "__main__":
    cyclopts.run(main)
