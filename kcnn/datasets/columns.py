"""Choosing which columns of a table hold the paths, labels, groups and splits."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from kcnn.datasets.labels import bit_of, is_empty
from kcnn.datasets.settings import Layout
from kcnn.datasets.table import Table, column_key, names_image
from kcnn.errors import KcnnError
from kcnn.text import some

log = logging.getLogger(__name__)

ONE_HOT_FILE = "_classes.csv"
"""In this file from Roboflow, each column after the first is a class, whatever its name."""
_IDS = ("imageid", "imgid", "photoid", "fileid", "idcode", "id")
_URLS = ("imageurl", "imageuri", "imagegcsuri", "gcsfilepath", "url", "uri")
WEAK_NAMES = (*_URLS, *_IDS)
"""These names may mean the path column, but often mean something else."""
_SHEET_COLUMNS = ("chosen", "content", "frame")
"""The extra columns of the tables that kcnn writes."""
# Each column's usual names, in tiers. An earlier tier wins, and two columns from the same tier are ambiguous.
_USUAL_NAMES: dict[str, tuple[tuple[str, ...], ...]] = {
    "path": (
        ("path",),
        ("filepath", "imagepath", "imgpath", "file", "filename", "imagefile", "imagename", "image", "img"),
        _URLS,
        _IDS[:-1],
        _IDS[-1:],
    ),
    "label": (("label",), ("labels", "class", "classname", "category", "target"), ("choice",)),
    "group": (("group",),),
    "split": (("split",), ("mluse",)),
}


class ColumnError(KcnnError):
    """A table lacks a column that is needed, or has two that could be it."""


@dataclass(frozen=True)
class Columns:
    """The position of each kind of column in a table. `one_hot` has a column for each class, in place of `label`."""

    path: int
    label: int | None = None
    group: int | None = None
    split: int | None = None
    chosen: int | None = None
    content: int | None = None
    frame: int | None = None
    one_hot: Sequence[int] = ()


def column_names(kind: str, flag: str | None, strict: bool) -> tuple[tuple[str, ...], ...]:
    """Return the tiers of names that a column of this `kind` may have. `flag` is the name that the user gave."""
    usual = () if flag and strict else _USUAL_NAMES[kind]
    return ((column_key(flag),), *usual) if flag else usual


def choose_columns(table: Table, layout: Layout, labelled: bool, strict: bool) -> Columns:
    """Find the table's columns, or raise ColumnError. `read_dataset` explains `labelled` and `strict`."""
    if table.path.name == ONE_HOT_FILE and len(table.header) > 1 and not (strict and layout.label_column):
        return Columns(0, one_hot=range(1, len(table.header)) if labelled else ())
    flags = {"path": layout.path_column, "label": layout.label_column, "group": layout.group_column, "split": None}
    if not labelled:
        del flags["label"]
    found: dict[str, int] = {}
    for kind, flag in flags.items():
        column = _find_column(table, kind, flag, strict, taken=[] if flag else list(found.values()))
        if column is not None:
            found[kind] = column
        elif kind == "path" or (flag and strict):
            raise _missing_column(table, kind, flag)
    one_hot = _one_hot_columns(table, found) if labelled and "label" not in found else ()
    taken = {*found.values(), *one_hot}
    own = {
        column_key(name): column
        for column, name in enumerate(table.header)
        if column_key(name) in _SHEET_COLUMNS and column not in taken
    }
    return Columns(**found, **own, one_hot=one_hot)


def _find_column(table: Table, kind: str, flag: str | None, strict: bool, taken: list[int]) -> int | None:
    """Return the position of the column of this `kind`, skipping the `taken` columns, or None if there is none."""
    tiers = list(column_names(kind, flag, strict))
    if kind in table.marked and not (flag and strict):
        tiers.insert(bool(flag), (column_key(table.marked[kind]),))
    for names in tiers:
        found = [
            column for column, name in enumerate(table.header) if column_key(name) in names and column not in taken
        ]
        if len(found) > 1:
            raise ColumnError(
                f"{table.path} has {len(found)} columns that could hold the {kind}: "
                f"{quoted([table.header[column] for column in found])}. "
                f"Rename one{'' if kind == 'split' else f', or choose with --{kind}-column'}."
            )
        if found:
            is_id = kind == "path" and names[0] in _IDS and names[0] != column_key(flag or "")
            return None if is_id and _other_column_has_paths(table, found[0]) else found[0]
    return None


def _other_column_has_paths(table: Table, column: int) -> bool:
    """Return whether image names are in another column and not in this one, so that this `id` is only a row number."""
    first = [isinstance(cell, str) and names_image(cell) for _, cells in table.rows[:1] for cell in cells]
    return any(first) and not first[column]


def _one_hot_columns(table: Table, found: dict[str, int]) -> list[int]:
    """Return the class columns of a table that has no label column. All its unused columns must hold 0 or 1."""
    others = [
        i for i, name in enumerate(table.header) if i not in found.values() and column_key(name) not in ("", *_IDS)
    ]
    filled = {column: [cells[column] for _, cells in table.rows if not is_empty(cells[column])] for column in others}
    # A column counts if most of its cells are 0 or 1. A stray cell is refused later, with its row's number.
    bits = [column for column, cells in filled.items() if 2 * sum(bit_of(c) is not None for c in cells) > len(cells)]
    names = quoted([table.header[column] for column in bits])
    if len(bits) < 2:
        raise _missing_column(table, "label", None)
    if rest := [table.header[column] for column in others if filled[column] and column not in bits]:
        raise ColumnError(
            f"{table.path} has no column named 'label'. If the columns {names} are classes, with 1 under each image's "
            f"label, delete those that hold other values: {quoted(rest)}. If not, name the labels with --label-column."
        )
    log.info("%s has no label column. Each image's label is the column that holds 1: %s.", table.path, names)
    return bits


def _missing_column(table: Table, kind: str, flag: str | None) -> ColumnError:
    return ColumnError(
        f"{table.path} has no column named {flag or kind!r}. Choose one of {quoted(table.header)} with --{kind}-column."
    )


def quoted(names: Sequence[str]) -> str:
    """Format the first few names, each in quotes, for a message."""
    return some([repr(name[:40]) for name in names if name], 12)
