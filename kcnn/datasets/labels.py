"""Reading one label from a table's cells, and unifying labels that programs spell differently, such as 1 and 1.0."""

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
    """A cell is invalid. The caller adds the file and the row to the message."""


def text_of(cell: Any) -> str:
    """Return a scalar cell as text. In a column with a gap, pandas writes integers as floats and the gap as NaN."""
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | dict | bytes):
        raise CellError(f"{str(cell)[:80]} is neither text nor a number.")
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def parse_structure(text: str) -> Any:
    """Parse `text` as a JSON list or object, or as a list that pandas or NumPy wrote. Return None for other text."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if _STRINGS.fullmatch(text):
        return [quoted[1:-1] for quoted in re.findall(r"""'[^']*'|"[^"]*\"""", text)]
    return None


def label_of(cell: Any) -> str | None:
    """Return the label in a cell, which may be text, a number or a list of one label. An empty cell gives None."""
    if isinstance(cell, str) and not isinstance(cell, Verbatim) and (structure := parse_structure(cell)) is not None:
        cell = structure
    if isinstance(cell, dict):
        cell = cell.get("choices", cell or None)  # Label Studio writes {"choices": [LABEL]}.
    return _single_label(map(text_of, cell if isinstance(cell, list) else [cell]))


def bit_of(cell: Any) -> bool | None:
    """Return a one-hot cell's value, however a spreadsheet formats it, or None if it is neither 0 nor 1."""
    text = str(cell).strip().lower()
    with suppress(ValueError):
        return {0.0: False, 1.0: True}.get(float(text))
    return {"false": False, "true": True}.get(text)


def is_empty(cell: Any) -> bool:
    return not isinstance(cell, list | dict | bytes) and not text_of(cell).strip()


def one_hot_label(cells: Iterable[tuple[str, Any]]) -> str | None:
    """Return the name of the column that holds 1. Roboflow's `Unlabeled` column gives None."""
    chosen = []
    for name, cell in cells:
        if (bit := bit_of(cell)) is None and not is_empty(cell):
            raise CellError(f"the column {name[:40]!r} holds {str(cell)[:40]!r}. Write 1 under the label, else 0.")
        if bit and name.strip().lower() not in ("unlabeled", "unlabelled"):
            chosen.append(name)
    return _single_label(chosen)


def _single_label(texts: Iterable[str]) -> str | None:
    """Return the one distinct label among `texts`, or None if all are empty. Several labels are refused."""
    labels = list(dict.fromkeys(filter(None, map(tidy, texts))))
    if len(labels) > 1:
        listed = some([repr(label[:40]) for label in labels])
        raise CellError(f"the image has {len(labels)} labels, {listed}. An image can have only one: choose it.")
    return labels[0] if labels else None


def _canonical_value(label: str) -> str:
    """Return one spelling for all the labels that a program would read as the same number or boolean."""
    if match := re.fullmatch(r"([-+]?)(\d+)(?:[.,](\d{1,2})|\.(\d+))?", label):
        fraction = (match[3] or match[4] or "").rstrip("0")
        return f"{match[1].strip('+')}{match[2].lstrip('0')}.{fraction}"
    return label.lower() if label.lower() in ("true", "false") else label


def _group_by_value(labels: Iterable[str]) -> dict[str, list[str]]:
    found: defaultdict[str, list[str]] = defaultdict(list)
    for label in in_order(labels):
        found[_canonical_value(label)].append(label)
    return found


def unify_spellings(examples: Sequence[Example], labels: Collection[str]) -> list[Example]:
    """Respell each example's label as it is in `labels`, where exactly one of those is the same number.

    pandas writes 1 as 1.0, and a spreadsheet writes 007 as 7. Labels that the examples themselves distinguish, such as
    the versions 1.1 and 1.10, stay separate, but 1 and 1.0 never do.
    """
    own = {example.label for example in examples if example.label}
    known, changes = _group_by_value(labels), dict[str, str]()
    for value, spellings in _group_by_value(own).items():
        others = known.get(value, [])
        if len({re.sub(r"\.0+$", "", label) for label in spellings}) > 1:
            log.warning("These labels are the same number, and are taken as different classes: %s", some(spellings))
        elif len(others) < 2:
            name = (others or spellings)[0]
            changes |= {label: name for label in spellings if label != name}
    if changes:
        log.warning("Taken as one class: %s.", some([f"{label} and {name}" for label, name in changes.items()]))
    return [replace(e, label=changes[e.label]) if e.label in changes else e for e in examples]
