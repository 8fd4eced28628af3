"""Finding the frames of a clip that show something new, and grouping the ones that are close in time."""

import bisect
import functools
import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from kcnn.errors import ImageError
from kcnn.files import atomic, cache_folder
from kcnn.images.batches import with_progress
from kcnn.images.describing import describe
from kcnn.images.levels import choose_levels, usual_range
from kcnn.images.sources import Frame, FrameLayout, stamp
from kcnn.recipe import Levels
from kcnn.repeats import ChangeDetector
from kcnn.text import counted
from kcnn.video.clips import Clip, KeyFrame
from kcnn.video.frames import ClipFrame, clip_info

_CACHE_VERSION = b"2"
_GROUP_GAP_SECONDS = 1.0
"""Useful frames that are closer in time than this are in one group."""
MAX_GROUP_SECONDS = 5.0
"""A scene that never stops changing is cut into groups no longer than this, so that it can be cross-validated."""

log = logging.getLogger(__name__)


class _Scan(NamedTuple):
    """The numbers of a clip's useful frames and of its groups' first frames, and its total count of frames."""

    useful: list[int]
    starts: list[int]
    frames: int


def useful_frames(clip: Path) -> list[tuple[Frame, int]]:
    """Return each frame that shows something new, with its `group_of`. Raises ImageError if no frame can be read."""
    scan = _scan(clip, stamp(clip))
    log.info("%s: %s of %s show something new.", clip, f"{len(scan.useful):,}", counted(scan.frames, "frame"))
    return [(ClipFrame(clip, number), _group_start(scan, number)) for number in scan.useful]


def group_of(frame: Frame) -> int:
    """Return the number of the first frame of any frame's group. Raises ImageError if the clip cannot be read."""
    return _group_start(_scan(frame.clip, stamp(frame.clip)), frame.number)


def _group_start(scan: _Scan, number: int) -> int:
    return scan.starts[max(0, bisect.bisect_right(scan.starts, number) - 1)]


def cached(key: bytes, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return the arrays that the cache holds under `key`, or else compute and store them."""
    saved = cache_folder() / "images" / f"{hashlib.sha256(key).hexdigest()[:32]}.npz"
    try:
        with saved.open("rb") as file:
            return dict(np.load(file))
    except (OSError, ValueError, EOFError, BadZipFile):
        found = compute()
        with suppress(OSError), atomic(saved) as temporary:
            np.savez(temporary, **found)
        return found


def stored_key_frames(clip: Clip) -> str:
    """Return the key frames of a clip that has been read through, in the form that `note_key_frames` takes."""
    return json.dumps(clip.key_frames)


def note_key_frames(path: Path, stored: object) -> None:
    """Let `ClipFrame` seek to a clip's key frames."""
    clip_info(stamp(path)).key_frames = [*starmap(KeyFrame, json.loads(str(stored)))]


@functools.lru_cache(maxsize=256)
def _scan(path: Path, identity: bytes) -> _Scan:
    """Return a clip's scan from the cache, or decode the clip and cache the scan. `identity` is the file's stamp."""
    found = cached(_CACHE_VERSION + identity, lambda: _decode(path))
    if damage := str(found["damage"]):
        log.warning("%s%s", path, damage)
    times, useful = found["times"], found["useful"]
    clip_info(identity).layout = FrameLayout(*found["layout"].tolist())
    note_key_frames(path, found["keys"])
    return _Scan(useful.tolist(), useful[group_starts(times[useful])].tolist(), len(times))


def _decode(path: Path) -> dict[str, np.ndarray]:
    """Decode a whole clip, and return the arrays that `_scan` caches."""
    clip, changes, times, useful, damage = Clip(path), None, [], [], ""
    try:
        for frame in with_progress(([frame] for frame in clip), clip.stated_frames, f"Reading {path.name!r}"):
            times.append(clip.seconds)
            changes = changes or ChangeDetector(_levels(frame.pixels))
            if not frame.damaged and changes.is_new(frame.pixels):
                useful.append(frame.number)
    except ImageError as error:
        if not useful:
            raise
        damage = str(error).removeprefix(str(path))
    layout, keys = FrameLayout.of(frame.pixels), stored_key_frames(clip)
    found = {"times": times, "useful": useful, "layout": layout, "keys": keys, "damage": damage}
    return {name: np.array(value) for name, value in found.items()}


def _levels(pixels: np.ndarray) -> Levels | None:
    """Return the values to show as black and white if the frame has over 8 bits. A thermal camera uses few of them."""
    return choose_levels(*usual_range(np.array([describe(pixels).span]))) if pixels.itemsize > 1 else None


def group_starts(seconds: np.ndarray) -> list[int]:
    """Split the ascending times of useful frames into groups, and return the index at which each group begins.

    Every long gap starts a new group. A group that is still too long is split at a wide gap near its middle.
    """
    starts, pending = [], [(0, len(seconds))]
    while pending:
        first, end = pending.pop()
        part = seconds[first:end]
        gaps = np.diff(part).round(2)
        if (pauses := np.flatnonzero(gaps >= _GROUP_GAP_SECONDS) + first + 1).size:
            pending += zip([first, *pauses.tolist()], [*pauses.tolist(), end], strict=True)
        elif part[-1] - part[0] > MAX_GROUP_SECONDS:
            longest = np.flatnonzero(gaps >= 0.75 * gaps.max()) + 1
            cut = first + int(longest[np.abs(longest - len(part) / 2).argmin()])
            pending += [(first, cut), (cut, end)]
        else:
            starts.append(first)
    return sorted(starts)
