"""The log beside the kept images: one line of JSON for each, with where it came from and what the model said."""

import functools
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kcnn.images.sources import stamp
from kcnn.text import tidy

LOG_NAME = "kept.jsonl"
_LEVELS = 3
"""The log is sought in this many folders from an image upwards, so that images may be sorted into subfolders."""


def append(image: Path, record: Mapping[str, Any]) -> None:
    """Add a line on an image that has just been kept. A new log is as private as that image."""
    line = json.dumps({"file": image.name, **record}).encode() + b"\n"
    opener = functools.partial(os.open, mode=image.stat().st_mode & 0o666)
    with open(image.with_name(LOG_NAME), "a+b", buffering=0, opener=opener) as log:
        if log.tell():  # A full disk or a power cut may have left half a line.
            log.seek(-1, os.SEEK_END)
            line = line if log.read(1) == b"\n" else b"\n" + line
        log.write(line)  # The system appends one write whole, so several processes can share the log.


def logged_group(image: Path) -> str | None:
    """Return the group that a log gives a kept image, or None if there is no log or it gives none."""
    logs = (folder / LOG_NAME for folder in image.absolute().parents[:_LEVELS])
    return next(filter(None, (_groups(log, stamp(log)).get(image.name) for log in logs)), None)


@functools.lru_cache(maxsize=16)
def _groups(log: Path, identity: bytes) -> dict[str, str | None]:
    """Return each image's group by its file's name. A line that was cut off is skipped."""
    groups = {}
    for line in log.read_bytes().splitlines() if log.is_file() else ():
        with suppress(ValueError, KeyError, TypeError):
            record = json.loads(line)
            groups[record["file"]] = tidy(record["group"])
    return groups
