"""Listing the files under a folder. Links are followed, and each real folder is entered once."""

import functools
import heapq
import logging
import os
from collections.abc import Callable
from pathlib import Path

from kcnn.text import counted, some

log = logging.getLogger(__name__)

_SYSTEM_NAMES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "__pycache__", "_vti_cnf", "lost+found"),
    *("$recycle.bin", "system volume information", "network trash folder", "temporary items", "~snapshot"),
    *("#recycle", "#snapshot", "@eadir", "@tmp", "@sharebin", "@synoresource"),  # Synology makes these.
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP makes these.
}
_PREVIEWS = (".thm", ".lrv", ".lrdata")
"""Cameras and Lightroom keep previews with these suffixes beside the originals."""


def _is_ignored(name: str) -> bool:
    """Return whether a file or folder is hidden, or is a system's recycle bin, snapshot or preview store."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES or name.lower().endswith(_PREVIEWS)


def walk(root: Path, *, searching: bool = False, is_pool: Callable[[str], bool] = lambda name: False) -> list[Path]:
    """Return the files under `root` in the order of their paths. With `searching`, skip unreadable folders silently.

    If links give several paths to one folder, the path with the fewest links is used. `is_pool` picks out top-level
    folders by name, and a path through one of those is used only if there is no other.
    """
    files: list[str] = []
    seen: set[object] = set()
    repeated: list[str] = []
    above: list[str] = []
    real, queue = functools.cache(os.path.realpath), [(False, 0, start := os.fspath(root))]
    while queue:
        in_pool, links, folder = heapq.heappop(queue)
        if searching and not os.access(folder, os.R_OK | os.X_OK):
            continue
        status = os.stat(folder)  # noqa: PTH116 - a Path takes as many steps as it is deep.
        if (identity := (status.st_dev, status.st_ino or real(folder))) in seen:
            repeated.append(folder)
            continue
        seen.add(identity)
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not _is_ignored(entry.name)]
        for entry in entries:
            path, linked = entry.path, entry.is_symlink()
            # The entry's own `is_dir` raises an error on a loop of links.
            if not (Path(path).is_dir() if linked else entry.is_dir()):
                files.append(path)
            elif linked and any(Path(real(below)).is_relative_to(real(path)) for below in (start, folder)):
                above.append(path)
            else:
                heapq.heappush(queue, (is_pool(entry.name) if folder == start else in_pool, links + linked, path))
    if above and not searching:
        log.warning("Left out each of these, which links to a folder above itself: %s", some(above))
    if repeated and not searching:
        log.warning("Left out %s that links led to a second time: %s", counted(len(repeated), "folder"), some(repeated))
    return [Path(file) for file in sorted(files, key=lambda file: file.replace(os.sep, "\0"))]
