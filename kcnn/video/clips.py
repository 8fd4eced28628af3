"""Reading a clip on disk from its start, and saying how far a damaged one got."""

import logging
import os
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

from kcnn.errors import ImageError
from kcnn.images.formats import check_pixels, is_image
from kcnn.images.geometry import Pixels
from kcnn.text import counted
from kcnn.video.containers import is_cut_off
from kcnn.video.opencv import Capture

CLIP_SUFFIXES = frozenset(
    f".{suffix}"
    for suffixes in ("mp4 m4v mov 3gp mkv webm avi wmv asf flv ogv", "mpg mpeg ts mts m2ts mjpeg mjpg h264 h265 hevc")
    for suffix in suffixes.split()
)
_MAX_FAILED_READS = 10_000
"""This many failed reads in a row, which take up to 0.15 s, mean the end of the clip. A damaged packet fails one."""
_LONG_GAP_SECONDS = 1.0
"""If a clip of over 10 frames a second has a longer gap than this between two frames, it has lost frames."""

log = logging.getLogger(__name__)


class DecodedFrame(NamedTuple):
    """A frame's pixels, with its number (counted from 0) and its time in the video."""

    number: int
    seconds: float
    pixels: Pixels
    """The frame, turned upright, in BGR order."""


def is_clip(path: Path) -> bool:
    """Return whether the file has a video's suffix, and content that is not an image's."""
    return path.suffix.lower() in CLIP_SUFFIXES and not is_image(path)


class Clip:
    """An open clip. Iterating gives each frame that can be decoded, and then raises ImageError if any could not."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise ImageError(f"{path}: {'this is not a file' if path.exists() else 'the file does not exist'}.")
        try:
            self._cut_off = is_cut_off(path)
        except OSError as error:
            raise ImageError(f"{path}: the file cannot be opened ({error.strerror}).") from error
        # The path must be absolute, or FFmpeg would take `12:30.mp4` for an address.
        self.path, self.capture = path, Capture(os.fsencode(path.absolute()))
        if not self.capture.opened:
            raise self._no_frames_error()
        self.height, self.width = int(self.capture.get("FRAME_HEIGHT")), int(self.capture.get("FRAME_WIDTH"))
        try:
            check_pixels(self.width, self.height)
        except ImageError as error:
            raise type(error)(f"{path}: {error}") from error
        self.stated_frames = max(0, int(self.capture.get("FRAME_COUNT")))
        self._interval = 1 / rate if (rate := self.capture.get("FPS")) > 0 else 1 / 25
        self.number, self.seconds = -1, -self._interval
        """The number and the time of the frame that was decoded last."""
        self.timed = True
        """Whether every frame so far has had its own timestamp. A bare H.264 stream has no timestamps."""
        self._first_loss: tuple[int, float] | None = None

    def advance(self) -> bool:
        """Decode the next frame, skipping any damage. Return False at the end of the clip."""
        if not self.capture.grab():
            if not any(self.capture.grab() for _ in range(_MAX_FAILED_READS)):
                return False
            self._first_loss = self._first_loss or (self.number + 1, max(0, self.seconds))
        seconds = self.capture.get("POS_MSEC") / 1000
        if self.number >= 0 and seconds <= self.seconds:
            self.timed, seconds = False, self.seconds + self._interval
        self.number, self.seconds = self.number + 1, seconds
        return True

    def pixels(self) -> Pixels:
        """Return the pixels of the frame that was decoded last."""
        pixels: Pixels | None = self.capture.retrieve()[1]
        if pixels is None:
            raise ImageError(f"{self.path}: frame {self.number:,} cannot be decoded.")
        return pixels

    def __iter__(self) -> Generator[DecodedFrame, None, None]:
        previous_seconds, warned = 0.0, False
        try:
            while self.advance():
                if (
                    not warned
                    and self.number
                    and self.seconds - previous_seconds > _LONG_GAP_SECONDS > 10 * self._interval
                ):
                    log.warning(
                        "%s has no frames from %.1f to %.1f seconds.", self.path, previous_seconds, self.seconds
                    )
                    warned = True
                previous_seconds = self.seconds
                yield DecodedFrame(self.number, round(self.seconds, 3), self.pixels())
        finally:
            self.capture.release()
        if self.number < 0:
            raise self._no_frames_error()
        progress = f"{counted(self.number + 1, 'frame')} could be read, up to {self.seconds:.1f} seconds"
        if self._cut_off:
            raise ImageError(f"{self.path}: the clip is cut off. {progress}.")
        if self._first_loss:
            number, seconds = self._first_loss
            raise ImageError(
                f"{self.path}: the clip is damaged from frame {number:,}, at {seconds:.1f} seconds. {progress}."
            )

    def _no_frames_error(self) -> ImageError:
        if not self.path.stat().st_size:
            return ImageError(f"{self.path}: the file is empty.")
        if self._cut_off:
            return ImageError(f"{self.path}: the clip is cut off, and none of its frames can be read. Copy it again.")
        return ImageError(f"{self.path}: no frame can be read. The file is damaged, unfinished, or not a video.")
