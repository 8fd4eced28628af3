"""Telling from a clip's last bytes that it was cut off, for the formats that state no length."""

from pathlib import Path

_TS_PACKET_BYTES = (188, 192, 204)
_OGG_PAGE_BYTES = 65_307
_OGG_LAST_PAGE = 4
TRAILER_BYTES = 128
"""A sound file may go on for this many bytes after its last frame, as multipart MJPEG does with a last boundary."""


def is_unfinished_frame(demuxer: str, last_packet: bytes) -> bool:
    """Return whether the file ends inside its last frame. The decoders of these formats fill in the rest silently."""
    if demuxer == "mjpeg":  # The marker for the end of the image must follow the start of the last scan.
        return last_packet.rfind(b"\xff\xd9") < last_packet.rfind(b"\xff\xda")
    return demuxer == "gif" and last_packet[-1:] not in (b";", b"\0")  # These bytes end a file and a frame.


def ends_early(demuxer: str, path: Path, unread: int) -> bool:
    """Return whether the file stops short of its format's ending. `unread` bytes follow the last video packet."""
    size = path.stat().st_size
    if demuxer == "mpegts":
        return all(size % packet for packet in _TS_PACKET_BYTES)
    if demuxer == "ogg":
        with path.open("rb") as file:
            file.seek(max(0, size - _OGG_PAGE_BYTES))
            header = file.read().rpartition(b"OggS")[2]
        return len(header) < 2 or not header[1] & _OGG_LAST_PAGE
    return demuxer in ("yuv4mpegpipe", "mpjpeg") and unread > TRAILER_BYTES
