"""Accuracy tables, filled one cell and one seed at a time. Several processes may fill one table together."""

import hashlib
import json
import os
import re
import shutil
import statistics
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout

from benchmarks.reporting import origin, provenance, write_json
from benchmarks.splits import Split
from kcnn.datasets.scoring import score
from kcnn.files import cache_folder
from kcnn.images import load_image
from kcnn.trainer import Run, train

Figures = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    name: str
    measure: Callable[[int, Path], Figures]
    """Given the seed and a folder of its own, which outlives an interruption."""
    repeats: int = 1
    headline: bool = False
    settings: dict[str, Any] = field(default_factory=dict)


class Results:
    """A JSON file of each cell's settings, and its figures by seed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> dict[str, Any]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def folder(self, name: str, seed: int) -> Path:
        """Where that cell works. Each results file has its own."""
        place = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:8]
        return cache_folder() / f"{self.path.stem}-{place}" / re.sub(r"[^\w.]+", "-", f"{name} {seed}")

    def add(self, cell: Cell, seed: int, figures: Figures) -> None:
        with FileLock(cache_folder() / f"{self.path.name}.lock"):
            cells = self.read()
            cells.setdefault(cell.name, {"settings": cell.settings, "seeds": {}})["seeds"][str(seed)] = figures
            write_json(self.path, dict(sorted(cells.items())))

    def draws(self, name: str) -> list[Figures]:
        """Return a cell's figures, in the order of their seeds."""
        return [figures for _, figures in sorted(self.read().get(name, {}).get("seeds", {}).items())]

    def values(self, name: str, key: str) -> list[Any]:
        return [figures[key] for figures in self.draws(name)]

    def summary(self, name: str, key: str, digits: int = 1) -> str:
        """Mean ± standard deviation (repeats), in per cent. The key `error` is 1 less the accuracy."""
        shares = [1 - share for share in self.values(name, "accuracy")] if key == "error" else self.values(name, key)
        values = [100 * share for share in shares]
        if not values:
            return "not run"
        spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.{digits}f}{spread} ({len(values)})"

    def origin(self, timed: str = "") -> str:
        """Name the hardware and the commits behind the results.

        `timed` is a regular expression for the cells that report times. If those ran on only some of the machines,
        a second sentence says which.
        """
        runs = [(name, figures) for name, cell in self.read().items() for figures in cell["seeds"].values()]
        sentence = origin(figures for _, figures in runs)
        timers = {figures["device"] for name, figures in runs if re.search(timed, name)}
        if timers == {figures["device"] for _, figures in runs}:
            return sentence
        return f"{sentence} The times are from {' and '.join(sorted(timers))}."


def fill(cells: Sequence[Cell], results: Results, only: str, repeats: int | None) -> None:
    """Measure what `results` lacks: the headline cells' repeats first, then each other cell once, then the rest."""
    jobs = [(cell, seed) for cell in cells if re.search(only, cell.name) for seed in range(repeats or cell.repeats)]
    for cell, seed in sorted(jobs, key=lambda job: (not job[0].headline, job[1])):
        folder = results.folder(cell.name, seed)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout), FileLock(f"{folder}.lock", blocking=False):
            if str(seed) in results.read().get(cell.name, {}).get("seeds", {}):
                continue
            # Only an interrupted measurement goes on. A row that was deleted is trained again from the start.
            unfinished = Path(f"{folder}.unfinished")
            if not unfinished.exists():
                shutil.rmtree(folder, ignore_errors=True)
                unfinished.touch()
            started, machine = _cpu_seconds(), provenance()
            figures = cell.measure(seed, folder)
            device = torch.cuda.get_device_name() if torch.cuda.is_available() else machine["cpu"]
            seconds = round(_cpu_seconds() - started)
            results.add(cell, seed, {**figures, "cpu_seconds": seconds, "device": device, "commit": machine["commit"]})
            unfinished.unlink()
            print(cell.name, seed, figures, flush=True)


def _cpu_seconds() -> float:
    """Of this process and of the commands that it has run."""
    return sum(os.times()[:4])


def accuracies(split: Split, answers: Iterable[str]) -> Figures:
    figures = score([example.label or "" for example in split.test], [{"label": a, "score": 1} for a in answers])
    return {key: figures[key] for key in ("accuracy", "mean_class_accuracy")}


def margins_on_test(run: Run, split: Split) -> torch.Tensor:
    network = run.network().to("cuda" if torch.cuda.is_available() else "cpu")
    return network.margins_of(np.stack([load_image(example.source, run.recipe) for example in split.test]))


def network_cell(
    name: str,
    split_of: Callable[[int], Split],
    *,
    with_test: bool = False,
    repeats: int = 1,
    headline: bool = False,
    **options: Any,
) -> Cell:
    """Train with `options` on all of a split's labels, and score its test images. By default it runs no folds."""

    def measure(seed: int, folder: Path) -> Figures:
        split = split_of(seed)
        settings: dict[str, Any] = {"seed": seed, "validation": 0, "folds": 0} | options
        run = train(split.training(with_test=with_test), folder, resume=True, **settings)
        network = f"{run.architecture.name} at {run.recipe.width} x {run.recipe.height}"
        return {**accuracies(split, (run.labels[k] for k in margins_on_test(run, split).argmax(1))), "network": network}

    return Cell(name, measure, repeats, headline, options)
