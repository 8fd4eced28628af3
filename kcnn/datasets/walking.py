"""Listing the files under a folder. Links are followed, and each real folder is entered once."""

import functools
import heapq
import logging
import os
from collections.abc import Callable
from pathlib import Path

from kcnn.text import counted, some

log = logging.getLogger(__name__)

_LITTER = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "__pycache__", "_vti_cnf", "lost+found"),
    *("$recycle.bin", "system volume information", "network trash folder", "temporary items", "~snapshot"),
    *("#recycle", "#snapshot", "@eadir", "@tmp", "@sharebin", "@synoresource"),  # Synology's.
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP's.
}
_PREVIEWS = (".thm", ".lrv", ".lrdata")
"""What cameras and Lightroom keep beside the originals."""


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or is a system's bin, snapshot or store of previews."""
    return name.startswith((".", "~$")) or name.lower() in _LITTER or name.lower().endswith(_PREVIEWS)


def walk(root: Path, *, searching: bool = False, last: Callable[[str], bool] = lambda name: False) -> list[Path]:
    """The files, in the order of their paths. A search for certain files passes quietly over what it may not read.

    Of several ways to one folder, that with the fewest links counts, unless it begins with a name that is `last`.
    """
    files: list[str] = []
    seen: set[object] = set()
    again: list[str] = []
    above: list[str] = []
    real, ways = functools.cache(os.path.realpath), [(False, 0, start := os.fspath(root))]
    while ways:
        late, links, folder = heapq.heappop(ways)
        if searching and not os.access(folder, os.R_OK | os.X_OK):
            continue
        status = os.stat(folder)  # noqa: PTH116 - a Path takes as many steps as it is deep.
        if (identity := (status.st_dev, status.st_ino or real(folder))) in seen:
            again.append(folder)
            continue
        seen.add(identity)
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not is_litter(entry.name)]
        for entry in entries:
            path, linked = entry.path, entry.is_symlink()
            if not (Path(path).is_dir() if linked else entry.is_dir()):  # The entry's test raises on a loop of links.
                files.append(path)
            elif linked and any(Path(real(below)).is_relative_to(real(path)) for below in (start, folder)):
                above.append(path)
            else:
                heapq.heappush(ways, (last(entry.name) if folder == start else late, links + linked, path))
    if above and not searching:
        log.warning("Left out each of these, which links to a folder above itself: %s", some(above))
    if again and not searching:
        log.warning("Left out %s that links led to a second time: %s", counted(len(again), "folder"), some(again))
    return [Path(file) for file in sorted(files, key=lambda file: file.replace(os.sep, "\0"))]
