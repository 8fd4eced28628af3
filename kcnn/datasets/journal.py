"""A journal of what `kcnn label` has saved to a CSV. It shows when a spreadsheet has saved an older copy over it.

Each save has a number, which goes in the journal and in the changed rows' `saved` column. The highest number in a
copy of the CSV therefore says when that copy was made, however its labels have been edited since.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kcnn.files import relative_path, writing

COLUMN = "saved"


class Entry(NamedTuple):
    """One change to one image's row. A label is None if there is no row, and empty if the row has no label."""

    number: int
    image: str
    """The image's `identity`. The file holds it as a path from the journal's folder, so that a project may move."""
    before: str | None
    after: str | None
    chosen: str | None
    group: str | None


def journal_of(sheet: Path) -> Path:
    """Return the path of the hidden journal beside the CSV, or beside the file that the CSV links to."""
    real = sheet.resolve()
    return real.with_name(f".{real.name[-200:]}.journal")


def last_number(notes: Iterable[Mapping[str, object]]) -> int:
    """Return the number of the latest save in a CSV whose rows have these further cells, or 0 if it has none."""
    found = (re.fullmatch(r"(\d{1,9})(\.0*)?", str(cells.get(COLUMN))) for cells in notes)
    return max((int(match[1]) for match in found if match), default=0)


def append(sheet: Path, entries: Iterable[Entry]) -> None:
    """Add changes to the journal, which is readable only by those who can read the CSV."""
    mode, path = sheet.stat().st_mode & 0o666, journal_of(sheet)
    lines = (json.dumps(each._replace(image=relative_path(Path(each.image), path.parent))) for each in entries)
    with writing(path), open(path, "a", encoding="ascii", opener=lambda name, how: os.open(name, how, mode)) as file:
        file.write("".join(f"\n{line}" for line in lines))


def since(sheet: Path, number: int) -> list[Entry]:
    """Return the changes that were saved after the one with this number, in order."""
    entries, path = [], journal_of(sheet)
    with suppress(OSError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # A crash may have cut a line short.
                if (entry := Entry(*json.loads(line))).number > number:
                    file = path.parent / entry.image
                    entries.append(entry._replace(image=str(file.parent.resolve() / file.name)))
    return entries


def lost(later: Iterable[Entry], labels: Mapping[str, str]) -> list[Entry]:
    """Return the last of the `later` changes to each image whose row in the CSV is still as it was before them.

    `labels` are the CSV's, by identity. A row that the user has edited in another way stays as it is.
    """
    before, last = dict[str, str | None](), dict[str, Entry]()
    for entry in later:
        before.setdefault(entry.image, entry.before)
        last[entry.image] = entry
    return [entry for image, entry in last.items() if before[image] == labels.get(image) != entry.after]
