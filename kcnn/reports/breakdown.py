"""A model's mistakes by class and by pair of classes, in the order in which a report shows them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from PIL.Image import Image

MAX_MATRIX_CLASSES = 20
"""With more classes there is no confusion matrix: a full one is unreadable, and a partial one hides mistakes."""
MOST_EXAMPLES = 24
"""A report shows pictures of at most this many mistakes."""
WEAK_GAP = 0.1
"""A class is weak if its accuracy is this far under the mean class accuracy, or is under `WEAK_ACCURACY`."""
WEAK_ACCURACY = 0.5


@dataclass(frozen=True)
class ClassRow:
    """One class's row in the table of classes."""

    label: str
    count: int
    wrong: int
    accuracy: float
    precision: float | None
    f1: float


@dataclass(frozen=True)
class Pair:
    """How many images of the class `label` the model took for the class `answer`."""

    label: str
    answer: str
    count: int


@dataclass(frozen=True)
class Mistake:
    """An image that got the wrong class or the wrong decision, for a report's gallery."""

    image: Image
    name: str
    label: str
    prediction: Mapping[str, Any]


@dataclass(frozen=True)
class Breakdown:
    """The tables of mistakes that the reports of `kcnn train` and `kcnn eval` show."""

    count: int
    wrong: int
    f1: float
    classes: list[ClassRow]
    """The classes that have images, the weakest first."""
    weak: list[ClassRow]
    pairs: list[Pair]
    """The confused pairs of classes, the most frequent first."""
    matrix: dict[str, list[int]]
    """For each true label, the count of its images by answer. It is empty if there are too many classes."""

    @classmethod
    def of(cls, figures: Mapping[str, Any]) -> Self:
        """Build the tables from the `figures` that `kcnn.datasets.scoring.score` returns."""
        table = figures["classes"]
        rows = {
            label: ClassRow(
                label, row["count"], sum(row["mistaken_for"].values()), row["accuracy"], row["precision"], row["f1"]
            )
            for label, row in table.items()
            if row["count"]
        }
        classes = sorted(rows.values(), key=lambda row: (row.accuracy, -row.wrong))
        weak_under = max(WEAK_ACCURACY, figures["mean_class_accuracy"] - WEAK_GAP)
        pairs = [Pair(label, *entry) for label, row in table.items() for entry in row["mistaken_for"].items()]
        counts = {(pair.label, pair.answer): pair.count for pair in pairs}
        counts |= {(label, label): row.count - row.wrong for label, row in rows.items()}
        matrix_labels = table if len(table) <= MAX_MATRIX_CLASSES else ()
        return cls(
            figures["count"],
            sum(row.wrong for row in classes),
            figures["f1"],
            classes,
            [row for row in classes if row.accuracy < weak_under],
            sorted(pairs, key=lambda pair: -pair.count),
            {label: [counts.get((label, answer), 0) for answer in matrix_labels] for label in matrix_labels},
        )
