"""Finding the local file for each path, URL or id in a table. Nothing is ever fetched."""

import functools
import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from kcnn.datasets.content import ByContent, content_of
from kcnn.datasets.csv_escaping import unescaped
from kcnn.datasets.table import Table, is_url, names_image
from kcnn.datasets.walking import walk
from kcnn.errors import KcnnError
from kcnn.images.formats import SUFFIXES
from kcnn.text import counted, some

log = logging.getLogger(__name__)

Parts = tuple[str, ...]
"""The folder and file names of a path."""

_ADVICE = "Give the folder that holds them with --images."
_UPLOAD = re.compile(r"(?:/data)?/upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$|/data/upload/\d+/[^/]+$")
"""Label Studio keeps an uploaded file in a folder of its own, with a prefix on its name."""


class Wanted(NamedTuple):
    cell: str
    content: str | None
    """In a table that kcnn wrote, what the file held then."""


def locate(
    table: Table, rows: Sequence[tuple[int, Wanted]], roots: Sequence[Path], places: Sequence[Path]
) -> dict[Wanted, Path]:
    """The file for each numbered row: at its path from one of the `roots`, or else found by its content or its name.

    A row with no match gives a path that does not exist, which is reported with the other unreadable files.
    """
    numbers: dict[Wanted, int] = {}
    for number, wanted in rows:
        numbers.setdefault(wanted, number)
    found = {wanted: path for wanted in numbers if (path := _at_its_path(wanted.cell, roots))}
    _match_contents(table, [wanted for wanted in numbers if wanted.content], found, roots, places)
    # A file of the same name and another content is another image.
    lost = [(number, w) for w, number in numbers.items() if w not in found and not w.content]
    _match_names(table, lost, found, roots)
    if rows and not found:
        first = rows[0][1].cell
        problem = f"None of the images of {table.path}, such as {first[:200]!r}, is in {roots[0]}."
        if is_url(first):
            raise KcnnError(f"{problem} kcnn fetches nothing: download them. {_ADVICE}")
        log.warning("%s %s", problem, _ADVICE)
    return {wanted: found.get(wanted) or _spelled(wanted.cell, roots[0]) for wanted in numbers}


def _match_contents(
    table: Table, rows: Sequence[Wanted], found: dict[Wanted, Path], roots: Sequence[Path], places: Sequence[Path]
) -> None:
    lost = {row: None for row in rows if row not in found or content_of(found[row]) != row.content}
    if not lost:
        return
    index_of, real = functools.cache(ByContent), functools.cache(Path.resolve)
    taken = {real(path.parent) / path.name for row, path in found.items() if row not in lost}
    moved, changed = 0, []
    for row in lost:
        old = _spelled(row.cell, roots[0])
        near = [folder for folder in old.parents[:2] if len(real(folder).parts) > 2]  # Not a whole disk, nor /home.
        folders = [*near[:1], *places, *roots, *near[1:]]
        usable = (folder for folder in folders if os.access(folder, os.R_OK) and folder.is_dir())
        files = (file for folder in usable for file in index_of(folder).take(row.content or "", old.name))
        if file := next((file for file in files if real(file.parent) / file.name not in taken), None):
            found[row], moved = file, moved + 1
            taken.add(real(file.parent) / file.name)
        elif row in found:
            changed.append(str(found[row]))
    if moved:
        log.info("Found %s of %s by content, in a new place.", counted(moved), table.path)
    if changed:
        log.warning("Changed since %s was written, so check their labels: %s", table.path, some(changed))


def _match_names(
    table: Table, lost: Sequence[tuple[int, Wanted]], found: dict[Wanted, Path], roots: Sequence[Path]
) -> None:
    if not lost:
        return
    owners = {path: row.cell for row, path in found.items()}
    folders = {_parts(row.cell)[:-1]: path.parent for row, path in found.items() if not row.content}
    index_of = functools.cache(ByName)
    matched: Counter[Path] = Counter()
    for number, row in lost:
        cell, parts = row.cell, _parts(row.cell)
        if not parts:
            continue
        upload = _UPLOAD.search(unquote(_plain(cell).partition("?")[0]))
        # Where the other files of its folder are at their paths, a file of the same name elsewhere is another image.
        folder = folders.get(parts[:-1]) or _folder_above(cell, table, roots)
        searches = [(folder, False, parts[-1:])] if folder else [(root, True, parts) for root in roots]
        results = (index_of(root, deep).matches(names, upload[1] if upload else None) for root, deep, names in searches)
        matches = next(filter(None, results), [])
        if len(matches) > 1:
            problem = f"{cell[:200]!r} could be any of {some([str(path) for path in matches], 3)}."
            raise table.error(number, f"{problem} Write more of the path, or give the right folder with --images.")
        for path in matches:
            if _spelling(owner := owners.setdefault(path, cell)) != _spelling(cell):
                problem = f"{cell[:200]!r} and {owner[:200]!r} both lead to {path}."
                raise table.error(number, f"{problem} Keep the images in folders like those in the table.")
            found[row] = path
            matched[path.parent] += 1
    if matched:
        places = some([f"{folder} ({count:,})" for folder, count in matched.most_common()])
        log.info("Matched %s of %s by name, in %s.", counted(matched.total()), table.path, places)


def _folder_above(cell: str, table: Table, roots: Sequence[Path]) -> Path | None:
    """The folder of a path such as ../day1/a.jpg, which says that the file is not in the table's own folder."""
    leaves = _plain(cell).startswith("../") and list(roots) == [table.path.parent]
    return _spelled(cell, roots[0]).parent if leaves else None


def _plain(cell: str) -> str:
    """Without the backslashes, and the spaces round it, that a spreadsheet gives a path."""
    return cell.strip().replace("\\", "/")


def _spelled(cell: str, root: Path) -> Path:
    plain = _plain(unescaped(cell))
    return Path(plain) if is_url(plain) or PureWindowsPath(plain).is_absolute() else root / plain


def _at_its_path(cell: str, roots: Sequence[Path]) -> Path | None:
    if is_url(cell):
        return None
    texts = dict.fromkeys((cell, unescaped(cell), _plain(cell), _plain(unescaped(cell))))
    paths = (root / text for root in roots for text in texts)
    return next((path for path in paths if os.path.lexists(path) and not path.is_dir()), None)


def _spelling(cell: str) -> Parts:
    """The names in a cell's path. Of a web address, those in its path, or in the `d` of Label Studio's local files."""
    text = _plain(unescaped(cell))
    if re.match(r"(?i)https?://|file://|/data/(upload/|local-files)", text):
        address, _, query = text.partition("?")
        text = parse_qs(query).get("d", [""])[0] if "/data/local-files" in address else unquote(address)
    return tuple(part for part in text.split("/") if part not in ("", ".", ".."))


def _parts(cell: str) -> Parts:
    """Those of the names that a copy of the files would have too: no drive, host, bucket or folder of uploads."""
    parts = _spelling(cell)
    if _UPLOAD.search("/".join(["", *parts])):
        return parts[-1:]
    if parts and parts[0].endswith(":"):
        return parts[2 if re.match(r"\s*\w[\w+-]+://[^/]", cell) else 1 :]
    return parts


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class _Ending:
    """The files whose paths end in the same `length` names."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.files: list[Path] = []
        self.whole: list[Path] = []
        """Those that have no further folder under the index's root."""
        self._longer: dict[str, _Ending] | None = None

    def add(self, file: Path, depth: int) -> None:
        self.files.append(file)
        if len(file.parts) - depth == self.length:
            self.whole.append(file)

    def longer(self, folder: str, depth: int) -> "_Ending | None":
        if self._longer is None:
            self._longer = defaultdict(lambda: _Ending(self.length + 1))
            for file in self.files:
                if len(file.parts) - depth > self.length:
                    self._longer[fold(file.parts[-self.length - 1])].add(file, depth)
        return self._longer.get(fold(folder))


class ByName:
    """The images in a folder, by each name that a table might have for them."""

    def __init__(self, root: Path, recursive: bool) -> None:
        self.root, self.depth = root, len(root.parts)
        self.endings: defaultdict[tuple[str, str], _Ending] = defaultdict(lambda: _Ending(1))
        for file in walk(root, searching=True) if recursive else sorted(root.glob("[!.]*")):
            if names_image(name := fold(file.name)):
                stem = name.rpartition(".")[0]
                entries = [("name", name), ("upload", re.sub(r"[^-\w.]", "", name.replace(" ", "_")))]
                if file.suffix.lower() in SUFFIXES:  # An id names a photo, and not the clip beside it.
                    entries += [("stem", stem), *([("number", stem.lstrip("0"))] if stem.isdigit() else [])]
                for entry in entries:
                    self.endings[entry].add(file, self.depth)

    def matches(self, parts: Parts, uploaded: str | None) -> list[Path]:
        """The files whose paths end in `parts`, or are an end of them. No folder that both name may differ."""
        name = fold(parts[-1])
        entries = [("name", name), ("stem", name)]
        entries += [("number", name.lstrip("0"))] if name.isdigit() else []  # A spreadsheet drops the zeros of 017.
        entries += [("upload", fold(uploaded))] if uploaded else []
        found = (self._best(self.endings[entry], parts) for entry in entries if entry in self.endings)
        return next(filter(None, found), [])

    def _best(self, ending: _Ending, parts: Parts) -> list[Path]:
        for folder in reversed(parts[:-1]):
            if not (longer := ending.longer(folder, self.depth)):
                # Where there is a folder `dog`, a missing dog/1.jpg is not the 1.jpg beside that folder.
                return [] if os.path.lexists(self.root / folder) else ending.whole
            ending = longer
        return ending.whole or ending.files
