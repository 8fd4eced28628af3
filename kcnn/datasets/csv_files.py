"""CSV files as spreadsheets save them, Vertex AI's CSV, and lines of a path and a label."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, takewhile
from pathlib import Path

from kcnn.datasets.columns import WEAK_NAMES, ColumnError, listed, names_of
from kcnn.datasets.csv_escaping import unguarded
from kcnn.datasets.limits import MAX_CELL_LENGTH, MAX_ROWS, check_size
from kcnn.datasets.splits import named_splits
from kcnn.datasets.table import Row, Table, is_url, key, names_image
from kcnn.errors import KcnnError
from kcnn.images.formats import SUFFIXES

_TITLE_ROWS = 50
_DELIMITERS = ",;\t|"
_PATH_AND_LABEL = re.compile(rf'"?(.*[^"]\.(?:{"|".join(suffix[1:] for suffix in SUFFIXES)}))"?(?: (.*))?', re.I)

Lines = Iterable[tuple[int, list[str]]]


def read_csv(path: Path, text: str, flag: str | None, strict: bool) -> Table:
    """`flag` is the name that the user gave for the path column."""
    text = re.sub(r"\Asep=.(?=[\r\n])", "", text)  # Excel's hint.
    check_size(path, _filled_lines(text) - _TITLE_ROWS)
    starts = {mark: [row for _, row in islice(_split(path, text, mark, False), _TITLE_ROWS)] for mark in _DELIMITERS}
    if not all(starts.values()):
        raise KcnnError(f"{path} is empty.")
    if found := _find_header(starts, set(chain(*names_of("path", flag, strict)))):
        index, mark = found
        return _table(path, starts[mark][index], islice(_split(path, text, mark, True), index + 1, None))

    def evidence(mark: str) -> tuple[bool, int]:
        return any(len(row) > 1 and _is_data(row) for row in starts[mark]), max(map(len, starts[mark]))

    mark = max(starts, key=evidence)
    rows, first = starts[mark], starts[mark][0]
    if not (flag and strict and key(flag) != "path"):
        if _is_vertex(first):
            lines = _split(path, text, mark, True)
            return Table(path, ["split", "path", "label"], [(line, _vertex_cells(row)) for line, row in lines])
        if not evidence(mark)[0] and (spaced := _spaced_lines(path, text)):
            return spaced
        if len(first) <= 2 and names_image(first[0]):
            header = ["path", "label"][: max(map(len, rows))]
            return _table(path, header, _split(path, text, mark, True))
    data = next((index for index, row in enumerate(rows) if _is_data(row)), None)
    if data is not None and all(sum(map(bool, row)) < sum(map(bool, rows[data])) - 1 for row in rows[:data]):
        raise ColumnError(
            f"{path} has no header over the row {listed(rows[data])}. Add a line above it that names each column, "
            f"with {flag or 'path'} over the images and label over their labels."
        )
    raise ColumnError(
        f"{path} has no header with a column named {flag or 'path'!r}. Its columns begin with "
        f"{listed(max(rows, key=len))}. Name the column of image paths with --path-column."
    )


def _filled_lines(text: str) -> int:
    """So that too many rows are refused before any is read. A file with quotes may have several lines in a row."""
    return 0 if '"' in text else sum(1 for _ in islice(re.finditer(r"[^\s,;|][^\r\n]*", text), 2 * MAX_ROWS))


def _split(path: Path, text: str, delimiter: str, exact: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its first line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=exact)
    line, count = 1, -1
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                check_size(path, count := count + 1, len(row), len(row))
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f"a cell is past the limit of {MAX_CELL_LENGTH:,} characters" if "field limit" in str(error) else error
        raise KcnnError(f"{path}, line {line}: {cause}. Look for a stray double quote.") from error


def _is_data(row: list[str]) -> bool:
    return any(map(names_image, row))


def _find_header(starts: dict[str, list[list[str]]], names: Collection[str]) -> tuple[int, str] | None:
    """The index and separator of the widest row above the data that names the path column."""
    headers = [
        (index, mark)
        for mark, rows in starts.items()
        for index, row in enumerate(takewhile(lambda row: not _is_data(row), rows))
        if any(key(cell) in names for cell in row)
    ]

    def rank(at: tuple[int, str]) -> tuple[bool, int]:
        keys = [key(cell) for cell in starts[at[1]][at[0]] if cell.strip()]
        # `ID` or `URL` alone may be a note above the header.
        return bool({*keys} & {*names, *chain(*names_of("label", None, True))} - {*WEAK_NAMES}), len(keys)

    return max(headers, key=rank, default=None)


def _table(path: Path, header: list[str], lines: Lines) -> Table:
    rows: list[Row] = []
    for line, row in lines:
        check_size(path, len(rows) + 1, len(header))
        if [row[0].lstrip("\ufeff"), *row[1:]] == header:  # Files were joined.
            continue
        if len(row) == 1 < len(header) and any(map(names_image, re.split(f"[{_DELIMITERS}]", row[0])[:-1])):
            raise KcnnError(f"{path}, line {line}: the row is one cell. It has another separator than the header.")
        if any(cell.strip() for cell in row[len(header) :]):
            raise KcnnError(
                f"{path}, line {line}: {len(row)} cells under {len(header)} columns. "
                "Put double quotes round a cell that holds the separator."
            )
        rows.append((line, [*map(unguarded, row[: len(header)]), *[""] * (len(header) - len(row))]))
    return Table(path, list(map(unguarded, header)), rows, quoted=True)


def _is_vertex(row: list[str]) -> bool:
    """Vertex AI's rows are [ML_USE,]URL[,LABEL]..., with no header."""
    if is_url(row[0]):
        return True
    is_use = key(row[0]) in ("", "unassigned") or named_splits(row[:1], exactly=True)
    return bool(is_use) and len(row) > 1 and (is_url(row[1]) or (len(row) > 2 and names_image(row[1]) and bool(row[0])))


def _vertex_cells(row: list[str]) -> list[object]:
    split, path, *labels = ["", *row] if len(row) == 1 or is_url(row[0]) or names_image(row[0]) else row
    return [split, path, labels[0] if len(labels) == 1 else labels]


def _spaced_lines(path: Path, text: str) -> Table | None:
    """Lines such as `img/a.jpg 0`, if the file has that form. The path ends at the last image suffix."""
    lines = [(number, line.strip()) for number, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()]
    check_size(path, len(lines))
    if any(key(lines[0][1].split()[0]) in names for names in names_of("path", None, True)):
        del lines[0]
    matches = [_PATH_AND_LABEL.fullmatch(line) for _, line in lines]
    if not matches or not matches[0] or not any(match and match[2] for match in matches):
        return None
    rows: list[Row] = []
    for (number, line), match in zip(lines, matches, strict=True):
        if not match:
            raise KcnnError(f"{path}, line {number}: {line[:80]!r} is not an image's path, a space and a label.")
        label = (match[2] or "").strip()
        if re.fullmatch(r"-?[\d.]+([ ,]+-?[\d.]+)+", label):
            raise KcnnError(f"{path}, line {number}: several numbers follow the path. Keep only the label.")
        rows.append((number, [match[1], label[1:-1] if re.fullmatch('".*"', label) else label]))
    return Table(path, ["path", "label"], rows)
