"""A clip's frames as sources. Decoders stay open between reads, so that frames in order are decoded once."""

import bisect
import ctypes
import functools
import os
import threading
from array import array
from dataclasses import dataclass, field

from kcnn.errors import ImageError
from kcnn.images.geometry import Pixels
from kcnn.images.sources import Frame, stamp
from kcnn.text import counted
from kcnn.video.clips import Clip

_MOST_OPEN = 4
_FAR = 250
"""Frames. Encoders put a key frame at least this often, so seeking further saves decoding."""
_INDEXED = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
"""Containers that list their key frames. In others, a seek can land on a frame that decodes wrongly."""

_idle: list[tuple[bytes, Clip]] = []
_lock = threading.Lock()


def _abandon_inherited_decoders() -> None:
    """A forked child lacks its parent's decoding threads, so it would hang if it used or freed those decoders."""
    global _idle, _lock
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_idle))
    _idle, _lock = [], threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_decoders)


@dataclass
class Known:
    """What has been learnt of a clip by decoding it."""

    times: "array[float]" = field(default_factory=lambda: array("d"))
    """Of its first frames. OpenCV seeks by the mean frame rate, so only a time tells where it has landed."""
    size: tuple[int, int] | None = None


@functools.lru_cache(maxsize=256)
def known(identity: bytes) -> Known:
    return Known()


class ClipFrame(Frame):
    """Any thread may read one, in any order."""

    def read(self) -> Pixels:
        identity = stamp(self.clip)
        times = known(identity).times
        clip = _take(identity, self.number) or Clip(self.clip)
        far = min(self.number, len(times) - 1)
        if far - clip.number > _FAR and self.clip.suffix.lower() in _INDEXED and not _seek(clip, times, far):
            clip = Clip(self.clip)
        while clip.number < self.number:
            if not clip.advance():
                count = counted(clip.number + 1, "frame")
                raise ImageError(f"{self.clip}: there is no frame {self.number}. The clip has {count}, counted from 0.")
            with _lock:
                if clip.timed and clip.number == len(times):
                    times.append(clip.seconds)
        pixels = clip.pixels()
        with _lock:
            _idle.append((identity, clip))
            del _idle[:-_MOST_OPEN]
        return pixels

    def size(self) -> tuple[int, int]:
        learnt = known(stamp(self.clip))
        learnt.size = learnt.size or super().size()
        return learnt.size


def _take(identity: bytes, number: int) -> Clip | None:
    """The idle decoder of that clip which is nearest before the frame."""
    with _lock:
        usable = [entry for entry in _idle if entry[0] == identity and entry[1].number <= number]
        if not usable:
            return None
        _idle.remove(best := max(usable, key=lambda entry: entry[1].number))
        return best[1]


def _seek(clip: Clip, times: "array[float]", number: int) -> bool:
    """Move to that frame or an earlier one. If it fails, the decoder is at no known frame."""
    clip.capture.set("POS_MSEC", 1000 * (times[number] - 0.2))
    if not clip.capture.grab():
        return False
    clip.seconds = clip.capture.get("POS_MSEC") / 1000
    clip.number = bisect.bisect_left(times, clip.seconds)
    return clip.number <= number and times[clip.number] == clip.seconds
