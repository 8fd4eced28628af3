"""A source is one image of a data set: a file, an array or a frame of a clip.

`load_image` reads any source, and these functions name it and find it again, so callers need not check its kind.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kcnn.images.geometry import Box

_FRAME = re.compile(r"(.+)#frame=(\d{1,9})(?:&xywh=(\d{1,6}),(\d{1,6}),(\d{1,6}),(\d{1,6}))?", re.DOTALL)


class Place(NamedTuple):
    """A frame's number, counted from 0, and the box that is cut out of the frame, if any."""

    number: int
    box: Box | None = None

    def __str__(self) -> str:
        """Return what follows the clip's path in a table. A box is written as in the W3C's Media Fragments."""
        left, top, right, bottom = self.box or (0, 0, 0, 0)
        return f"#frame={self.number}" + f"&xywh={left},{top},{right - left},{bottom - top}" * bool(self.box)


class FrameLayout(NamedTuple):
    """The shape of an upright frame's array, and the bytes of each of its values."""

    height: int
    width: int
    channels: int
    value_bytes: int

    @classmethod
    def of(cls, pixels: NDArray[Any]) -> Self:
        height, width, channels = pixels.shape
        return cls(height, width, channels, pixels.itemsize)


@dataclass(frozen=True)
class Frame(ABC):
    """One frame of a clip on disk. `kcnn.video` implements the reading."""

    clip: Path
    number: int
    """The frame's position in the clip, counted from 0."""
    box: Box | None = None
    """If there is a box, only that part of the frame is the image."""

    @abstractmethod
    def read(self) -> NDArray[Any]:
        """Return the upright frame, grey or BGR, as [H, W, C], or raise ImageError. The caller must not change it."""

    @abstractmethod
    def layout(self) -> FrameLayout:
        """Return the shape of the image that `read` gives."""


Source: TypeAlias = Path | NDArray[Any] | Frame


def path_of(source: Source) -> Path | None:
    """Return the path that a table gives the source: a file's path, or `CLIP#frame=N`. An array has none."""
    if isinstance(source, Frame):
        return source.clip.with_name(f"{source.clip.name}{Place(source.number, source.box)}")
    return source if isinstance(source, Path) else None


def split_frame(path: str) -> tuple[str, Place | None]:
    """Split `CLIP#frame=N` into the clip's path and the place in it. For any other path, the place is None."""
    if not (match := _FRAME.fullmatch(path)):
        return path, None
    left, top, width, height = (int(number or 0) for number in match.groups()[2:])
    return match[1], Place(int(match[2]), (left, top, left + width, top + height) if match[3] else None)


def file_of(source: Source) -> Path | None:
    """Return the file that holds the source, which for a frame is the clip. An array has none."""
    if isinstance(source, Frame):
        return source.clip
    return source if isinstance(source, Path) else None


def in_memory(source: Source) -> bytes | NDArray[Any]:
    """Return the image as a program would pass it to a model: a file's bytes, or an RGB array."""
    if isinstance(source, Frame):
        return source.read()[..., ::-1]
    return source.read_bytes() if isinstance(source, Path) else source


def stamp(source: Source) -> bytes:
    """Return a cache key that changes whenever the image may have changed. No file's content is read."""
    if isinstance(source, Frame):
        return stamp(source.clip) + str(Place(source.number, source.box)).encode()
    if isinstance(source, np.ndarray):
        return repr((source.shape, source.dtype.str)).encode() + source.tobytes()
    try:
        status = source.stat()
    except OSError:
        return b"missing"
    identity = (status.st_ino or source.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return repr((source.name, *identity)).encode()
