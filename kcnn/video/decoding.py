"""Decoding a file's or a stream's video with PyAV, and marking each frame that rests on damaged data."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from kcnn.errors import ImageError, needs_extra
from kcnn.hardware import usable_cores
from kcnn.images.formats import check_pixels
from kcnn.video.h264 import ReferenceCounter
from kcnn.video.pixels import Converter

if TYPE_CHECKING:
    from av import Packet, VideoFrame

DEFAULT_RATE = 25
"""A video that states no frame rate, such as bare MJPEG, is taken to have this many frames a second."""
_THREADED = ("hevc", "vp9", "libdav1d", "ffv1", "prores")
"""Only these decoders get several threads. With threads, those of H.264 and MPEG fail to mark some damaged frames."""
_MAX_THREADS = 4
"""Each thread delays a stream by a frame."""
_REMEMBERED_PACKETS = 256
"""A decoder gives a packet's frame within this many further packets."""


class Origin(NamedTuple):
    """The facts about the packet that a frame was decoded from."""

    timestamp: int | None
    """The timestamp is in the stream's time base. A bare stream has none."""
    position: int | None
    """The packet begins at this byte of the file."""
    is_key: bool
    damaged: bool
    arrived: float
    """The packet was read at this time, on the clock of `time.monotonic`."""


class Decoded(NamedTuple):
    """A frame in the codec's own pixel format."""

    frame: VideoFrame
    origin: Origin
    damaged: bool


class Decoder:
    """The main video stream of a file or an address. `options` are those of `av.open`.

    Opening raises one of PyAV's errors, or ImageError if there is no video that can be decoded.
    """

    def __init__(self, source: Any, **options: Any) -> None:
        with needs_extra("video"):
            import av
        self.error = av.FFmpegError
        self.container = av.open(source, "r", **options)
        try:
            # A song's cover and a phone's preview are video streams too.
            videos = [s for s in self.container.streams.video if s.disposition.attached_pic not in s.disposition]
            if not videos or (stream := max(videos, key=_pixel_count)).codec_context is None:
                raise ImageError("its video is in a codec that FFmpeg lacks." if videos else "it holds no video.")
            context = stream.codec_context
            check_pixels(context.width or 1, context.height or 1)
        except ImageError:
            self.container.close()
            raise
        self.stream, self.interval = stream, 1 / float(stream.guessed_rate or DEFAULT_RATE)
        codec, context.thread_type = context.codec.name, "AUTO"
        context.thread_count = min(usable_cores(), _MAX_THREADS) if codec in _THREADED else 1
        if codec == "hevc":  # The decoder would silently skip each frame whose reference is missing.
            context.flags |= av.codec.context.Flags.output_corrupt
        self._references = ReferenceCounter(context.extradata or b"") if codec == "h264" else None
        self.other_videos = len(videos) - 1
        self.pixels = Converter(on_white=codec == "apng").pixels
        self.lost_packets = 0
        """This counts the packets that were corrupt or could not be decoded."""
        self._origins: dict[int, Origin] = {}
        self._numbers = itertools.count()
        self._packets_damaged = self._frames_damaged = self._has_begun = False

    def decode(self, packet: Packet[Any] | None) -> Iterator[Decoded]:
        """Yield the frames that are ready after this packet. With None, yield those that are still in the decoder.

        A frame is predicted from earlier ones, so damage lasts until the next key frame.
        """
        if packet is not None:
            self._note(packet)
        try:
            frames = self.stream.codec_context.decode(packet)
        except self.error:
            frames, self._frames_damaged = [], True
            self.lost_packets += 1
            if packet is None:  # The error was one frame's, and later frames may still be waiting.
                with suppress(self.error):
                    frames = self.stream.codec_context.decode(None)
        for frame in frames:
            origin = self._origins.get(-1 if frame.pts is None else frame.pts) or self._last
            # In an open group of pictures, frames that are stored after a key frame rest on those shown before it.
            inherits = self._frames_damaged and not frame.key_frame
            self._frames_damaged = frame.is_corrupt or origin.damaged or inherits
            # A stream that is joined between two key frames has no picture until the next.
            self._has_begun = self._has_begun or not frame.is_corrupt or origin.is_key
            if self._has_begun:
                yield Decoded(frame, origin, self._frames_damaged)

    def restart(self) -> None:
        """Forget the frames in the decoder and any damage, as is needed after a seek to a key frame."""
        self.stream.codec_context.flush_buffers()
        if self._references:
            self._references.restart()
        self._packets_damaged = self._frames_damaged = False

    def _note(self, packet: Packet[Any]) -> None:
        """Record the packet's origin. Its timestamp is replaced by a serial number, which its frame will carry."""
        if self._references and packet.has_sidedata("new_extradata"):  # The encoder's settings change here.
            self._references = ReferenceCounter(bytes(packet.get_sidedata("new_extradata")))
        follows_a_loss = self._references is not None and self._references.follows_a_loss(bytes(packet))
        follows_a_loss = follows_a_loss and not packet.is_keyframe
        self.lost_packets += packet.is_corrupt or follows_a_loss
        self._packets_damaged = (
            packet.is_corrupt or follows_a_loss or (self._packets_damaged and not packet.is_keyframe)
        )
        self._last = Origin(packet.pts, packet.pos, packet.is_keyframe, self._packets_damaged, time.monotonic())
        packet.pts = number = next(self._numbers)
        self._origins[number] = self._last
        self._origins.pop(number - _REMEMBERED_PACKETS, None)


def _pixel_count(stream: Any) -> int:
    return int(stream.codec_context.width * stream.codec_context.height) if stream.codec_context else 0
