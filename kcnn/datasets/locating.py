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

from kcnn.datasets.content import ContentIndex, content_of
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
"""Matches Label Studio's path for an uploaded file, which has a folder of its own and a prefix on its name."""


class ImageCell(NamedTuple):
    """How a row of a table names its image."""

    cell: str
    content: str | None
    """The file's size and hash when kcnn wrote the table. Other tables have none."""


def locate(
    table: Table, rows: Sequence[tuple[int, ImageCell]], roots: Sequence[Path], places: Sequence[Path]
) -> dict[ImageCell, Path]:
    """Return the file for each numbered row: at its path from one of the `roots`, or else found by content or by name.

    `places` are more folders to search by content. A row with no match gets a path that does not exist, which is later
    reported with the other unreadable files.
    """
    numbers: dict[ImageCell, int] = {}
    for number, wanted in rows:
        numbers.setdefault(wanted, number)
    found = {wanted: path for wanted in numbers if (path := _file_at_path(wanted.cell, roots))}
    _match_contents(table, [wanted for wanted in numbers if wanted.content], found, roots, places)
    # A row that has a hash is never matched by name: a file with the same name and other content is another image.
    lost = [(number, w) for w, number in numbers.items() if w not in found and not w.content]
    _match_names(table, lost, found, roots)
    if rows and not found:
        first = rows[0][1].cell
        problem = f"None of the images of {table.path}, such as {first[:200]!r}, is in {roots[0]}."
        if is_url(first):
            raise KcnnError(f"{problem} kcnn fetches nothing: download them. {_ADVICE}")
        log.warning("%s %s", problem, _ADVICE)
    return {wanted: found.get(wanted) or _literal_path(wanted.cell, roots[0]) for wanted in numbers}


def _match_contents(
    table: Table, rows: Sequence[ImageCell], found: dict[ImageCell, Path], roots: Sequence[Path], places: Sequence[Path]
) -> None:
    """Update `found` for each row whose file has moved or changed, by searching for a file with the row's hash."""
    lost = {row: None for row in rows if row not in found or content_of(found[row]) != row.content}
    if not lost:
        return
    index_of, real = functools.cache(ContentIndex), functools.cache(Path.resolve)
    taken = {real(path.parent) / path.name for row, path in found.items() if row not in lost}
    moved, changed = 0, []
    for row in lost:
        old = _literal_path(row.cell, roots[0])
        # Never search a whole disk, or /home.
        near = [folder for folder in old.parents[:2] if len(real(folder).parts) > 2]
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
    table: Table, lost: Sequence[tuple[int, ImageCell]], found: dict[ImageCell, Path], roots: Sequence[Path]
) -> None:
    """Add to `found` the file whose path best matches each `lost` row's, and refuse an ambiguous match."""
    if not lost:
        return
    owners = {path: row.cell for row, path in found.items()}
    folders = {_portable_names(row.cell)[:-1]: path.parent for row, path in found.items() if not row.content}
    index_of = functools.cache(NameIndex)
    matched: Counter[Path] = Counter()
    for number, row in lost:
        cell, parts = row.cell, _portable_names(row.cell)
        if not parts:
            continue
        upload = _UPLOAD.search(unquote(_with_slashes(cell).partition("?")[0]))
        # If other rows were found in this row's folder, search only there: the same name elsewhere is another image.
        folder = folders.get(parts[:-1]) or _outside_folder(cell, table, roots)
        searches = [(folder, False, parts[-1:])] if folder else [(root, True, parts) for root in roots]
        results = (index_of(root, deep).matches(names, upload[1] if upload else None) for root, deep, names in searches)
        matches = next(filter(None, results), [])
        if len(matches) > 1:
            problem = f"{cell[:200]!r} could be any of {some([str(path) for path in matches], 3)}."
            raise table.error(number, f"{problem} Write more of the path, or give the right folder with --images.")
        for path in matches:
            if _path_names(owner := owners.setdefault(path, cell)) != _path_names(cell):
                problem = f"{cell[:200]!r} and {owner[:200]!r} both lead to {path}."
                raise table.error(number, f"{problem} Keep the images in folders like those in the table.")
            found[row] = path
            matched[path.parent] += 1
    if matched:
        places = some([f"{folder} ({count:,})" for folder, count in matched.most_common()])
        log.info("Matched %s of %s by name, in %s.", counted(matched.total()), table.path, places)


def _outside_folder(cell: str, table: Table, roots: Sequence[Path]) -> Path | None:
    """Return the folder of a path such as ../day1/a.jpg that leaves the table's folder, and otherwise None."""
    leaves = _with_slashes(cell).startswith("../") and list(roots) == [table.path.parent]
    return _literal_path(cell, roots[0]).parent if leaves else None


def _with_slashes(cell: str) -> str:
    """Return the path with forward slashes, and without the spaces that a spreadsheet may leave around it."""
    return cell.strip().replace("\\", "/")


def _literal_path(cell: str, root: Path) -> Path:
    """Return the path that a cell spells, relative to `root`, whether or not a file is there."""
    plain = _with_slashes(unescaped(cell))
    return Path(plain) if is_url(plain) or PureWindowsPath(plain).is_absolute() else root / plain


def _file_at_path(cell: str, roots: Sequence[Path]) -> Path | None:
    """Return the file that is exactly at the cell's path from one of the `roots`, if there is one."""
    if is_url(cell):
        return None
    texts = dict.fromkeys((cell, unescaped(cell), _with_slashes(cell), _with_slashes(unescaped(cell))))
    paths = (root / text for root in roots for text in texts)
    return next((path for path in paths if os.path.lexists(path) and not path.is_dir()), None)


def _path_names(cell: str) -> Parts:
    """Split a cell's path into names. For a URL use its path, or the `d` parameter of Label Studio's local files."""
    text = _with_slashes(unescaped(cell))
    if re.match(r"(?i)https?://|file://|/data/(upload/|local-files)", text):
        address, _, query = text.partition("?")
        text = parse_qs(query).get("d", [""])[0] if "/data/local-files" in address else unquote(address)
    return tuple(part for part in text.split("/") if part not in ("", ".", ".."))


def _portable_names(cell: str) -> Parts:
    """Return the names in a cell's path that a local copy would keep: no drive, host, bucket or upload folder."""
    parts = _path_names(cell)
    if _UPLOAD.search("/".join(["", *parts])):
        return parts[-1:]
    if parts and parts[0].endswith(":"):
        return parts[2 if re.match(r"\s*\w[\w+-]+://[^/]", cell) else 1 :]
    return parts


def _folded(name: str) -> str:
    """Return the name in a form that ignores case and how accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


class _PathEnding:
    """A node of a suffix tree: the files whose paths end in the same `length` names."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.files: list[Path] = []
        self.whole: list[Path] = []
        """The files whose whole path under the index's root is this ending."""
        self._longer: dict[str, _PathEnding] | None = None

    def add(self, file: Path, depth: int) -> None:
        self.files.append(file)
        if len(file.parts) - depth == self.length:
            self.whole.append(file)

    def longer(self, folder: str, depth: int) -> "_PathEnding | None":
        """Return the node for this ending with `folder` before it, if any file has that ending."""
        if self._longer is None:
            self._longer = defaultdict(lambda: _PathEnding(self.length + 1))
            for file in self.files:
                if len(file.parts) - depth > self.length:
                    self._longer[_folded(file.parts[-self.length - 1])].add(file, depth)
        return self._longer.get(_folded(folder))


class NameIndex:
    """The images under a folder, indexed by each name that a table might use for them."""

    def __init__(self, root: Path, recursive: bool) -> None:
        self.root, self.depth = root, len(root.parts)
        self.endings: defaultdict[tuple[str, str], _PathEnding] = defaultdict(lambda: _PathEnding(1))
        for file in walk(root, searching=True) if recursive else sorted(root.glob("[!.]*")):
            if names_image(name := _folded(file.name)):
                stem = name.rpartition(".")[0]
                entries = [("name", name), ("upload", re.sub(r"[^-\w.]", "", name.replace(" ", "_")))]
                if file.suffix.lower() in SUFFIXES:  # An id names a photo, never the clip beside it.
                    entries += [("stem", stem), *([("number", stem.lstrip("0"))] if stem.isdigit() else [])]
                for entry in entries:
                    self.endings[entry].add(file, self.depth)

    def matches(self, parts: Parts, uploaded: str | None) -> list[Path]:
        """Return the files whose paths end in `parts`, or are themselves an ending of `parts`.

        `uploaded` is the file's name without Label Studio's prefix, if it has one.
        """
        name = _folded(parts[-1])
        entries = [("name", name), ("stem", name)]
        entries += [("number", name.lstrip("0"))] if name.isdigit() else []  # A spreadsheet drops the zeros of 017.
        entries += [("upload", _folded(uploaded))] if uploaded else []
        found = (self._best(self.endings[entry], parts) for entry in entries if entry in self.endings)
        return next(filter(None, found), [])

    def _best(self, ending: _PathEnding, parts: Parts) -> list[Path]:
        """Return the files that share the longest ending with `parts`, without contradicting any of its folders."""
        for folder in reversed(parts[:-1]):
            if not (longer := ending.longer(folder, self.depth)):
                # If a folder `dog` exists, a missing dog/1.jpg is not the 1.jpg beside that folder.
                return [] if os.path.lexists(self.root / folder) else ending.whole
            ending = longer
        return ending.whole or ending.files
