"""Naming and locking the cache's files, keeping them within the size limit, and cleaning up after killed runs."""

import hashlib
import math
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from kcnn.errors import KcnnError
from kcnn.files import cache_folder, cache_section, writing

SECTIONS = ("images", "priors")
GIGABYTES = 10.0
_ENTRY_NAME = re.compile(r"(?:\.kcnn-[0-9a-f]{8}\.)?([0-9a-f]{32})\.(?:npy|npz|records|tensors|rows|json)")
"""Only files with such a name are ever removed, because `KCNN_CACHE` may hold the user's files too."""


@contextmanager
def entry(section: str, key: object, suffix: str) -> Iterator[Path]:
    """Yield the path of the cache file for `key`, which need not exist, and lock it against other processes."""
    folder = cache_section(section)
    path = folder / (hashlib.sha256(repr((key, suffix)).encode()).hexdigest()[:32] + suffix)
    with _lock(folder, path.stem, blocking=True):
        yield path
        with suppress(FileNotFoundError):
            os.utime(path)  # `trim` goes by the time of the last use.


def _lock(folder: Path, name: str, *, blocking: bool) -> FileLock:
    return FileLock(folder / f"{name}.lock", blocking=blocking)


def scratch(blocks: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate `blocks` into a read-only memory map, whose temporary file is deleted with its last reader."""
    folder, count = cache_section(""), 0
    # On a full disk a plain write raises an error, whereas a write to a memory map kills the process.
    with writing(folder), tempfile.TemporaryFile(dir=folder) as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block).data)
            count += len(block)
        file.flush()
        return np.memmap(file, block.dtype, "r", shape=(count, *block.shape[1:]))


def limit() -> float:
    """Return the cache's size limit in bytes, from `KCNN_CACHE_GB`."""
    text = os.environ.get("KCNN_CACHE_GB") or str(GIGABYTES)
    with suppress(ValueError):
        if 0 <= (gigabytes := float(text)) <= math.inf:
            return gigabytes * 1e9
    raise KcnnError(f"KCNN_CACHE_GB is {text!r}. Give the cache's limit as a number of gigabytes, such as 10.")


def trim() -> None:
    """Remove half-written files, then the least recently used entries, until the rest fit the limit."""
    room, entries = limit(), dict[tuple[Path, str], dict[Path, os.stat_result]]()
    for path in (path for section in SECTIONS for path in (cache_folder() / section).glob("*")):
        with suppress(OSError):
            if (own := _ENTRY_NAME.fullmatch(path.name)) and path.is_file():
                entries.setdefault((path.parent, own[1]), {})[path] = path.stat()

    def last_used(item: tuple[object, dict[Path, os.stat_result]]) -> int:
        return max(status.st_mtime_ns for status in item[1].values())

    for (folder, name), files in sorted(entries.items(), key=last_used, reverse=True):
        whole = {path for path in files if not path.name.startswith(".")}
        size = sum(files[path].st_size for path in whole)
        kept, room = (whole, room - size) if size <= room else (set(), room)
        if kept != files.keys():
            with suppress(OSError), _lock(folder, name, blocking=False):  # A lock's Timeout is an OSError.
                for path in files.keys() - kept:
                    path.unlink(missing_ok=True)


@contextmanager
def within_limit() -> Iterator[None]:
    """Trim the cache before the block, and again after it, however the block ends."""
    trim()
    try:
        yield
    finally:
        trim()
