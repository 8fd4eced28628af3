"""Printing results: the three formats of `kcnn predict`'s rows, and CSV for every command."""

import io
import sys
from collections.abc import Iterable, Sequence
from json import dumps

from kcnn.datasets import csv_line
from kcnn.decision import Prediction, raised_flags
from kcnn.errors import printable

_VIDEO_KEYS = ("frame", "seconds", "last_frame", "last_seconds")


def as_json(path: str, result: Prediction) -> str:
    """Return a prediction as one line of JSON."""
    return dumps({"path": path, **result}) + "\n"


def csv_header(top: int, extra_columns: Sequence[str]) -> str:
    """Return the header for rows of `as_csv` that list the `top` best classes."""
    ranks = [f"{name}_{rank}" for rank in range(2, top + 1) for name in ("label", "score")]
    return csv_line(["path", "label", "score", *ranks, *extra_columns])


def as_csv(extra_columns: Sequence[str], path: str, result: Prediction) -> str:
    """Return a prediction as one line of CSV. `extra_columns` are the keys to write after the labels and scores."""
    cells = [cell for entry in result["top"] for cell in (entry["label"], f"{entry['score']:.6f}")]
    return csv_line([path, *cells, *(_cell(result.get(key, "")) for key in extra_columns)])


def _cell(value: object) -> str:
    """Return a value as text. A box's numbers are parted by spaces."""
    return " ".join(map(str, value)) if isinstance(value, list) else str(value).lower()


def as_text(path: str, result: Prediction) -> str:
    """Return a prediction as one tab-separated line, which ends with the true flags, any box and any dropped frames."""
    position = [str(result[key]) for key in _VIDEO_KEYS if key in result]
    cells = [cell for entry in result["top"] for cell in (entry["label"], f"{entry['score']:.4f}")]
    keys = ("part", "reason", "where") if "part" in result else ("where", "dropped")
    named = [f"{key}={_cell(result[key])}" for key in keys if key in result]
    return "\t".join(map(printable, [path, *position, *cells, *raised_flags(result), *named])) + "\n"


def print_csv(lines: Iterable[str]) -> None:
    """Print CSV so that kcnn can read it back: as UTF-8 on any system, and with line breaks unchanged."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    sys.stdout.writelines(lines)
