"""CSV files of paths and labels, as spreadsheets save them and safe to open in one."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from pathlib import Path, PureWindowsPath

from kcnn.datasets.example import SPLITS, Example, some, tidy
from kcnn.datasets.settings import Layout
from kcnn.errors import KcnnError
from kcnn.files import atomic
from kcnn.images.formats import SUFFIXES

MAX_CSV_BYTES = 2**30
_TITLE_ROWS = 50
_DELIMITERS = ",;\t|"
# A column's usual names. The first wins over the others; two of the others are ambiguous.
_NAMES = {
    "path": ("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile", "imagename", "image", "img"),
    "label": ("label", "labels", "class", "classname", "category", "target"),
    "group": ("group",),
    "split": ("split",),
}
# What a spreadsheet would run, behind any apostrophes that guard it already.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def csv_line(cells: Iterable[object]) -> str:
    """One row with its line ending. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    row = [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells]
    # Unquoted, `a;=1+1` holds a formula for a spreadsheet that splits at semicolons.
    risky = any(isinstance(cell, str) and re.search(r"[;\t\r]|^\s", cell) for cell in row)
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL if risky else csv.QUOTE_MINIMAL, lineterminator="\n").writerow(row)
    return line.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV that `read_dataset` reads back. A `Path` cell is written relative to the file; None is empty."""
    folder = path.parent.resolve()

    def relative(cell: Path) -> str:
        absolute = cell.parent.resolve() / cell.name
        return Path(os.path.relpath(absolute, folder) if absolute.drive == folder.drive else absolute).as_posix()

    # Without the byte-order mark, Excel garbles names outside ASCII.
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        for row in chain([header], rows):
            file.write(csv_line(relative(cell) if isinstance(cell, Path) else cell for cell in row))


def read_csv(path: Path, layout: Layout, labelled: bool, strict: bool) -> list[Example]:
    flags = {"path": layout.path_column, "label": layout.label_column, "group": layout.group_column, "split": None}
    if not labelled:
        del flags["label"]
    header, rows = _table(path, flags["path"], strict)
    columns = _columns(path, header, flags, strict)
    examples = []
    for line, row in rows:
        if [row[0].lstrip("\ufeff"), *row[1:]] == header:  # Files were joined.
            continue
        if len(row) == 1 < len(header) and any(map(_names_image, re.split(f"[{_DELIMITERS}]", row[0])[:-1])):
            raise KcnnError(f"{path}, line {line}: the row is one cell. It has another separator than the header.")
        if any(cell.strip() for cell in row[len(header) :]):
            raise KcnnError(
                f"{path}, line {line}: {len(row)} cells under {len(header)} columns. "
                "Put double quotes round a cell that holds the separator."
            )
        cells = {kind: _unguarded(row[column]) for kind, column in columns.items() if column < len(row)}
        label, group, split = (tidy(cells.get(kind, "")) for kind in ("label", "group", "split"))
        if not cells.get("path", "").strip():
            raise KcnnError(f"{path}, line {line}: the path is empty. Fill it in or delete the row.")
        if label and len(label.splitlines()) > 1:
            raise KcnnError(f"{path}, line {line}: the label runs over several lines. Look for a stray double quote.")
        if split and split.lower() not in SPLITS:
            raise KcnnError(f"{path}, line {line}: the split is {split!r}. Write train, val or test.")
        source = _locate(path.parent, cells["path"])
        if layout.group_by_subfolder:
            group = tidy(source.parent.name)
        examples.append(Example(str(source), source, label, group, SPLITS[(split or "train").lower()]))
    return examples


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_CSV_BYTES:
        raise KcnnError(f"{path} is past the limit of {MAX_CSV_BYTES // 2**30} GiB for a CSV.")
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise KcnnError(f"{path} is a workbook or an archive. Save it as CSV UTF-8, or unpack it.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise KcnnError(f"{path}, line {line}: the text is not UTF-8. Save the file as CSV UTF-8.") from error
    if "\0" in text:
        raise KcnnError(f"{path} is damaged or is not a CSV: it holds zero bytes.")
    return text


def _rows(path: Path, text: str, delimiter: str, exact: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its first line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=exact)
    line = 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise KcnnError(f"{path}, line {line}: {error}. Look for a stray double quote.") from error


def _names(kind: str, flag: str | None, strict: bool) -> tuple[str, ...]:
    usual = () if flag and strict else _NAMES[kind]
    return (_key(flag), *usual) if flag else usual


def _table(path: Path, flag: str | None, strict: bool) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header and the rows under it. The header is the widest row above the data that names the path column."""
    text, names = _text(path), set(_names("path", flag, strict))
    starts = {mark: [row for _, row in islice(_rows(path, text, mark, False), _TITLE_ROWS)] for mark in _DELIMITERS}
    if not all(starts.values()):
        raise KcnnError(f"{path} is empty.")
    headers = [
        (index, mark)
        for mark, rows in starts.items()
        for index, row in enumerate(takewhile(lambda row: not any(map(_names_image, row)), rows))
        if names & set(map(_key, row))
    ]
    if headers:
        index, mark = max(headers, key=lambda at: sum(bool(cell.strip()) for cell in starts[at[1]][at[0]]))
        return starts[mark][index], islice(_rows(path, text, mark, True), index + 1, None)
    mark = max(starts, key=lambda mark: max(map(len, starts[mark])))
    first = starts[mark][0]
    if len(first) <= 2 and _names_image(first[0]) and "path" in names:
        return ["path", "label"][: len(first)], _rows(path, text, mark, True)
    raise KcnnError(
        f"{path} has no header with a column named {flag or 'path'!r}. Its columns begin with "
        f"{_listed(max(starts[mark], key=len))}. Name the column of image paths with --path-column."
    )


def _columns(path: Path, header: list[str], flags: dict[str, str | None], strict: bool) -> dict[str, int]:
    keys = [_key(cell) for cell in header]
    columns: dict[str, int] = {}
    for kind, flag in flags.items():
        names = _names(kind, flag, strict)
        free = [(column, key) for column, key in enumerate(keys) if flag or column not in columns.values()]
        found = [column for column, key in free if key == names[0]] or [column for column, key in free if key in names]
        if len(found) > 1:
            raise KcnnError(
                f"{path} has {len(found)} columns that could hold the {kind}: {_listed([header[i] for i in found])}. "
                f"Rename one{'' if kind == 'split' else f', or choose with --{kind}-column'}."
            )
        if found:
            columns[kind] = found[0]
        elif kind == "label" or (flag and strict):
            raise KcnnError(
                f"{path} has no column named {flag or kind!r}. Choose one of {_listed(header)} with --{kind}-column."
            )
    return columns


def _locate(folder: Path, cell: str) -> Path:
    """The file that a cell names. Backslashes and spaces round it are a spreadsheet's, unless such a file exists."""
    plain = cell.strip().replace("\\", "/")
    if plain != cell and os.path.lexists(folder / cell):
        return folder / cell
    return Path(plain) if PureWindowsPath(plain).is_absolute() else folder / plain


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _key(cell: str) -> str:
    return re.sub(r"[\s_\-#]", "", tidy(cell) or "").casefold()


def _names_image(cell: str) -> bool:
    return "." + cell.strip().rpartition(".")[2].lower() in SUFFIXES and "." in cell


def _listed(cells: list[str]) -> str:
    return some([repr(cell[:40]) for cell in cells if cell], 12)
