"""Knowing a file by its bytes, so that a table that kcnn wrote finds it after it was moved or renamed."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from kcnn.datasets.walking import walk

HASHED_BYTES = 64 * 2**20
"""A longer file, such as a clip, is known by its size and this much of its start."""


def content_of(file: Path) -> str | None:
    """Its size and hash, as text that no spreadsheet takes for a number or a date. None if it cannot be read."""
    try:
        status = file.stat()
        return hashed(file, status.st_size, status.st_ino, status.st_ctime_ns) if file.is_file() else None
    except OSError:
        return None


@functools.lru_cache(2**16)
def hashed(file: Path, size: int, *stamp: int) -> str:
    with file.open("rb") as stream:
        return f"b{size}h{hashlib.sha256(stream.read(min(size, HASHED_BYTES))).hexdigest()[:20]}"


def size_in(content: str) -> int | None:
    """The size of the file that has this content. None if the text is not one of `content_of`'s."""
    match = re.fullmatch(r"b(\d{1,18})h[0-9a-f]{20}", content)
    return int(match[1]) if match else None


class ByContent:
    """The files in a folder. Only those of a size that is looked for are read, and at first only those of the name."""

    def __init__(self, root: Path) -> None:
        self.files: defaultdict[tuple[int | None, str | None], list[Path]] = defaultdict(list)
        for file in walk(root, searching=True):
            with suppress(OSError):
                size = file.stat().st_size
                self.files[size, file.name].append(file)
                self.files[size, None].append(file)
        self._hashed = functools.cache(lambda key: _by_content(self.files.get(key, ())))

    def take(self, content: str, name: str) -> Iterator[Path]:
        """Files with that content. One that has been given is not offered again in the same way."""
        for key in ((size_in(content), name), (size_in(content), None)):
            files = self._hashed(key).get(content, [])
            while files:
                yield files.pop()


def _by_content(files: Iterable[Path]) -> dict[str | None, list[Path]]:
    found: defaultdict[str | None, list[Path]] = defaultdict(list)
    for file in reversed([*files]):
        found[content_of(file)].append(file)
    return found
