"""The default runs that benchmarks read: RUNS/SET-drawN/, each with run/, model.onnx, train.csv and test.csv."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kcnn import Classifier, KcnnError
from kcnn.datasets import Example, read_dataset
from kcnn.reports.measuring import NamedModel, measure


@dataclass(frozen=True)
class Draw:
    name: str
    """The data set's."""
    number: int
    folder: Path

    @property
    def test(self) -> list[Example]:
        return read_dataset(self.folder / "test.csv")

    def measure(self, classifier: Classifier) -> dict[str, Any]:
        """What `kcnn eval --json` gives for the test images."""
        return measure([NamedModel(self.folder.name, classifier.session, classifier.decision)], self.test)[0].figures


def draws(runs: Path, only: str = "") -> list[Draw]:
    """Those that are finished, of the sets whose names match `only`."""
    names = (re.fullmatch(r"(.+)-draw(\d+)", path.parent.name) for path in sorted(runs.glob("*/model.onnx")))
    found = [Draw(name[1], int(name[2]), runs / name[0]) for name in names if name and re.search(only, name[1])]
    if not found:
        raise KcnnError(f"{runs} holds no SET-drawN/model.onnx of the sets wanted. Run the accuracy suite first.")
    return found


def first_draws(runs: Path) -> list[Draw]:
    return sorted({draw.name: draw for draw in reversed(draws(runs))}.values(), key=lambda draw: draw.name)
