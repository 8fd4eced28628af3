"""The frames of a clip that are worth learning from, and which of them are neighbours."""

import bisect
import functools
import hashlib
import logging
from array import array
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from kcnn.errors import ImageError
from kcnn.files import atomic, cache_folder
from kcnn.images.batches import with_progress
from kcnn.images.sources import Frame, stamp
from kcnn.repeats import Recent
from kcnn.text import counted
from kcnn.video.clips import Clip
from kcnn.video.frames import ClipFrame, known

_VERSION = b"1"
_NEIGHBOURS = 1.0
"""Useful frames that are fewer seconds apart than this are in one group."""
_LONGEST = 5.0
"""Seconds. A scene that never rests is cut into groups no longer than this, or it could not be cross-validated."""

log = logging.getLogger(__name__)


class _Scan(NamedTuple):
    useful: list[int]
    starts: list[int]
    """The first frame of each group."""
    frames: int


def useful_frames(clip: Path) -> list[tuple[Frame, str]]:
    """Each frame that shows something new, with its group. Raises ImageError if no frame can be read."""
    scan = _scan(clip, stamp(clip))
    log.info("%s: %s of %s show something new.", clip, f"{len(scan.useful):,}", counted(scan.frames, "frame"))
    return [(ClipFrame(clip, number), _group(clip, scan, number)) for number in scan.useful]


def group_of(frame: Frame) -> str:
    """The group of any frame, useful or not. Raises ImageError if its clip cannot be read."""
    return _group(frame.clip, _scan(frame.clip, stamp(frame.clip)), frame.number)


def _group(clip: Path, scan: _Scan, number: int) -> str:
    return f"{clip}#frame={scan.starts[bisect.bisect_right(scan.starts, number) - 1]}"


@functools.lru_cache(maxsize=256)
def _scan(path: Path, identity: bytes) -> _Scan:
    saved = cache_folder() / "images" / f"{hashlib.sha256(_VERSION + identity).hexdigest()[:32]}.npz"
    try:
        with saved.open("rb") as file:
            found = dict(np.load(file))
    except (OSError, ValueError, EOFError, BadZipFile):
        found = _decode(path)
        with suppress(OSError), atomic(saved) as temporary:
            np.savez(temporary, **found)  # type: ignore[arg-type]
    if damage := str(found["damage"]):
        log.warning("%s%s", path, damage)
    times, useful, learnt = found["times"], found["useful"], known(identity)
    learnt.size = int(found["size"][0]), int(found["size"][1])
    if found["timed"]:
        learnt.times = array("d", times.tolist())
    return _Scan(useful.tolist(), useful[group_starts(times[useful])].tolist(), len(times))


def _decode(path: Path) -> dict[str, np.ndarray]:
    clip, recent, times, useful, damage = Clip(path), Recent(), [], [], ""
    try:
        for shot in with_progress(([shot] for shot in clip), clip.stated_frames, f"Reading {path.name!r}"):
            times.append(clip.seconds)
            if recent.is_new(shot.pixels):
                useful.append(shot.number)
    except ImageError as error:
        if not times:
            raise
        damage = str(error).removeprefix(str(path))
    found = {"times": times, "useful": useful, "size": shot.pixels.shape[:2], "timed": clip.timed, "damage": damage}
    return {name: np.array(value) for name, value in found.items()}


def group_starts(seconds: np.ndarray) -> list[int]:
    """The index at which each group begins. Groups part where the scene rests longest, or else in the middle."""
    starts, pending = [], [(0, len(seconds))]
    while pending:
        first, end = pending.pop()
        part = seconds[first:end]
        gaps = np.diff(part).round(2)
        if (rests := np.flatnonzero(gaps >= _NEIGHBOURS) + first + 1).size:
            pending += zip([first, *rests.tolist()], [*rests.tolist(), end], strict=True)
        elif part[-1] - part[0] > _LONGEST:
            longest = np.flatnonzero(gaps >= 0.75 * gaps.max()) + 1
            cut = first + int(longest[np.abs(longest - len(part) / 2).argmin()])
            pending += [(first, cut), (cut, end)]
        else:
            starts.append(first)
    return sorted(starts)
