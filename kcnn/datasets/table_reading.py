"""Reading a table file of any format, and turning its rows into examples."""

import json
import logging
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from kcnn.datasets import journal
from kcnn.datasets.clips import expand_example
from kcnn.datasets.columns import Columns, choose_columns, column_names
from kcnn.datasets.content import size_of_content
from kcnn.datasets.csv_escaping import looks_like_rows, unescaped
from kcnn.datasets.csv_files import read_csv
from kcnn.datasets.example import Example, Split, identity
from kcnn.datasets.json_files import is_json, read_json
from kcnn.datasets.labels import CellError, bit_of, label_of, one_hot_label, text_of
from kcnn.datasets.limits import MAX_CELL_LENGTH, MAX_LABEL_LENGTH, MAX_TEXT_BYTES
from kcnn.datasets.locating import ImageCell, locate
from kcnn.datasets.settings import Layout
from kcnn.datasets.splits import named_splits
from kcnn.datasets.table import Row, Table, Verbatim
from kcnn.datasets.xml_files import read_cvat
from kcnn.errors import KcnnError, needs_extra
from kcnn.files import regular
from kcnn.images.sources import Place, split_frame
from kcnn.text import counted, tidy
from kcnn.video.files import CLIP_SUFFIXES

log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    """A row's parsed cells, before its image is located. `image` is a Path only if it was unpacked from the table."""

    number: int
    image: Path | ImageCell
    frame: Place | None
    label: str | None
    group: str | None
    split: str | None
    chosen: str | None


def read_table(path: Path, layout: Layout, labelled: bool, strict: bool, places: Sequence[Path] = ()) -> list[Example]:
    """Return the examples that a table lists. `read_dataset` explains the arguments."""
    has_journal = labelled and journal.journal_of(path).is_file()
    rows = list(read_rows(path, layout, labelled, strict, places, notes=has_journal))
    examples = [example for example, _ in rows]
    if has_journal and (later := journal.since(path, journal.last_number(notes for _, notes in rows))):
        key_of = partial(identity, real_folder=cache(os.path.realpath))
        if lost := journal.lost(later, {key_of(example): example.label or "" for example in examples}):
            log.warning(
                "%s lacks the last %s that `kcnn label` saved, as it would if a spreadsheet had saved an older copy. "
                "Start `kcnn label` again, as before, to put them back.",
                path,
                counted(len(lost), "label"),
            )
    return examples


def read_rows(
    path: Path, layout: Layout, labelled: bool, strict: bool, places: Sequence[Path], *, notes: bool = False
) -> Iterator[tuple[Example, dict[str, object]]]:
    """Yield each row's example, together with the row's other cells by column name if `notes` is set."""
    table = _read_file(path, layout, strict)
    if not table.rows:
        return
    columns = choose_columns(table, layout, labelled, strict)
    entries = [_parse_entry(table, row, columns) for row in table.rows]
    splits = _parse_splits(table, entries)
    held = {columns.path, columns.label, columns.group, columns.chosen, *columns.one_hot}
    others = _other_columns(table, held, columns.content) if notes else {}
    # Try another data set's --images second, because the paths that `kcnn suggest` writes start from the CSV's folder.
    roots = [path.parent] if not layout.images else [layout.images] if strict else [path.parent, layout.images]
    rows = [(entry.number, entry.image) for entry in entries if isinstance(entry.image, ImageCell)]
    files = locate(table, rows, roots, places)
    for (_, image, frame, label, group, split, chosen), (_, cells) in zip(entries, table.rows, strict=True):
        source = files[image] if isinstance(image, ImageCell) else image
        if layout.group_by_subfolder and isinstance(image, ImageCell):
            group = group if image.content and group else tidy(source.parent.name)
        elif layout.group_by_subfolder and strict:
            raise KcnnError(f"The images inside {path} have no subfolders. Name their groups with --group-column.")
        row = Example(str(source), source, label, group, splits[split] if split else "train", chosen)
        for example in expand_example(row, layout, frame):
            yield example, {name: cells[column] for name, column in others.items()}


def _other_columns(table: Table, held: set[int | None], content: int | None) -> dict[str, int]:
    """Return the columns that are not `held`, by name. An empty or repeated name gets the column's number added."""
    others: dict[str, int] = {}
    for column, name in enumerate(table.header):
        if column not in held and (name or any(cells[column] for _, cells in table.rows)):
            name = "content" if column == content else name
            others[name if name and name not in others else f"{name} {column + 1}".strip()] = column
    return others


def _read_file(path: Path, layout: Layout, strict: bool) -> Table:
    """Read a Parquet, JSON, XML or CSV file as a table, telling the format by its content."""
    with regular(path).open("rb") as file:
        data = file.read(64)
        if data.startswith(b"PAR1"):
            with needs_extra("parquet"):
                from kcnn.datasets.parquet import read_parquet
            paths = {*chain(*column_names("path", layout.path_column, strict))}
            others = (
                *column_names("label", layout.label_column, strict),
                *column_names("group", layout.group_column, strict),
            )
            return read_parquet(path, paths, {*chain(*others)})
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
            raise KcnnError(f"{path} is a workbook or an archive. Save it as CSV UTF-8, or unpack it.")
        if data.startswith(b"version https://git-lfs"):
            raise KcnnError(f"{path} is a Git LFS pointer, and not the file itself. Run `git lfs pull`.")
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise KcnnError(f"{path} is past the limit of {MAX_TEXT_BYTES // 2**30} GiB for CSV and JSON.")
        data += file.read(path.stat().st_size)
    if re.match(rb"(\xef\xbb\xbf)?\s*<(\?xml|annotations>)", data):
        return read_cvat(path, data)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise KcnnError(
            f"{path}, line {line}: the text is not UTF-8. Save it as UTF-8 (in Excel, CSV UTF-8)."
        ) from error
    if "\0" in text:
        raise KcnnError(f"{path} is damaged or is not a table: it holds zero bytes.")
    if path.suffix.lower() in (".json", ".jsonl") or is_json(text):
        return read_json(path, text)
    return read_csv(path, text, layout.path_column, strict)


def _parse_entry(table: Table, row: Row, columns: Columns) -> _Entry:
    number, cells = row
    try:
        group, split = (None if i is None else tidy(text_of(cells[i])) for i in (columns.group, columns.split))
        # A sheet escapes a group that looks like a number.
        group = group and re.sub(r"^'(?=[\d.])", "", unescaped(group))
        chosen, content = (_sheet_cell(None if i is None else cells[i]) for i in (columns.chosen, columns.content))
        image, label = _parse_image(cells[columns.path]), _parse_label(table, cells, columns)
        if max(len(label or ""), len(group or "")) > MAX_LABEL_LENGTH:
            raise CellError(f"the label or the group is past the limit of {MAX_LABEL_LENGTH:,} characters.")
        if isinstance(image, Path):
            return _Entry(number, image, None, label, group, split, chosen)
        file, frame = _parse_frame(image, None if columns.frame is None else cells[columns.frame])
        wanted = ImageCell(file, content if content and size_of_content(content) is not None else None)
        return _Entry(number, wanted, frame, label, group, split, chosen)
    except CellError as error:
        raise table.error(number, str(error)) from error


def _parse_frame(path: str, cell: Any) -> tuple[str, Place | None]:
    """Return the file's path, and for a clip the frame from `#frame=N` or else from the `frame` cell."""
    file, place = split_frame(path.rstrip())
    if place is None and "." + file.rpartition(".")[2].lower() not in CLIP_SUFFIXES:
        return path, None
    if place is None and (text := text_of(cell).strip()):
        if not re.fullmatch(r"[0-9]{1,9}(\.0+)?", text):
            raise CellError(f"the frame is {text[:40]!r}. Write its number, counted from 0.")
        place = Place(int(float(text)))
    return file, place


def _sheet_cell(cell: Any) -> str | None:
    """Read a `chosen` or `content` cell. A user's own column of that name may hold yes and no, which are ignored."""
    word = cell.strip().lower() if isinstance(cell, str) else ""
    return word if word not in ("", "yes", "no") and bit_of(word) is None else None


def _parse_image(cell: Any) -> Path | str:
    """Return the text that names a cell's image, or the path of an image that was unpacked from the table."""
    if isinstance(cell, Path):
        return cell
    # Hugging Face writes an image as an object with a `path`.
    text = text_of(cell["path"] if isinstance(cell, dict) and "path" in cell else cell)
    if not text.strip():
        raise CellError("the path is empty. Fill it in or delete the row.")
    if len(text) > MAX_CELL_LENGTH:
        raise CellError(f"the path is past the limit of {MAX_CELL_LENGTH:,} characters.")
    if re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):  # JSON escapes can produce these characters.
        raise CellError(f"the path {text[:80]!r} holds a character that no file's name can.")
    return text


def _parse_label(table: Table, cells: Sequence[Any], columns: Columns) -> str | None:
    if columns.label is None:
        return one_hot_label((table.header[column], cells[column]) for column in columns.one_hot)
    cell = cells[columns.label]
    label = label_of(cell)
    if label and table.quoted and not isinstance(cell, Verbatim) and looks_like_rows(label):
        raise CellError("the label runs over several lines. Look for a stray double quote.")
    return label and tidy(unescaped(label))


def _parse_splits(table: Table, entries: Sequence[_Entry]) -> dict[str, Split]:
    """Map each value of the split column to train, val or test, and refuse any other value."""
    splits = named_splits({entry.split for entry in entries if entry.split}, exactly=True)
    for entry in entries:
        if entry.split and entry.split not in splits:
            if entry.split.lower() != "unassigned":  # Vertex AI writes this for an empty cell.
                raise table.error(entry.number, f"the split is {entry.split[:80]!r}. Write train, val or test.")
            splits[entry.split] = "train"
    return splits
