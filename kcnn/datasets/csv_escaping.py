"""Escaping CSV cells so that they are safe to open in a spreadsheet, and undoing the escapes when reading."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from kcnn.datasets.labels import parse_structure
from kcnn.datasets.table import Verbatim
from kcnn.errors import OBEYED

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def _needs_apostrophe(text: str) -> bool:
    """Return whether a spreadsheet would run `text` as a formula, or kcnn would read it as a list or as rows."""
    text = text.lstrip("'")  # Text that already looks escaped gets one more apostrophe.
    return bool(_FORMULA.match(text)) or looks_like_rows(text) or parse_structure(text) is not None


def looks_like_rows(cell: str) -> bool:
    """Return whether a cell's later lines hold a delimiter or a file suffix, as when a stray quote joins rows."""
    lines = re.split(r"[\r\n]", cell.strip(), maxsplit=1)
    return len(lines) > 1 and re.search(r"[,;\t|]|\.\w", lines[1]) is not None


def without_apostrophe(cell: str) -> str:
    """Remove the leading apostrophe that `csv_line` adds, and mark such a cell as plain text."""
    return Verbatim(cell[1:]) if cell.startswith("'") and _needs_apostrophe(cell) else cell


def unescaped(text: str) -> str:
    r"""Undo the escapes of control characters, such as `\u001b`, and of bytes that are not UTF-8, such as `\udce9`."""

    def character(match: re.Match[str]) -> str:
        found = chr(int(match[1], 16))
        return found if re.match(f"(?!\0)[{OBEYED}\udc80-\udcff]", found) else match[0]

    return re.sub(r"\\u([0-9a-f]{4})", character, text)


def csv_line(cells: Iterable[object]) -> str:
    """Format one row, with its line ending. Text that could be misread gets a leading apostrophe."""
    texts = (str(cell) if isinstance(cell, Path) else cell for cell in cells)
    row = [f"'{cell}" if isinstance(cell, str) and _needs_apostrophe(cell) else cell for cell in texts]
    # Without quotes, `a;=1+1` holds a formula for a spreadsheet that splits at semicolons.
    risky = any(isinstance(cell, str) and re.search(r"[;\t\r]|^\s", cell) for cell in row)
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL if risky else csv.QUOTE_MINIMAL, lineterminator="\n").writerow(row)
    return re.sub(f"[{OBEYED}]", lambda match: f"\\u{ord(match[0]):04x}", line.getvalue())
