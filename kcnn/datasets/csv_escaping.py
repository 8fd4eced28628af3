"""Writing CSV that is safe to open in a spreadsheet, and that kcnn reads back as it was."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from kcnn.datasets.labels import as_structure
from kcnn.datasets.table import Verbatim
from kcnn.errors import OBEYED

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def _needs_guard(text: str) -> bool:
    """Whether a spreadsheet would run `text`, or kcnn would take it for a list or for a stray quote's rows."""
    text = text.lstrip("'")  # Text that looks guarded already gets one more apostrophe.
    return bool(_FORMULA.match(text)) or looks_like_rows(text) or as_structure(text) is not None


def looks_like_rows(cell: str) -> bool:
    """Whether a cell has further lines with a separator or a suffix in them, as rows that it swallowed would."""
    lines = re.split(r"[\r\n]", cell.strip(), maxsplit=1)
    return len(lines) > 1 and re.search(r"[,;\t|]|\.\w", lines[1]) is not None


def unguarded(cell: str) -> str:
    return Verbatim(cell[1:]) if cell.startswith("'") and _needs_guard(cell) else cell


def unescaped(text: str) -> str:
    r"""A byte that is not UTF-8 is written as `\udce9`, and the escape byte as `\u001b`. This is the text again."""

    def character(match: re.Match[str]) -> str:
        found = chr(int(match[1], 16))
        return found if re.match(f"(?!\0)[{OBEYED}\udc80-\udcff]", found) else match[0]

    return re.sub(r"\\u([0-9a-f]{4})", character, text)


def csv_line(cells: Iterable[object]) -> str:
    """One row with its line ending. Text that could be taken for something else gets a leading apostrophe."""
    texts = (str(cell) if isinstance(cell, Path) else cell for cell in cells)
    row = [f"'{cell}" if isinstance(cell, str) and _needs_guard(cell) else cell for cell in texts]
    # Unquoted, `a;=1+1` holds a formula for a spreadsheet that splits at semicolons.
    risky = any(isinstance(cell, str) and re.search(r"[;\t\r]|^\s", cell) for cell in row)
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL if risky else csv.QUOTE_MINIMAL, lineterminator="\n").writerow(row)
    return re.sub(f"[{OBEYED}]", lambda match: f"\\u{ord(match[0]):04x}", line.getvalue())
