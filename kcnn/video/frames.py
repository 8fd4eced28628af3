"""Reading single frames of a clip. Decoders stay open between reads, so frames that are read in order decode once."""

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

_MAX_IDLE_DECODERS = 4
_MIN_SEEK_FRAMES = 250
"""Seek only to skip more frames than this. Encoders put a key frame at least this often, so the seek saves work."""
_SEEKABLE_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
"""The containers that list their key frames. In other containers, a seek can land on a frame that decodes wrongly."""

_idle: list[tuple[bytes, Clip]] = []
"""The open decoders that no thread is using, each with the `stamp` of its file."""
_lock = threading.Lock()


def _abandon_inherited_decoders() -> None:
    """Leak the parent's decoders in a forked child, which would hang if it used or freed them without their threads."""
    global _idle, _lock
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_idle))
    _idle, _lock = [], threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_decoders)


@dataclass
class ClipInfo:
    """What decoding a clip has revealed about it so far."""

    times: "array[float]" = field(default_factory=lambda: array("d"))
    """The times of the clip's first frames, which show where a seek landed. OpenCV's frame number is a guess."""
    size: tuple[int, int] | None = None


@functools.lru_cache(maxsize=256)
def clip_info(identity: bytes) -> ClipInfo:
    """Return the shared, changeable record of the clip whose file has this `stamp`."""
    return ClipInfo()


class ClipFrame(Frame):
    """One frame of a clip, as an image source. Any thread may read any frame, in any order."""

    def read(self) -> Pixels:
        identity = stamp(self.clip)
        times = clip_info(identity).times
        clip = _take_idle_decoder(identity, self.number) or Clip(self.clip)
        seek_target = min(self.number, len(times) - 1)
        if (
            seek_target - clip.number > _MIN_SEEK_FRAMES
            and self.clip.suffix.lower() in _SEEKABLE_SUFFIXES
            and not _seek(clip, times, seek_target)
        ):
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
            del _idle[:-_MAX_IDLE_DECODERS]
        return pixels

    def size(self) -> tuple[int, int]:
        info = clip_info(stamp(self.clip))
        info.size = info.size or super().size()
        return info.size


def _take_idle_decoder(identity: bytes, number: int) -> Clip | None:
    """Remove and return the clip's idle decoder that is closest before frame `number`, if there is one."""
    with _lock:
        usable = [entry for entry in _idle if entry[0] == identity and entry[1].number <= number]
        if not usable:
            return None
        _idle.remove(best := max(usable, key=lambda entry: entry[1].number))
        return best[1]


def _seek(clip: Clip, times: "array[float]", number: int) -> bool:
    """Move the decoder to frame `number` or an earlier one. Return False if that fails, which leaves it unusable."""
    clip.capture.set("POS_MSEC", 1000 * (times[number] - 0.2))
    if not clip.capture.grab():
        return False
    clip.seconds = clip.capture.get("POS_MSEC") / 1000
    clip.number = bisect.bisect_left(times, clip.seconds)
    return clip.number <= number and times[clip.number] == clip.seconds
