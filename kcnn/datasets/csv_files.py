"""Reading CSV as spreadsheets save it, Vertex AI's CSV, and lines that hold a path, a space and a label."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, takewhile
from pathlib import Path

from kcnn.datasets.columns import WEAK_NAMES, ColumnError, column_names, quoted
from kcnn.datasets.csv_escaping import without_apostrophe
from kcnn.datasets.limits import MAX_CELL_LENGTH, MAX_ROWS, check_size
from kcnn.datasets.splits import named_splits
from kcnn.datasets.table import Row, Table, column_key, is_url, names_image
from kcnn.errors import KcnnError
from kcnn.images.formats import SUFFIXES

_MAX_TITLE_ROWS = 50
_DELIMITERS = ",;\t|"
_PATH_AND_LABEL = re.compile(rf'"?(.*[^"]\.(?:{"|".join(suffix[1:] for suffix in SUFFIXES)}))"?(?: (.*))?', re.I)


def read_csv(path: Path, text: str, flag: str | None, strict: bool) -> Table:
    """Parse a CSV's text, finding its delimiter and its header. `flag` is the user's name for the path column."""
    text = re.sub(r"\Asep=.(?=[\r\n])", "", text)  # Excel may write this line to name the delimiter.
    check_size(path, _count_filled_lines(text) - _MAX_TITLE_ROWS)
    first_rows = {
        delimiter: [row for _, row in islice(_parse_rows(path, text, delimiter, False), _MAX_TITLE_ROWS)]
        for delimiter in _DELIMITERS
    }
    if not all(first_rows.values()):
        raise KcnnError(f"{path} is empty.")
    if found := _find_header(first_rows, set(chain(*column_names("path", flag, strict)))):
        index, delimiter = found
        lines = _parse_rows(path, text, delimiter, True)
        return _build_table(path, first_rows[delimiter][index], islice(lines, index + 1, None))

    # No row names the path column. Prefer the delimiter that splits off an image's name, and then the widest rows.
    splits_name = {key: any(len(row) > 1 and _is_data_row(row) for row in rows) for key, rows in first_rows.items()}
    delimiter = max(first_rows, key=lambda key: (splits_name[key], max(map(len, first_rows[key]))))
    rows, first, lines = first_rows[delimiter], first_rows[delimiter][0], _parse_rows(path, text, delimiter, True)
    if not (flag and strict and column_key(flag) != "path"):
        if _is_vertex_row(first):
            return Table(path, ["split", "path", "label"], [(line, _vertex_cells(row)) for line, row in lines])
        if not splits_name[delimiter] and (spaced := _read_space_separated(path, text)):
            return spaced
        if len(first) <= 2 and names_image(first[0]):
            return _build_table(path, ["path", "label"][: max(map(len, rows))], lines)
    data = next((index for index, row in enumerate(rows) if _is_data_row(row)), None)
    if data is not None and all(sum(map(bool, row)) < sum(map(bool, rows[data])) - 1 for row in rows[:data]):
        raise ColumnError(
            f"{path} has no header over the row {quoted(rows[data])}. Add a line above it that names each column, "
            f"with {flag or 'path'} over the images and label over their labels."
        )
    raise ColumnError(
        f"{path} has no header with a column named {flag or 'path'!r}. Its columns begin with "
        f"{quoted(max(rows, key=len))}. Name the column of image paths with --path-column."
    )


def _count_filled_lines(text: str) -> int:
    """Count the lines that are not blank, to refuse a long file early. Return 0 if quoted cells may span lines."""
    return 0 if '"' in text else sum(1 for _ in islice(re.finditer(r"[^\s,;|][^\r\n]*", text), 2 * MAX_ROWS))


def _parse_rows(path: Path, text: str, delimiter: str, strict_quotes: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not blank, each with the number of its first line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict_quotes)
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


def _is_data_row(row: list[str]) -> bool:
    """Return whether any cell names an image, so that the row cannot be a header or a title."""
    return any(map(names_image, row))


def _find_header(first_rows: dict[str, list[list[str]]], names: Collection[str]) -> tuple[int, str] | None:
    """Return the row index and the delimiter of the widest row above the data that names the path column."""
    headers = [
        (index, delimiter)
        for delimiter, rows in first_rows.items()
        for index, row in enumerate(takewhile(lambda row: not _is_data_row(row), rows))
        if any(column_key(cell) in names for cell in row)
    ]

    def rank(at: tuple[int, str]) -> tuple[bool, int]:
        keys = [column_key(cell) for cell in first_rows[at[1]][at[0]] if cell.strip()]
        # A row with only `ID` or `URL` may be a note above the real header.
        return bool({*keys} & {*names, *chain(*column_names("label", None, True))} - {*WEAK_NAMES}), len(keys)

    return max(headers, key=rank, default=None)


def _build_table(path: Path, header: list[str], lines: Iterable[tuple[int, list[str]]]) -> Table:
    """Make a table of the numbered `lines`, padding short rows and refusing rows that do not fit the header."""
    rows: list[Row] = []
    for line, row in lines:
        check_size(path, len(rows) + 1, len(header))
        if [row[0].lstrip("\ufeff"), *row[1:]] == header:  # Joined files repeat the header.
            continue
        if len(row) == 1 < len(header) and any(map(names_image, re.split(f"[{_DELIMITERS}]", row[0])[:-1])):
            raise KcnnError(f"{path}, line {line}: the row is one cell. It has another separator than the header.")
        if any(cell.strip() for cell in row[len(header) :]):
            raise KcnnError(
                f"{path}, line {line}: {len(row)} cells under {len(header)} columns. "
                "Put double quotes round a cell that holds the separator."
            )
        rows.append((line, [*map(without_apostrophe, row[: len(header)]), *[""] * (len(header) - len(row))]))
    return Table(path, list(map(without_apostrophe, header)), rows, quoted=True)


def _is_vertex_row(row: list[str]) -> bool:
    """Return whether the row has Vertex AI's form, [ML_USE,]URL[,LABEL]..., which comes with no header."""
    if is_url(row[0]):
        return True
    is_use = column_key(row[0]) in ("", "unassigned") or named_splits(row[:1], exactly=True)
    return bool(is_use) and len(row) > 1 and (is_url(row[1]) or (len(row) > 2 and names_image(row[1]) and bool(row[0])))


def _vertex_cells(row: list[str]) -> list[object]:
    """Return the split, the path and the label or labels of a Vertex AI row."""
    split, path, *labels = ["", *row] if len(row) == 1 or is_url(row[0]) or names_image(row[0]) else row
    return [split, path, labels[0] if len(labels) == 1 else labels]


def _read_space_separated(path: Path, text: str) -> Table | None:
    """Read lines such as `img/a.jpg 0`, or return None for other text. The path ends at the last image suffix."""
    lines = [(number, line.strip()) for number, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()]
    check_size(path, len(lines))
    if any(column_key(lines[0][1].split()[0]) in names for names in column_names("path", None, True)):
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
