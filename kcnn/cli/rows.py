"""The three forms in which `kcnn predict` prints a prediction."""

from collections.abc import Sequence
from json import dumps

from kcnn.datasets import csv_line
from kcnn.decision import Prediction, raised_flags
from kcnn.errors import printable

_PLACES = ("frame", "seconds", "last_frame", "last_seconds")


def as_json(path: str, result: Prediction) -> str:
    return dumps({"path": path, **result}) + "\n"


def csv_header(top: int, further: Sequence[str]) -> str:
    ranks = [f"{name}_{rank}" for rank in range(2, top + 1) for name in ("label", "score")]
    return csv_line(["path", "label", "score", *ranks, *further])


def as_csv(further: Sequence[str], path: str, result: Prediction) -> str:
    cells = [cell for entry in result["top"] for cell in (entry["label"], f"{entry['score']:.6f}")]
    return csv_line([path, *cells, *(str(result.get(key, "")).lower() for key in further)])


def as_text(path: str, result: Prediction) -> str:
    places = [str(result[key]) for key in _PLACES if key in result]
    cells = [cell for entry in result["top"] for cell in (entry["label"], f"{entry['score']:.4f}")]
    return "\t".join(map(printable, [path, *places, *cells, *raised_flags(result)])) + "\n"
