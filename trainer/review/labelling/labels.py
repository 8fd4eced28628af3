"""The current labels: those that came with the images, overridden by the CSV that every change is saved to."""

import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from kcnn.datasets import Example, SheetRow, journal, read_sheet, write_sheet
from kcnn.datasets.example import identity, in_order
from kcnn.errors import KcnnError
from kcnn.images.sources import file_of, stamp
from kcnn.text import counted
from kcnn.trainer.review.labelling.classes import ClassEdit, checked_name, read_classes, write_classes

log = logging.getLogger(__name__)

Edits = Mapping[str, SheetRow | None]
"""New rows for the CSV, by each image's `identity`. None removes the image's row."""


class StaleError(KcnnError):
    """The page asked to change something that has changed since the page showed it."""


@dataclass(frozen=True)
class _Change:
    """One step that can be undone: the CSV's affected rows before and after."""

    before: Edits
    after: Edits
    class_edit: ClassEdit | None
    """This is set if the step added, renamed or merged a class."""

    def reversed(self) -> "_Change":
        return _Change(self.after, self.before, self.class_edit and self.class_edit.reversed())


class Labels:
    """The label of each image. A change counts only once it is on disk.

    The CSV's other rows and columns are kept, and so are edits that another program makes meanwhile. Labels that a
    spreadsheet drops by saving an older copy are put back. An image's `row` is its position in `examples`, and `sheet`
    holds the CSV's rows by each image's `identity`.
    """

    def __init__(self, examples: Sequence[Example], path: Path, classes: Sequence[str], places: Sequence[Path]) -> None:
        if path.exists() and path.suffix.lower() != ".csv":
            raise KcnnError(f"{path} exists, and is not a .csv file. Choose another --out.")
        self.path, self._places = path, places
        self._identity = functools.partial(identity, real_folder=functools.cache(os.path.realpath))
        self._stamp, self.sheet = stamp(path), self._read()
        known = {self._identity(example): example for example in examples}
        for key, row in self.sheet.items():  # The CSV's other labelled images improve the guesses too.
            if key not in known and row.example.label and (file := file_of(row.example.source)) and file.exists():
                known[key] = replace(row.example, label=None, chosen=None)
        self.examples, self.keys = [*known.values()], [*known]
        self.row_of = {key: row for row, key in enumerate(known)}
        self.stored_classes = stored = read_classes(path)
        self.class_list = stored.including(stored.current(checked_name(name)) for name in classes)
        self._given = {row: example.label for row, example in enumerate(self.examples) if example.label}
        self._history: list[_Change] = []
        self.restored = 0
        """This counts the labels that were put back."""
        self._saves = journal.last_number(row.notes for row in self.sheet.values())
        self._lock = FileLock(journal.journal_of(path).with_suffix(".lock"))
        self._forget_if_deleted()
        if journal.journal_of(path).exists():
            self._stamp = b""
            self.refresh()
        self._update_targets()

    @property
    def classes(self) -> list[str | None]:
        return self.class_list.names

    def refresh(self) -> None:
        """Read the CSV again if another program has changed it, and put back the labels that it has lost."""
        if stamp(self.path) == self._stamp:
            return
        with self._lock:
            now = stamp(self.path)
            self.sheet, self.stored_classes = self._read(), read_classes(self.path)
            self.class_list = self.class_list.following(self.stored_classes)
            labels = {key: row.example.label or "" for key, row in self.sheet.items()}
            later = journal.since(self.path, number := journal.last_number(row.notes for row in self.sheet.values()))
            self._saves = max([self._saves, number, *(entry.number for entry in later)])
            if self.path.exists() and (lost := journal.lost(later, labels)):
                self._store({entry.image: self._restored(entry) for entry in lost})
                self.restored += len(lost)
                log.warning("An older copy was saved over %s. Put back %s.", self.path, counted(len(lost), "label"))
            else:
                self._stamp = now
        self._update_targets()

    def label(self, row: int) -> str | None:
        return self.classes[self.targets[row]] if self.targets[row] >= 0 else None

    def number(self, name: str | None) -> int:
        """Return the position of a class in `classes`."""
        if name is None or name not in self.classes:
            raise StaleError(f"There is no class named {name} any more.")
        return self.classes.index(name)

    def entry(self, row: int) -> SheetRow:
        """Return the image's row in the CSV, or a new row if it has none."""
        example, saved = self.examples[row], self.sheet.get(self.keys[row])
        if saved is None:
            return SheetRow(example)
        group, chosen = saved.example.group or example.group, saved.example.chosen or example.chosen
        return SheetRow(replace(example, label=self.label(row), group=group, chosen=chosen), saved.notes)

    def save(self, entries: Mapping[int, SheetRow], new_class: str | None = None) -> int:
        """Write these images' rows, adding `new_class` if one is given. Return a number for `undo` and `redo`."""
        with self._latest():
            class_edit = ClassEdit(len(self.classes), None, new_class) if new_class else None
            return self._record({self.keys[row]: entry for row, entry in entries.items()}, class_edit)

    def rename(self, old: str, new: str, merge: bool) -> int:
        """Rename a class, or merge it into the existing class `new`. Return a number for `undo` and `redo`."""
        with self._latest():
            number = self.number(old)
            if merge != (new in self.classes) or new == old:
                raise StaleError("The classes have changed in another tab.")
            entries = {key: row for key, row in self.sheet.items() if row.example.label == old}
            entries |= {self.keys[row]: self.entry(row) for row in np.flatnonzero(self.targets == number).tolist()}
            edits = {key: replace(row, example=replace(row.example, label=new)) for key, row in entries.items()}
            return self._record(edits, ClassEdit(number, old, None, new) if merge else ClassEdit(number, old, new))

    def undo(self, number: int) -> None:
        """Revert the change with this number, unless its labels have been changed since."""
        self._replay(self._change(number).reversed())

    def redo(self, number: int) -> None:
        """Make a change again after `undo`, unless its labels have been changed since."""
        self._replay(self._change(number))

    def _change(self, number: int) -> _Change:
        if not 0 <= number < len(self._history):
            raise StaleError("There is no such change.")
        return self._history[number]

    def _replay(self, change: _Change) -> None:
        with self._latest():
            renamed = (self.class_list.edited(change.class_edit) if change.class_edit else self.class_list).renamed
            is_changed = any(_label_of(self.sheet.get(key)) != _label_of(row) for key, row in change.before.items())
            if is_changed or any(_label_of(row) in renamed for row in change.after.values()):
                raise StaleError("Those labels have been changed since, in another tab or in the file.")
            self._write(change)

    def _record(self, edits: Edits, class_edit: ClassEdit | None) -> int:
        self._write(change := _Change({key: self.sheet.get(key) for key in edits}, edits, class_edit))
        self._history.append(change)
        return len(self._history) - 1

    @contextmanager
    def _latest(self) -> Iterator[None]:
        """Hold the CSV as it is now. Another `kcnn label` may be writing to it too."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock:
            self.refresh()
            yield

    def _forget_if_deleted(self) -> None:
        """Drop the journal of a CSV that was deleted to start again. A poll must not: editors save by renaming."""
        if not self.path.exists():
            journal.journal_of(self.path).unlink(missing_ok=True)

    def _write(self, change: _Change) -> None:
        self._forget_if_deleted()
        self._saves += 1
        entries = [_entry(self._saves, key, self.sheet.get(key), row) for key, row in change.after.items()]
        self._store({key: row and _numbered(row, self._saves) for key, row in change.after.items()})
        if change.class_edit:
            self.class_list = self.class_list.edited(change.class_edit)
        self._update_targets()
        try:
            journal.append(self.path, entries)
            if self.class_list != self.stored_classes:
                write_classes(self.path, self.class_list)
                self.stored_classes = self.class_list
        except OSError as error:  # The labels are in the CSV, so the page must not be told that they were not saved.
            log.warning("The labels are saved, but %s could not be written: %s.", error.filename, error.strerror)

    def _store(self, edits: Edits) -> None:
        sheet = {key: row for key, row in {**self.sheet, **edits}.items() if row}
        write_sheet(self.path, sheet.values())
        self.sheet, self._stamp = sheet, stamp(self.path)

    def _restored(self, entry: journal.Entry) -> SheetRow | None:
        """Return the image's row as it was after the journal's entry, with any notes that the CSV has for it now."""
        own = self.examples[self.row_of[entry.image]] if entry.image in self.row_of else None
        row = self.sheet.get(entry.image) or SheetRow(own or Example(entry.image, Path(entry.image)))
        example = replace(row.example, label=entry.after or None, chosen=entry.chosen, group=entry.group)
        return None if entry.after is None else _numbered(replace(row, example=example), entry.number)

    def _read(self) -> dict[str, SheetRow]:
        sheet: dict[str, SheetRow] = {}
        for row in read_sheet(self.path, self._places):
            key = self._identity(row.example)
            if row.example.label or key not in sheet:  # As in training, the last label wins.
                sheet[key] = row
        return sheet

    def _update_targets(self) -> None:
        saved = {key: label for key, row in self.sheet.items() if (label := row.example.label)}
        labels = self._given | {self.row_of[key]: label for key, label in saved.items() if key in self.row_of}
        self.class_list = self.class_list.including(in_order({*labels.values(), *saved.values()}))
        numbers = {name: number for number, name in enumerate(self.classes)}
        self.targets = np.full(len(self.examples), -1, np.int64)
        """Each image's class number, or -1. Every change makes a new array, so `is` tells whether any was made."""
        self.targets[[*labels]] = [numbers[label] for label in labels.values()]


def _entry(number: int, key: str, before: SheetRow | None, after: SheetRow | None) -> journal.Entry:
    """Return the journal's entry for a change to one row."""
    was, now = ((row.example.label or "") if row else None for row in (before, after))
    chosen, group = (after.example.chosen, after.example.group) if after else (None, None)
    return journal.Entry(number, key, was, now, chosen, group)


def _numbered(row: SheetRow, number: int) -> SheetRow:
    return replace(row, notes={**row.notes, journal.COLUMN: number})


def _label_of(row: SheetRow | None) -> str | None:
    return row.example.label if row else None
