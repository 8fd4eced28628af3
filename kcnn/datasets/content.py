"""Recognising a file by its size and hash, so that a table that kcnn wrote finds it after a move or a rename."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from kcnn.datasets.walking import walk

HASHED_BYTES = 64 * 2**20
"""Of a longer file, such as a clip, only this many bytes from the start are hashed."""


def content_of(file: Path) -> str | None:
    """Return the file's size and hash, as text that no spreadsheet takes for a number, or None if it is unreadable."""
    try:
        status = file.stat()
        return hashed(file, status.st_size, status.st_ino, status.st_ctime_ns) if file.is_file() else None
    except OSError:
        return None


@functools.lru_cache(2**16)
def hashed(file: Path, size: int, *stamp: int) -> str:
    """Return a file's size and the hash of its first `HASHED_BYTES`. A changed `stamp` makes the cache miss."""
    with file.open("rb") as stream:
        return f"b{size}h{hashlib.sha256(stream.read(min(size, HASHED_BYTES))).hexdigest()[:20]}"


def size_of_content(content: str) -> int | None:
    """Return the file size in a text from `content_of`, or None if the text has another form."""
    match = re.fullmatch(r"b(\d{1,18})h[0-9a-f]{20}", content)
    return int(match[1]) if match else None


class ContentIndex:
    """The files under a folder, by content. Only files of a wanted size are hashed, those of the wanted name first."""

    def __init__(self, root: Path) -> None:
        self.files: defaultdict[tuple[int | None, str | None], list[Path]] = defaultdict(list)
        for file in walk(root, searching=True):
            with suppress(OSError):
                size = file.stat().st_size
                self.files[size, file.name].append(file)
                self.files[size, None].append(file)
        self._hashed = functools.cache(lambda key: _group_by_content(self.files.get(key, ())))

    def take(self, content: str, name: str) -> Iterator[Path]:
        """Yield the files with this content, starting with any called `name`. Later calls skip what was yielded."""
        for key in ((size_of_content(content), name), (size_of_content(content), None)):
            files = self._hashed(key).get(content, [])
            while files:
                yield files.pop()


def _group_by_content(files: Iterable[Path]) -> dict[str | None, list[Path]]:
    found: defaultdict[str | None, list[Path]] = defaultdict(list)
    for file in reversed([*files]):
        found[content_of(file)].append(file)
    return found
