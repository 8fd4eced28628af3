"""The list of classes. It is stored beside the CSV, so that renames and shortcut keys outlast a restart."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from kcnn.datasets.journal import journal_of
from kcnn.errors import KcnnError
from kcnn.files import atomic
from kcnn.text import tidy

MAX_NAME_LENGTH = 200


class ClassEdit(NamedTuple):
    """A change to one place in the list. `old` is None for a new class, and `new` is None for a merged one."""

    place: int
    old: str | None
    new: str | None
    merged_into: str | None = None

    def reversed(self) -> "ClassEdit":
        return ClassEdit(self.place, self.new, self.old)


@dataclass(frozen=True)
class ClassList:
    names: list[str | None] = field(default_factory=list)
    """A class's place is its number, and gives its shortcut key. A merged class leaves None, so no other moves."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """This maps each name that is no longer a class to the name that it was renamed to or merged into."""

    def current(self, name: str) -> str:
        """Return what a class is called after every rename and merge."""
        for _ in self.renamed:
            name = self.renamed.get(name, name)
        return name

    def including(self, names: Iterable[str]) -> "ClassList":
        """Return the list with those of `names` that it lacks added at the end."""
        known = set(self.names)
        added = [name for name in dict.fromkeys(names) if name not in known]
        return ClassList([*self.names, *added], {old: new for old, new in self.renamed.items() if old not in added})

    def edited(self, edit: ClassEdit) -> "ClassList":
        """Return the list after the edit, or as it is if the edit no longer applies."""
        names = [*self.names, *[None] * (edit.place + 1 - len(self.names))]
        if names[edit.place] != edit.old or (edit.new is not None and edit.new in names):
            return self
        names[edit.place] = edit.new
        renamed = {old: new for old, new in self.renamed.items() if old != edit.new}
        if edit.old and (successor := edit.new or edit.merged_into):
            renamed[edit.old] = successor
        return ClassList(names, renamed)

    def following(self, stored: "ClassList") -> "ClassList":
        """Return the list with the changes that another command has stored. Every class keeps its place."""
        names = self.names.copy()
        for place, name in enumerate(self.names):
            if name and (now := stored.current(name)) != name:
                names[place] = None if now in names else now
        return ClassList(names, stored.renamed).including(filter(None, stored.names))


def read_classes(sheet: Path) -> ClassList:
    """Return the stored classes. There are none without the CSV, which the user deletes to start again."""
    path = _path(sheet)
    if not (sheet.exists() and path.exists()):
        return ClassList()
    try:
        stored = json.loads(path.read_bytes())
        return ClassList([*stored["names"]], dict(stored["renamed"]))
    except (ValueError, KeyError, TypeError) as error:
        raise KcnnError(f"{path} is damaged. Delete it: it holds only the classes' order and old names.") from error


def write_classes(sheet: Path, classes: ClassList) -> None:
    """Store the classes in a hidden file, which is readable only by those who can read the CSV."""
    with atomic(_path(sheet), sheet.stat().st_mode & 0o666) as new:
        new.write_text(json.dumps({"format": 1, **asdict(classes)}), "ascii")


def checked_name(text: str) -> str:
    """Return a new class's name in its normal form, and refuse an invalid name."""
    name = tidy(text)
    if not name or len(name) > MAX_NAME_LENGTH or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name):
        raise KcnnError(f"A class's name must be one line of 1 to {MAX_NAME_LENGTH} characters.")
    return name


def _path(sheet: Path) -> Path:
    return journal_of(sheet).with_suffix(".classes")
