"""A journal of what `kcnn label` has saved to a CSV. It shows when a spreadsheet has saved an older copy over it."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kcnn.files import writing


class Entry(NamedTuple):
    """One change to one image's row. A label is None if there is no row, and empty if the row has no label."""

    image: str
    """The image's `identity`."""
    before: str | None
    after: str | None
    chosen: str | None


def journal_of(sheet: Path) -> Path:
    """Return the path of the hidden journal beside the CSV, or beside the file that the CSV links to."""
    real = sheet.resolve()
    return real.with_name(f".{real.name[-200:]}.journal")


def append(sheet: Path, entries: Iterable[Entry]) -> None:
    """Add changes to the journal, which is readable only by those who can read the CSV."""
    mode, path = sheet.stat().st_mode & 0o666, journal_of(sheet)
    with (
        writing(path),
        open(path, "a", encoding="ascii", opener=lambda name, flags: os.open(name, flags, mode)) as file,
    ):
        file.write("".join(f"\n{json.dumps(entry)}" for entry in entries))


def lost(sheet: Path, labels: Mapping[str, str]) -> list[Entry]:
    """Return the last change of each image whose row has gone back in time. `labels` are the CSV's, by identity.

    An older copy lacks all the changes since it was opened. So a row is taken as lost only if the CSV has no later
    change either. Any other difference is the user's own edit.
    """
    entries, states = _read(sheet), dict[str, list[str | None]]()
    for entry in entries:
        states.setdefault(entry.image, [entry.before]).append(entry.after)
    missing: dict[str, Entry] = {}
    for entry in reversed(entries):
        label, (*earlier, last) = labels.get(entry.image), states[entry.image]
        if label == entry.after and label != earlier[0]:
            break
        if label != last and label in earlier:
            missing.setdefault(entry.image, entry)
    return [*missing.values()][::-1]


def _read(sheet: Path) -> list[Entry]:
    entries = []
    with suppress(OSError):
        for line in journal_of(sheet).read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # A crash may have cut a line short.
                entries.append(Entry(*json.loads(line)))
    return entries
