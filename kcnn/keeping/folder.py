"""The folder of kept images. Each file's name says why it was kept, so files may be moved or deleted freely."""

import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from kcnn.decision import KEEP_REASONS
from kcnn.errors import KcnnError
from kcnn.files import atomic, mode_for_copy

MEGABYTES = 1000.0
"""The default limit on the size of the folder."""
MAX_FILES = 20_000
RANDOM = "random"
REASONS = (*KEEP_REASONS, RANDOM)
_MAX_RANDOM_SHARE = 0.5
"""The share of the limits that random images may fill. Without it, they could leave no room for doubtful ones."""
_KEPT_NAME = re.compile(rf"\d{{8}}-\d{{6}}-([0-9a-f]{{16}})\.kept-({'|'.join(REASONS)})\b")


def chosen_of(path: Path) -> str | None:
    """Return the reason why an image was kept, from its file name, or None for any other file."""
    match = _KEPT_NAME.match(path.name)
    return match[2] if match else None


def check_folder(path: Path, megabytes: float) -> None:
    """Make the folder of --keep, or raise KcnnError if no image could be kept in it."""
    if not megabytes > 0:
        raise KcnnError(f"--keep-mb is {megabytes:g}. Give a number of megabytes over 0.")
    if path.exists() and not path.is_dir():
        raise KcnnError(f"--keep is {path}, which is a file. Give a folder.")
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(prefix=".", dir=path).close()
    except OSError as error:
        raise KcnnError(f"--keep is {path}, which cannot be written to ({error.strerror}).") from error


class KeepFolder:
    """A folder of kept images, with a limit on their size and number. Several processes may write to the same folder.

    Only kept images that lie directly in the folder count towards the limits.
    """

    def __init__(self, path: Path, megabytes: float) -> None:
        self.path, self.megabytes = path, megabytes
        self._files: dict[str, tuple[str, str, int]] = {}
        """The digest, reason and size of each kept image, by file name."""
        with suppress(OSError):  # Each write tries again, and its failure is reported.
            self._rescan()

    def holds(self, digest: str) -> bool:
        """Return whether an image with this digest has been kept already."""
        return any(known == digest for known, _, _ in self._files.values())

    def add(self, content: bytes, suffix: str, digest: str, reason: str, source: Path | None) -> Path | None:
        """Write an image and return its path, or None if there is no room. No earlier image is removed to make room.

        The copy is as private as the file or the clip `source`, if it comes from one.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        self._rescan()
        if not self._fits(reason, len(content)):
            return None
        target = self.path / f"{time.strftime('%Y%m%d-%H%M%S')}-{digest}.kept-{reason}{suffix}"
        with atomic(target, mode_for_copy(source, self.path) | 0o600 if source else 0o666) as temporary:
            temporary.write_bytes(content)
        self._rescan()
        if not (fits := self._fits(reason, 0)):  # Another process took the room meanwhile.
            target.unlink(missing_ok=True)
            self._files.pop(target.name, None)
        return target if fits else None

    def _fits(self, reason: str, size: int) -> bool:
        """Return whether one more image of `size` bytes fits the limits. A size of 0 checks the folder as it is."""

        def within(sizes: list[int], share: float) -> bool:
            return sum(sizes) + size <= share * self.megabytes * 1e6 and len(sizes) + (size > 0) <= share * MAX_FILES

        files = self._files.values()
        return within([taken for _, _, taken in files], 1) and (
            reason != RANDOM or within([taken for _, why, taken in files if why == RANDOM], _MAX_RANDOM_SHARE)
        )

    def _rescan(self) -> None:
        """Update the list of kept images, since other processes and the user may add or remove files."""
        names = set(os.listdir(self.path) if self.path.is_dir() else ())  # noqa: PTH208 - a Path for each is slow
        for name in self._files.keys() - names:
            del self._files[name]
        for name in names - self._files.keys():
            if match := _KEPT_NAME.match(name):
                with suppress(FileNotFoundError):
                    self._files[name] = match[1], match[2], (self.path / name).stat().st_size
