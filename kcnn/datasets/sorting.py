"""Copying or linking images into class folders, without moving or overwriting anything."""

import functools
import hashlib
import os
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kcnn.errors import KcnnError, printable
from kcnn.files import mode_for_copy, writing
from kcnn.text import counted, some

FLAGGED = "unlabeled"
"""Flagged images go into this folder, whose images `kcnn train` reads as unlabelled."""
MAX_NAME_BYTES = 200
"""Names are cut to this length, which leaves room for a unique ending under the usual limit of 255 bytes."""
# Matches what some file system refuses or hides: special characters, a leading dot, a final dot or space, or a device.
_UNSAFE = re.compile(
    r'[\x00-\x1f<>:"/\\|?*\ud800-\udfff]|^\.|[. ]\Z|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|\Z)).', re.IGNORECASE
)


class Sorter:
    """Places each image of `--sort-into` in the folder of its predicted label under `root`."""

    def __init__(self, root: Path, labels: Sequence[str], link: bool) -> None:
        if root.exists() and not root.is_dir():
            raise KcnnError(f"--sort-into is {root}, which is a file. Give a folder.")
        self.root, self.link, self.folders = root, link, folder_names(labels)
        self._counts: Counter[str] = Counter()
        self._used: set[str] = set()
        self._names: dict[Path, tuple[int, set[bytes]]] = {}
        """For each file name that is taken: the next number to try, and the hashes of the earlier files."""

    def place(self, source: Path, label: str, flagged: bool) -> None:
        """Copy or link an image into its label's folder. A name clash adds a number, and a duplicate is skipped."""
        folder = self.root / (FLAGGED if flagged else "") / self.folders[label]
        folder.mkdir(parents=True, exist_ok=True)
        self._used.add(label)
        number, contents = self._names.get(first := folder / source.name, (1, set[bytes]()))
        content = functools.cache(lambda: _digest(source))
        while not (contents and content() in contents):
            target = first if number == 1 else folder / f"{_truncated(source.stem)}-{number}{source.suffix}"
            try:
                self._create(source, target)
            except FileExistsError:
                contents.add(_digest(target) if target.is_file() else b"")
                number += 1
                self._names[first] = number, contents
            else:
                self._counts.update(placed=1, numbered=number > 1, flagged=flagged)
                return
        self._counts["present"] += 1

    def summary(self) -> str:
        counts = self._counts
        renamed = [f"{label!r} as {name}" for label, name in self.folders.items() if label in self._used - {name}]
        notes = {
            f"Flagged, and so under {self.root / FLAGGED}: {counts['flagged']:,}.": counts["flagged"],
            f"Given a number, since another file had the name: {counts['numbered']:,}.": counts["numbered"],
            f"There already: {counts['present']:,}.": counts["present"],
            f"These labels cannot name a folder, and are written differently: {some(renamed)}.": len(renamed),
        }
        done = f"{'Linked' if self.link else 'Copied'} {counted(counts['placed'])} into {self.root}."
        return printable(" ".join([done, "The folders are model-labelled.", *filter(notes.get, notes)]))

    def _create(self, source: Path, target: Path) -> None:
        """Copy or link `source` to `target`. Raise FileExistsError if `target` exists, even if it has just appeared."""
        if self.link:
            target.symlink_to(source.resolve())
            return
        mode = mode_for_copy(source, target.parent)
        copy = open(target, "xb", opener=lambda path, flags: os.open(path, flags, mode))  # noqa: SIM115
        try:
            with writing(target), copy, source.open("rb") as original:
                shutil.copyfileobj(original, copy)
        except BaseException:
            target.unlink()
            raise


def _digest(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def folder_names(labels: Sequence[str]) -> dict[str, str]:
    """Return a folder name for each label that is valid on any system, and unique even where case is ignored."""
    names, taken = {}, {FLAGGED}
    for label in sorted(labels, key=lambda label: bool(_UNSAFE.search(label))):  # Safe labels keep their names.
        name = _truncated(_UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label))
        if not name or name.casefold() in taken:
            name += "-" + hashlib.sha256(label.encode(errors="surrogatepass")).hexdigest()[:6]
        names[label] = name
        taken.add(name.casefold())
    return names


def _truncated(name: str) -> str:
    encoded = os.fsencode(name)
    return name if len(encoded) <= MAX_NAME_BYTES else encoded[:MAX_NAME_BYTES].decode(errors="ignore").rstrip(". ")
