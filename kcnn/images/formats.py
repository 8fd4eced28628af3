"""The formats that are opened, known by their first bytes."""

import re
from pathlib import Path

# Pillow's name for each. Nothing else reaches Pillow, whose EPS reader, for one, would start Ghostscript.
_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)"
    rb"|(?P<PNG>\x89PNG)"
    rb"|(?P<WEBP>RIFF....WEBP)"
    rb"|(?P<GIF>GIF8[79]a)"
    rb"|(?P<BMP>BM.{12}[\x0c-\x7c]\0\0\0)"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])"
    rb"|(?P<PPM>P[1-6f]\s)"
    rb"|(?P<AVIF>....ftyp(?:avi[fs]|m[is]f1(?:....){1,6}?avi[fs]))"
    rb"|(?P<HEIF>....ftyp(?:he[iv][cxms]|m[is]f1))",
    re.DOTALL,
)
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .webp .gif .bmp .tif .tiff .pbm .pgm .ppm .pnm .pfm "
    ".avif .avifs .heic .heif .hif".split()
)


def format_of(start: bytes) -> str | None:
    match = _SIGNATURES.match(start)
    return match.lastgroup if match else None


def is_image(path: Path) -> bool:
    """Whether the file begins as an image of a known format does."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return format_of(file.read(64)) is not None
