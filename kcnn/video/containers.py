"""Telling from a clip's container that the file is cut off.

The decoder does not report a cut-off file. Counting frames does not work either, because the stated number is too high
for many intact clips, such as a trimmed clip or one whose audio outlasts its video.
"""

from pathlib import Path
from typing import IO

_MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"
_MAX_BOXES = 100_000
_TS_PACKET_BYTES, _TS_SYNC_BYTE = 188, 0x47


def is_cut_off(path: Path) -> bool:
    """Return whether an MP4, MOV, Matroska, WebM, AVI or MPEG-TS file is shorter than its own structure says."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(2 * _TS_PACKET_BYTES + 1)
        if start[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
            return _boxes_overrun(file, size)
    if start.startswith(_MATROSKA_MAGIC):
        length, at = _element_size(start, 4)
        length, at = _element_size(start, at + length + 4)  # The segment follows the header.
        return at + length > size
    if start.startswith(b"RIFF"):
        return size < 8 + int.from_bytes(start[4:8], "little") < 2**32
    return start[::_TS_PACKET_BYTES] == bytes([_TS_SYNC_BYTE] * 3) and size % _TS_PACKET_BYTES != 0


def _boxes_overrun(file: IO[bytes], size: int) -> bool:
    """Return whether a top-level box of an MP4 or MOV file extends past the file's `size`."""
    at = 0
    for _ in range(_MAX_BOXES):
        file.seek(at)
        header = file.read(16)
        length = int.from_bytes(header[:4])
        length = int.from_bytes(header[8:]) if length == 1 else length
        if length < 8 or header[4:8] not in (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"sidx", b"uuid"):
            return False  # This is the end, a box that runs to the end, or data that a phone has appended.
        if (at := at + length) > size:
            return True
    return False


def _element_size(data: bytes, at: int) -> tuple[int, int]:
    """Return the size of a Matroska element, and the offset after that size field.

    The size is 0 if the file leaves it unknown, as a browser's recording does.
    """
    width = 9 - data[at].bit_length() if at < len(data) else 8
    unknown = 2 ** (7 * width) - 1
    value = int.from_bytes(data[at : at + width]) & unknown
    return 0 if value == unknown else value, at + width
