"""Limits on the parts of a JPEG or PNG. A small file with very many parts could occupy a decoder for minutes."""

import re
import struct

from kcnn.errors import TooLargeError
from kcnn.images.formats import format_of

MAX_SCANS = 100
"""Each scan is a pass over the whole image. Encoders write about 10."""
MAX_SEGMENTS = 5_000
MAX_CHUNKS = 200_000
_MAX_STRAY = 2**20
"""The limit on EXIF plus stray bytes between segments, which Pillow parses slowly. Valid EXIF has at most 64 KiB."""
BASELINE, _SCAN, _END, _EXIF, _PROFILE = 0xC0, 0xDA, 0xD9, 0xE1, 0xE2
# Matches a marker that begins a segment or ends the image. Inside compressed data, 0xFF is followed by other bytes.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")


def check_parts(data: bytes) -> None:
    """Refuse a JPEG or PNG that has too many parts. `data` is a file of any format, or the start of one."""
    if (name := format_of(data)) == "JPEG":
        check_jpeg(data)
    elif name == "PNG":
        check_png(data)


def check_jpeg(data: bytes) -> tuple[bool, bool]:
    """Refuse a JPEG that has too many scans, segments or stray bytes.

    Return whether it may have EXIF or a colour profile, and whether its pixels are all in one baseline scan.
    """
    at, scans, stray, components, has_metadata = 2, 0, 0, None, False
    for _ in range(MAX_SEGMENTS):
        found = _MARKER.search(data, at)
        stray += 0 if scans else (found.start() if found else len(data)) - at
        if stray > _MAX_STRAY:
            raise TooLargeError("the JPEG has over a megabyte of EXIF or of stray bytes. Save it again.")
        if not found or (scans and found[0][1] == _END):
            return has_metadata, False
        kind, at = found[0][1], found.end()
        if kind == BASELINE and not scans:
            components = data[at + 7 : at + 8]
        elif kind == _SCAN:
            if not scans and data[at + 2 : at + 3] == components:
                return has_metadata, True  # A decoder reads nothing after a baseline scan of every component.
            if (scans := scans + 1) > MAX_SCANS:
                raise TooLargeError(f"the JPEG has more than {MAX_SCANS} scans. Save it again.")
        elif kind in (_EXIF, _PROFILE):
            has_metadata = True
            if data[at + 2 : at + 6] == b"Exif":
                stray += int.from_bytes(data[at : at + 2])
        elif kind in (0xC1, 0xC2, 0xC3, 0xC9, 0xCA, 0xCB, _END):
            components = None
        at += 0 if kind == _END else int.from_bytes(data[at : at + 2])
    raise TooLargeError(f"the JPEG has more than {MAX_SEGMENTS:,} segments. Save it without its metadata.")


def check_png(data: bytes) -> int:
    """Refuse a PNG that has too many chunks. Return how many hold compressed text or a profile, of up to 1 MiB each."""
    at, packed = 8, 0
    for _ in range(MAX_CHUNKS):
        length, kind = struct.unpack(">I4s", data[at : at + 8].ljust(8, b"\0"))
        if kind == b"IEND" or at >= len(data):
            return packed
        packed += kind in (b"zTXt", b"iTXt", b"iCCP")
        if packed > 1_000:
            break
        at += length + 12
    raise TooLargeError("the PNG has far more chunks than an encoder writes. Save it again, without its metadata.")
