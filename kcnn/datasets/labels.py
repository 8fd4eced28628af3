"""From a table's cells to one label: text, a number, a list of one choice, or one-hot columns."""

import json
import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kcnn.datasets.example import Example, in_order
from kcnn.datasets.table import Verbatim
from kcnn.text import some, tidy

log = logging.getLogger(__name__)

_STRINGS = re.compile(r"""\[\s*(?:(?:'[^'\\\n]*'|"[^"\\\n]*")[\s,]*)*\]""")


class CellError(Exception):
    """What is wrong with a cell. The caller adds the file and the row."""


def text_of(cell: Any) -> str:
    """A plain cell as text. pandas writes whole numbers as floats once a column has a gap, and the gap as NaN."""
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | dict | bytes):
        raise CellError(f"{str(cell)[:80]} is neither text nor a number.")
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def as_structure(text: str) -> Any:
    """The list or object that `text` spells, as JSON or as pandas and NumPy write a list of text. Else None."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if _STRINGS.fullmatch(text):
        return [quoted[1:-1] for quoted in re.findall(r"""'[^']*'|"[^"]*\"""", text)]
    return None


def label_of(cell: Any) -> str | None:
    if isinstance(cell, str) and not isinstance(cell, Verbatim) and (structure := as_structure(cell)) is not None:
        cell = structure
    if isinstance(cell, dict):
        cell = cell.get("choices", cell or None)  # Label Studio's form.
    return _only(map(text_of, cell if isinstance(cell, list) else [cell]))


def bit_of(cell: Any) -> bool | None:
    """A one-hot cell's value, however a spreadsheet formats it. None if it is neither 0 nor 1."""
    text = str(cell).strip().lower()
    with suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(text))
    return {"false": False, "true": True}.get(text)


def is_empty(cell: Any) -> bool:
    return not isinstance(cell, list | dict | bytes) and not text_of(cell).strip()


def one_hot_label(cells: Iterable[tuple[str, Any]]) -> str | None:
    """The name of the column that holds 1. Roboflow has a column for the images with no label."""
    chosen = []
    for name, cell in cells:
        if (bit := bit_of(cell)) is None and not is_empty(cell):
            raise CellError(f"the column {name[:40]!r} holds {str(cell)[:40]!r}. Write 1 under the label, else 0.")
        if bit and name.strip().lower() not in ("unlabeled", "unlabelled"):
            chosen.append(name)
    return _only(chosen)


def _only(texts: Iterable[str]) -> str | None:
    labels = list(dict.fromkeys(filter(None, map(tidy, texts))))
    if len(labels) > 1:
        listed = some([repr(label[:40]) for label in labels])
        raise CellError(f"the image has {len(labels)} labels, {listed}. An image can have only one: choose it.")
    return labels[0] if labels else None


def _value(label: str) -> str:
    """What a program makes of the label, if it takes it for a number or a truth value."""
    if match := re.fullmatch(r"([-+]?)(\d+)(?:[.,](\d{1,2})|\.(\d+))?", label):
        fraction = (match[3] or match[4] or "").rstrip("0")
        return f"{match[1].strip('+')}{match[2].lstrip('0')}.{fraction}"
    return label.lower() if label.lower() in ("true", "false") else label


def _by_value(labels: Iterable[str]) -> dict[str, list[str]]:
    found: defaultdict[str, list[str]] = defaultdict(list)
    for label in in_order(labels):
        found[_value(label)].append(label)
    return found


def unify_spellings(examples: Sequence[Example], labels: Collection[str]) -> list[Example]:
    """The examples, with each label spelt as it is in `labels`, where just one of those is the same number.

    Labels that the examples themselves tell apart, as the versions 1.1 and 1.10, stay apart. 1 and 1.0 do not.
    """
    own = {example.label for example in examples if example.label}
    known, changes = _by_value(labels), dict[str, str]()
    for value, spellings in _by_value(own).items():
        others = known.get(value, [])
        if len({re.sub(r"\.0+$", "", label) for label in spellings}) > 1:
            log.warning("These labels are the same number, and are taken as different classes: %s", some(spellings))
        elif len(others) < 2:
            name = (others or spellings)[0]
            changes |= {label: name for label in spellings if label != name}
    if changes:
        log.warning("Taken as one class: %s.", some([f"{label} and {name}" for label, name in changes.items()]))
    return [replace(e, label=changes[e.label]) if e.label in changes else e for e in examples]
