"""The labels so far: those that the images came with, and over them the CSV's. A change is on disk before it counts."""

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kcnn.datasets import Example, SheetRow, read_sheet, write_sheet
from kcnn.datasets.example import identity, in_order
from kcnn.errors import KcnnError
from kcnn.images.sources import file_of, stamp
from kcnn.text import tidy

LONGEST_NAME = 200
Edits = Mapping[str, SheetRow | None]
"""By each image's `identity`. None stands for no row."""


class StaleError(KcnnError):
    """The page asked for a change to something that is no longer as it showed it."""


@dataclass(frozen=True)
class _Change:
    before: Edits
    after: Edits
    slot: tuple[int, str | None, str | None] | None
    """The number of a class that it made, renamed or merged, with the name before and after."""


class Labels:
    """Edits that someone else makes to the CSV meanwhile are kept, as are its other columns and rows."""

    def __init__(self, examples: Sequence[Example], path: Path, classes: Sequence[str], places: Sequence[Path]) -> None:
        if path.exists() and path.suffix.lower() != ".csv":
            raise KcnnError(f"{path} exists, and is not a .csv file. Choose another --out.")
        self.path, self._places = path, places
        self._identity: Callable[[Example], str] = functools.partial(
            identity, real_folder=functools.cache(os.path.realpath)
        )
        self._stamp, self.sheet = stamp(path), self._read()
        known = {self._identity(example): example for example in examples}
        for key, row in self.sheet.items():  # Labels of other images teach the teacher too.
            if key not in known and row.example.label and (file := file_of(row.example.source)) and file.exists():
                known[key] = replace(row.example, label=None, chosen=None)
        self.examples, self.keys = [*known.values()], [*known]
        self.row_of = {key: row for row, key in enumerate(known)}
        self.classes: list[str | None] = [*dict.fromkeys(map(checked_name, classes))]
        """A class keeps its place, and so its key. One that was merged away leaves None."""
        self._given = {row: example.label for row, example in enumerate(self.examples) if example.label}
        self._history: list[_Change] = []
        self._count()

    def refresh(self) -> None:
        if (now := stamp(self.path)) != self._stamp:
            self.sheet, self._stamp = self._read(), now
            self._count()

    def label(self, row: int) -> str | None:
        return self.classes[self.targets[row]] if self.targets[row] >= 0 else None

    def number(self, name: str | None) -> int:
        if name is None or name not in self.classes:
            raise StaleError(f"There is no class named {name} any more.")
        return self.classes.index(name)

    def entry(self, row: int) -> SheetRow:
        """The image's row in the CSV, or the one that it would start from."""
        example, saved = self.examples[row], self.sheet.get(self.keys[row])
        if saved is None:
            return SheetRow(example)
        group, chosen = saved.example.group or example.group, saved.example.chosen or example.chosen
        return SheetRow(replace(example, label=self.label(row), group=group, chosen=chosen), saved.notes)

    def save(self, entries: Mapping[int, SheetRow], new_class: str | None = None) -> int:
        """Returns the change's number, for `undo`."""
        slot = (len(self.classes), None, new_class) if new_class else None
        return self._change({self.keys[row]: entry for row, entry in entries.items()}, slot)

    def rename(self, old: str, new: str, merge: bool) -> int:
        number = self.number(old)
        if merge != (new in self.classes) or new == old:
            raise StaleError("The classes have changed in another tab.")
        entries = {key: row for key, row in self.sheet.items() if row.example.label == old}
        entries |= {self.keys[row]: self.entry(row) for row in np.flatnonzero(self.targets == number).tolist()}
        edits = {key: replace(row, example=replace(row.example, label=new)) for key, row in entries.items()}
        return self._change(edits, (number, old, None if merge else new))

    def undo(self, number: int) -> int:
        if not 0 <= number < len(self._history):
            raise StaleError("There is no such change.")
        change = self._history[number]
        if any(_label_of(self.sheet.get(key)) != _label_of(row) for key, row in change.after.items()):
            raise StaleError("Those labels have been changed since, in another tab or in the file.")
        classes = self.classes.copy()
        if change.slot:
            place, old, new = change.slot
            if classes[place] == new and (old is None or old not in classes):
                classes[place] = old
        self._write(change.before, classes)
        return number

    def _change(self, edits: Edits, slot: tuple[int, str | None, str | None] | None) -> int:
        change, classes = _Change({key: self.sheet.get(key) for key in edits}, edits, slot), self.classes.copy()
        if slot:
            classes[slot[0] : slot[0] + 1] = [slot[2]]
        self._write(edits, classes)
        self._history.append(change)
        return len(self._history) - 1

    def _write(self, edits: Edits, classes: list[str | None]) -> None:
        sheet = {key: row for key, row in {**self.sheet, **edits}.items() if row}
        write_sheet(self.path, sheet.values())
        self.sheet, self._stamp, self.classes = sheet, stamp(self.path), classes
        self._count()

    def _read(self) -> dict[str, SheetRow]:
        sheet: dict[str, SheetRow] = {}
        for row in read_sheet(self.path, self._places):
            key = self._identity(row.example)
            if row.example.label or key not in sheet:  # As in training, the last label wins.
                sheet[key] = row
        return sheet

    def _count(self) -> None:
        saved = {key: label for key, row in self.sheet.items() if (label := row.example.label)}
        labels = self._given | {self.row_of[key]: label for key, label in saved.items() if key in self.row_of}
        self.classes += in_order({*labels.values(), *saved.values()}.difference(self.classes))
        numbers = {name: number for number, name in enumerate(self.classes)}
        self.targets = np.full(len(self.examples), -1, np.int64)
        """Each image's place in `classes`, or -1. Every change makes a new array."""
        self.targets[[*labels]] = [numbers[label] for label in labels.values()]


def checked_name(text: str) -> str:
    name = tidy(text)
    if not name or len(name) > LONGEST_NAME or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name):
        raise KcnnError(f"A class's name must be one line of 1 to {LONGEST_NAME} characters.")
    return name


def _label_of(row: SheetRow | None) -> str | None:
    return row.example.label if row else None
