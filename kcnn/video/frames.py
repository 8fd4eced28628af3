"""Reading single frames of a clip. Decoders stay open between reads, so frames that are read in order decode once."""

import bisect
import ctypes
import functools
import os
import threading
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from kcnn.errors import ImageError
from kcnn.images.loading import load_whole
from kcnn.images.sources import Frame, FrameLayout, path_of, stamp
from kcnn.text import counted
from kcnn.video.clips import Clip, KeyFrame
from kcnn.video.files import is_clip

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
    """One frame of a clip, as an image source. Any thread may read any frame, in any order.

    A frame with a `box` may also be an image file, as a video's frames in a folder are.
    """

    def read(self) -> NDArray[Any]:
        if self.box is None:
            return self._decoded()
        left, top, right, bottom = self.box
        whole = self._decoded() if is_clip(self.clip) else load_whole(self.clip)
        if right > whole.shape[1] or bottom > whole.shape[0] or left == right or top == bottom:
            raise ImageError(f"{path_of(self)}: that is no box in a frame of {whole.shape[1]}x{whole.shape[0]}.")
        return whole[top:bottom, left:right].copy()

    def _decoded(self) -> NDArray[Any]:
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
        if self.box is None:
            info.layout = info.layout or FrameLayout.of(self._decoded())
            return info.layout
        whole = replace(self, box=None).layout() if is_clip(self.clip) else FrameLayout.of(self.read())
        return whole._replace(height=self.box[3] - self.box[1], width=self.box[2] - self.box[0])


def _take_idle_decoder(identity: bytes, number: int) -> Clip | None:
    """Remove and return the clip's idle decoder that is closest before frame `number`, if there is one."""
    with _lock:
        usable = [entry for entry in _idle if entry[0] == identity and entry[1].number <= number]
        if not usable:
            return None
        _idle.remove(best := max(usable, key=lambda entry: entry[1].number))
        return best[1]
