"""Reading single frames of a clip. Decoders stay open between reads, so frames that are read in order decode once."""

import bisect
import ctypes
import functools
import os
import threading
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from kcnn.errors import ImageError
from kcnn.images.sources import Frame, FrameLayout, stamp
from kcnn.text import counted
from kcnn.video.clips import Clip, KeyFrame

_MAX_IDLE_DECODERS = 4
_MIN_SEEK_FRAMES = 30
"""A seek costs about as much as decoding this many frames."""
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

    key_frames: list[KeyFrame] = field(default_factory=list)
    """The key frames among the clip's first frames, in order."""
    layout: FrameLayout | None = None


@functools.lru_cache(maxsize=256)
def clip_info(identity: bytes) -> ClipInfo:
    """Return the shared, changeable record of the clip whose file has this `stamp`."""
    return ClipInfo()


class ClipFrame(Frame):
    """One frame of a clip, as an image source. Any thread may read any frame, in any order."""

    def read(self) -> NDArray[Any]:
        identity = stamp(self.clip)
        keys = clip_info(identity).key_frames
        clip = _take_idle_decoder(identity, self.number) or Clip(self.clip)
        before = bisect.bisect_right(keys, self.number, key=lambda key: key.number)
        if before and keys[before - 1].number - clip.number > _MIN_SEEK_FRAMES and not clip.seek(keys[before - 1]):
            clip = Clip(self.clip)
        while clip.number < self.number:
            if not clip.advance():
                count = counted(clip.number + 1, "frame")
                raise ImageError(f"{self.clip}: there is no frame {self.number}. The clip has {count}, counted from 0.")
        frame = clip.frame()
        with _lock:
            keys += [key for key in clip.key_frames if not keys or key.number > keys[-1].number]
            clip.key_frames.clear()
            _idle.append((identity, clip))
            del _idle[:-_MAX_IDLE_DECODERS]
        if frame.damaged:
            raise ImageError(f"{self.clip}: frame {self.number} rests on damaged data.")
        return frame.pixels

    def layout(self) -> FrameLayout:
        info = clip_info(stamp(self.clip))
        info.layout = info.layout or FrameLayout.of(self.read())
        return info.layout


def _take_idle_decoder(identity: bytes, number: int) -> Clip | None:
    """Remove and return the clip's idle decoder that is closest before frame `number`, if there is one."""
    with _lock:
        usable = [entry for entry in _idle if entry[0] == identity and entry[1].number <= number]
        if not usable:
            return None
        _idle.remove(best := max(usable, key=lambda entry: entry[1].number))
        return best[1]
