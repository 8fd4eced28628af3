"""One image of each part in a recording, for `suggest`, `label`, `train` and `eval`."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from kcnn.errors import ImageError
from kcnn.images.batches import with_progress
from kcnn.images.geometry import Box
from kcnn.images.sources import Frame, split_frame, stamp
from kcnn.parts.footage import read_ahead, still_frames
from kcnn.parts.watching import Passage, watch
from kcnn.text import counted
from kcnn.video.clips import Clip
from kcnn.video.frames import ClipFrame
from kcnn.video.scanning import cached, note_key_frames, stored_key_frames

_CACHE_VERSION = b"parts 3"
_WHOLE = ("", "wrong_size")
"""A part with one of these faults was seen whole and alone, so its image is worth a label."""

log = logging.getLogger(__name__)


def parts_in(
    source: Path | Sequence[Path], empty: Path | None, region: str | None, view_of: Callable[[int, int], Box]
) -> list[tuple[int, Frame]]:
    """Return the number of each part in a clip or in a list of frames, with its image nearest the middle of the view.

    The image is the part's box, or the whole frame if there is a `region`. `view_of` gives the region's box in a frame
    of some width and height. Raises ImageError if no frame can be read.
    """
    files, name = ([source], source) if isinstance(source, Path) else (source, source[0].parent)
    stamps = [_CACHE_VERSION, str(region).encode(), *_stamps_of_empty(empty), *map(stamp, files)]
    found = cached(b"\0".join(stamps), lambda: _cut(source, name, empty, view_of))
    if damage := str(found["damage"]):
        log.warning("%s%s", name, damage)
    if isinstance(source, Path):
        note_key_frames(source, found["keys"])
    parts: list[tuple[int, Frame]] = []
    for part, (fault, (number, *box)) in enumerate(zip(found["faults"], found["places"].tolist(), strict=True)):
        if fault in _WHOLE:
            file, number = (source, number) if isinstance(source, Path) else (source[number], 0)
            parts.append((part, ClipFrame(file, number, None if region else tuple(box))))
    log.info("%s shows %s.", name, counted(len(found["faults"]), "part"))
    if faults := Counter(fault for fault in found["faults"].tolist() if fault not in _WHOLE):
        causes = ", ".join(f"{count:,} {fault}" for fault, count in faults.items())
        left_out = counted(faults.total(), "part")
        log.warning("%s: left out %s with no good frame (%s). On a line, each is rejected.", name, left_out, causes)
    return parts


def _cut(
    source: Path | Sequence[Path], name: Path, empty: Path | None, view_of: Callable[[int, int], Box]
) -> dict[str, Any]:
    """Watch a whole recording, and return the arrays that `parts_in` caches."""
    clip = Clip(source) if isinstance(source, Path) else None
    frames, total = (iter(clip), clip.stated_frames) if clip else (still_frames(source), len(source))  # type: ignore[arg-type]
    places, faults, damage = [], [], ""
    try:
        with closing(read_ahead(frames)) as decoded:
            shown = with_progress(([frame] for frame in decoded), total, f"Reading {name.name!r}")
            for event in watch(shown, view_of, empty, str(name)):
                if isinstance(event, Passage):
                    places.append((event.best.frame.number, *event.best.box))
                    faults.append(event.fault or "")
    except ImageError as error:
        if not set(faults).intersection(_WHOLE):
            raise
        damage = ": " + str(error).removeprefix(f"{name}: ")
    keys = stored_key_frames(clip) if clip else ""
    return {"places": np.array(places, np.int64), "faults": np.array(faults, str), "damage": damage, "keys": keys}


def _stamps_of_empty(empty: Path | None) -> list[bytes]:
    file, place = split_frame(str(empty))
    return [stamp(Path(file)), str(place).encode()] if empty else []
