"""Reading a clip on disk in order, and saying what is missing from it."""

from __future__ import annotations

import logging
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from kcnn.errors import ImageError
from kcnn.text import counted, some
from kcnn.video.decoding import Decoded
from kcnn.video.endings import TRAILER_BYTES, ends_early, is_unfinished_frame
from kcnn.video.files import no_frames_error, open_clip
from kcnn.video.gaps import GapFinder

if TYPE_CHECKING:
    from av import Packet

_STATES_LENGTH = ("mov", "matroska", "avi", "flv", "mxf")
"""These containers state their length in a header. FFmpeg works out any other's length from the file as it is."""
_BIDIRECTIONAL = 3
"""This is FFmpeg's picture type for a B-frame."""
_MAX_HELD_FRAMES = 16
_MAX_TAIL_BYTES = 2**21
"""If more than this follows a transport stream's last frame, another video was joined to it. Sound takes far less."""
_UNKNOWN_FRAMES = 2**30
"""An AVI that was written to a pipe states this many frames."""
_MAX_READ_ERRORS = 1000
_SEEK_MARGIN_SECONDS = 1.0

log = logging.getLogger(__name__)


class DecodedFrame(NamedTuple):
    """A frame's pixels, with its number (counted from 0) and its time in the video."""

    number: int
    seconds: float
    pixels: NDArray[Any]
    """The frame is upright, and grey or in BGR order."""
    damaged: bool = False
    """Whether the frame rests on data that was lost or damaged."""
    frozen: bool = False
    """Whether a live source has been repeating this very picture."""


class KeyFrame(NamedTuple):
    """A frame at which decoding can begin. The last two fields are those of its `Origin`, with -1 for no position."""

    number: int
    seconds: float
    timestamp: int | None
    position: int


class Clip:
    """An open clip. Iterating gives each frame that can be decoded, and then raises ImageError if any was damaged."""

    def __init__(self, path: Path) -> None:
        self.path, self._decoder = path, open_clip(path)
        stream, container = self._decoder.stream, self._decoder.container
        self.stated_frames = stream.frames if stream.frames < _UNKNOWN_FRAMES else 0
        self._format = container.format.name.partition(",")[0]
        self.number, self.seconds = -1, 0.0
        """The number and the time of the frame that was decoded last."""
        self.key_frames: list[KeyFrame] = []
        """The key frames that have been decoded so far."""
        self._last_end = 0.0
        """The packets of all streams that have been read reach up to this time."""
        self._size = self._unread = path.stat().st_size
        """`_unread` bytes of the file follow the video's packet that was read last."""
        self._repeats: list[float] = []
        """These are the times at which the file says to show the last picture again."""
        self._frames = self._decode(self._packets())
        self._current: Decoded

    def advance(self) -> bool:
        """Decode the next frame, skipping what cannot be decoded. Return False at the end of the clip."""
        if (decoded := next(self._frames, None)) is None:
            return False
        (frame, origin, damaged), seconds = decoded, self._time_of(decoded)
        self._current, self.number, self.seconds = decoded, self.number + 1, seconds
        if origin.is_key and frame.key_frame and frame.pict_type <= 1 and not damaged:  # 1 is an intra frame.
            position = -1 if origin.position is None else origin.position
            self.key_frames.append(KeyFrame(self.number, seconds, origin.timestamp, position))
        return True

    def frame(self) -> DecodedFrame:
        """Return the frame that was decoded last."""
        try:
            pixels = self._decoder.pixels(self._current.frame)
        except ImageError as error:
            raise ImageError(f"{self.path}: {error}") from error
        return DecodedFrame(self.number, round(self.seconds, 3), pixels, self._current.damaged)

    def seek(self, key: KeyFrame) -> bool:
        """Go to a key frame that an earlier reading found. If that fails, return False: the clip is then unusable."""
        decoder = self._decoder
        with suppress(decoder.error):
            if self.number < 0:  # The first packet may hold what all frames need, such as a palette.
                self.advance()
            if key.position >= 0 and (key.timestamp is None or self._format in ("mpegts", "mpeg", "mjpeg")):
                decoder.container.seek(key.position, unsupported_byte_offset=True, stream=decoder.stream)
            elif key.timestamp is not None:
                margin = round(_SEEK_MARGIN_SECONDS / (decoder.stream.time_base or 1))
                decoder.container.seek(max(0, key.timestamp - margin), stream=decoder.stream)
            decoder.restart()
            packets = self._packets()
            # Reading packets costs little beside decoding them, so it does no harm to land too early.
            for packet in packets:
                if packet.pos == key.position if key.position >= 0 else packet.pts == key.timestamp:
                    self._frames = self._decode(chain([packet], packets))
                    # Frames that are shown before the key frame may be stored after it.
                    found = next((each for each in islice(self._frames, 64) if each.origin.is_key), None)
                    if found and found.origin.position == packet.pos:
                        self._current, self.number, self.seconds = found, key.number, key.seconds
                        return True
                    break
        return False

    def __iter__(self) -> Generator[DecodedFrame, None, None]:
        damaged, first_damaged, finder, previous = 0, "", GapFinder(), 0.0
        with self._decoder.container:
            while self.advance():
                previous = max([previous, *(time for time in self._repeats if time < self.seconds)])
                self._repeats = [time for time in self._repeats if time > self.seconds]
                if self.number:
                    finder.add(previous, self.seconds)
                previous, frame = self.seconds, self.frame()
                if frame.damaged:
                    damaged += 1
                    first_damaged = first_damaged or f"frame {frame.number:,}, at {frame.seconds:.1f} seconds"
                yield frame
            cut_off = self._is_cut_off()
        if self.number < 0:
            raise no_frames_error(self.path)
        if gaps := [f"from {start:.2f} to {end:.2f}" for start, end in finder.gaps()]:
            log.warning("%s has no frames %s seconds.", self.path, some(gaps))
        if self._decoder.other_videos or (self._format == "mpegts" and self._unread > _MAX_TAIL_BYTES):
            log.warning("%s holds more than one video. Only one was read, up to %.1f seconds.", self.path, self.seconds)
        progress = f"{counted(self.number + 1, 'frame')} could be read, up to {self.seconds:.1f} seconds"
        progress += f", of which {damaged:,} rest on damaged data" * bool(damaged)
        if cut_off:
            raise ImageError(f"{self.path}: the clip is cut off. {progress}.")
        if damaged or self._decoder.lost_packets:
            raise ImageError(
                f"{self.path}: the clip is damaged{first_damaged and ' from '}{first_damaged}. {progress}."
            )

    def _packets(self) -> Iterator[Packet[Any]]:
        """Yield the video's packets, and go on past any that cannot be read."""
        decoder = self._decoder
        for _ in range(_MAX_READ_ERRORS):
            try:
                for packet in decoder.container.demux():
                    timestamp = packet.dts if packet.pts is None else packet.pts
                    if timestamp is not None:
                        end = float((timestamp + (packet.duration or 0)) * packet.time_base)
                        self._last_end = max(self._last_end, end)
                    elif not packet.size:  # PyAV adds such a packet after the last.
                        return
                    if packet.stream_index == decoder.stream.index and packet.size:
                        self._unread = self._size - (packet.pos or 0) - packet.size
                        if not self._unread and is_unfinished_frame(self._format, bytes(packet)):
                            packet.is_corrupt = True
                        yield packet
                    elif packet.stream_index == decoder.stream.index:  # An empty packet would end the decoding.
                        self._repeats.append(self._seconds_at(timestamp or 0))
                return
            except decoder.error:
                if self._format == "mpjpeg" and self._unread <= TRAILER_BYTES:  # FFmpeg trips on the last boundary.
                    return
                decoder.lost_packets += 1

    def _decode(self, packets: Iterator[Packet[Any]]) -> Iterator[Decoded]:
        """Yield the frames in the order of showing.

        A B-frame is predicted from a frame that is shown after it, so it waits to learn whether that one is damaged.
        """
        held: list[Decoded] = []
        for decoded in chain.from_iterable(map(self._decoder.decode, chain(packets, [None]))):
            if decoded.damaged:
                held = [each._replace(damaged=True) for each in held]
            held.append(decoded)
            if decoded.frame.pict_type != _BIDIRECTIONAL or len(held) > _MAX_HELD_FRAMES:
                yield from held
                held = []
        yield from held

    def _time_of(self, following: Decoded) -> float:
        """Return the time of the frame that follows the current one. Without a later timestamp, it is a frame later."""
        seconds, timestamp = 0.0, following.origin.timestamp
        if self._format == "avi":  # An AVI has times only in the order of decoding, which is not the order of showing.
            if self.number >= 0 and (now := following.frame.dts) and (before := self._current.frame.dts) is not None:
                seconds = self.seconds + self._seconds_at(now) - self._seconds_at(before)
        elif timestamp is not None:
            seconds = max(0.0, self._seconds_at(timestamp))
        return seconds if self.number < 0 or seconds > self.seconds else self.seconds + self._decoder.interval

    def _seconds_at(self, timestamp: int) -> float:
        """Convert one of the video's timestamps to seconds from its start."""
        stream = self._decoder.stream
        return float((timestamp - (stream.start_time or 0)) * (stream.time_base or 0))

    def _is_cut_off(self) -> bool:
        """Return whether the packets ended before the file said that they would. Call this after the last frame."""
        container, stream = self._decoder.container, self._decoder.stream
        if self._format not in _STATES_LENGTH:
            return ends_early(self._format, self.path, self._unread)
        stated = (container.duration or 0) / 1e6
        if self._format == "avi":  # FFmpeg scales a cut AVI's length down, but leaves its count of frames.
            stated = float(self.stated_frames * (stream.time_base or 0))
        return self._last_end < stated - 1.5 * self._decoder.interval
