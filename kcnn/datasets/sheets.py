"""Sheets are the CSV files that `suggest` and `label` write. They are made to survive editing in a spreadsheet."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kcnn.datasets.content import content_of
from kcnn.datasets.csv_escaping import csv_line
from kcnn.datasets.example import Example
from kcnn.datasets.settings import Layout
from kcnn.datasets.table_reading import read_rows
from kcnn.errors import KcnnError
from kcnn.files import atomic, relative_path
from kcnn.images.sources import file_of, path_of

_LAST_COLUMNS = ("group", "chosen", "content")


@dataclass(frozen=True)
class SheetRow:
    example: Example
    notes: Mapping[str, object] = field(default_factory=dict)
    """The row's other cells by column name, such as a model's guess or a column that the user added."""


def read_sheet(path: Path, places: Sequence[Path] = ()) -> list[SheetRow]:
    """Return the rows with all their cells, so that `write_sheet` loses nothing. A missing or empty file has no rows.

    An image that has moved is looked for near its old place, beside the sheet, and in `places`.
    """
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return []
    return [SheetRow(*row) for row in read_rows(path, Layout(), True, True, places, notes=True)]


def write_sheet(path: Path, rows: Iterable[SheetRow]) -> None:
    """Replace the file, or the file that it links to, atomically, with the lines of `sheet_lines`."""
    # Without the byte-order mark, Excel garbles names outside ASCII.
    with (
        atomic(path.resolve()) as new,
        new.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(sheet_lines(rows, path.parent))


def sheet_lines(rows: Iterable[SheetRow], folder: Path) -> Iterator[str]:
    """Yield the lines of a sheet, with paths relative to `folder`."""
    records = _records(rows, folder)
    notes = (name for record in records for name in record if name not in _LAST_COLUMNS)
    header = list(dict.fromkeys(["path", "label", *notes, *_LAST_COLUMNS]))
    yield csv_line(header)
    for record in records:
        yield csv_line(map(record.get, header))


def _records(rows: Iterable[SheetRow], folder: Path) -> list[dict[str, object]]:
    """Return each row's cells by column name, with paths relative to `folder`."""
    # Resolve each image folder once. The prefix is what goes before the name of a file in that folder.
    prefix_of = functools.cache(lambda parent: relative_path(parent / "_", folder)[:-1])
    records = []
    for row in rows:
        example = row.example
        path, file = path_of(example.source), file_of(example.source)
        if path is None or file is None:
            raise KcnnError(f"{example.name} is no file, and so has no path for a CSV. Give image files.")
        records.append(
            {
                "path": prefix_of(path.parent) + path.name,
                "label": example.label,
                **row.notes,
                "group": example.group and _protect_number(example.group),
                "chosen": example.chosen,
                "content": row.notes.get("content") or content_of(file),
            }
        )
    return records


def _protect_number(group: str) -> str:
    """Put an apostrophe before a group that a spreadsheet would change, such as 007, 3-1 or 20240131120501."""
    changes = re.fullmatch(r"(?!(0|[1-9]\d{0,9})$)[\d.][\d\s.,:/eET%+-]*", group)
    return f"'{group}" if changes else group
