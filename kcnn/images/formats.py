"""Recognising an image format by a file's first bytes, reading its header, and enforcing the size limits."""

import importlib
import os
import re
import struct
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from PIL import ExifTags, Image, ImageFile

from kcnn.errors import ImageError, TooLargeError

MAX_BYTES = 256 * 2**20
MAX_PIXELS = 250_000_000
MAX_LENGTH = 1_000_000
"""The longest side, in pixels. Decoders need memory for each row and column, however thin the image is."""

# Pillow's own limit applies to the whole process, and its default would refuse a 200-megapixel phone photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Each format's signature, and the only reader that may open it. Pillow's EPS reader, for example, runs Ghostscript.
_READERS = {
    "JPEG": (rb"\xff\xd8\xff", "PIL.JpegImagePlugin.JpegImageFile"),
    "PNG": (rb"\x89PNG", "PIL.PngImagePlugin.PngImageFile"),
    "WebP": (rb"RIFF....WEBP", "PIL.WebPImagePlugin.WebPImageFile"),
    "GIF": (rb"GIF8[79]a", "PIL.GifImagePlugin.GifImageFile"),
    "BMP": (rb"BM.{12}[\x0c-\x7c]\0\0\0", "PIL.BmpImagePlugin.BmpImageFile"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "PIL.TiffImagePlugin.TiffImageFile"),
    "PNM": (rb"P[1-6f]\s+[#\d]", "PIL.PpmImagePlugin.PpmImageFile"),
    "AVIF": (rb"....ftyp(avi[fs]|m[is]f1(....){1,6}?avi[fs])", "PIL.AvifImagePlugin.AvifImageFile"),
    "HEIC": (rb"....ftyp(he[iv][cxms]|m[is]f1)", "pillow_heif.HeifImageFile"),
}
_SIGNATURES = re.compile(b"|".join(b"(?P<%b>%b)" % (name.encode(), _READERS[name][0]) for name in _READERS), re.DOTALL)
_SIGNATURE_BYTES = 64
_EXIF_BYTES = 2**18
"""Only this much EXIF is parsed. The orientation comes early, and Pillow makes an object of every number in a tag."""
MJPEG_SUFFIXES = (".mjpeg", ".mjpg")
SUFFIXES = frozenset(
    f".{suffix}"
    for suffixes in (
        "jpg jpeg jpe jfif mpo png apng webp gif bmp tif tiff",
        "pbm pgm ppm pnm pfm avif avifs heic heif hif",
    )
    for suffix in suffixes.split()
)
# These kinds of file often turn up under an image's name, so the error message names them.
_OTHER_FORMATS = {
    rb"%PDF": "a PDF",
    rb"%!PS": "PostScript",
    rb"PK\x03\x04": "a ZIP archive",
    rb"(?i)\s*<(!doctype html|html)": "a web page",
    rb"\s*<(\?xml|svg)": "SVG or XML",
    rb"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
    rb"data:image/|/9j/|iVBORw0": "base64 text (decode it first)",
}


def format_of(start: bytes) -> str | None:
    """Return the name of the image format of a file that begins with `start`, or None if the format is unknown."""
    match = _SIGNATURES.match(start)
    return match.lastgroup if match else None


def is_image(path: Path) -> bool:
    """Return whether the file begins with the signature of a known image format."""
    if not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as file:
        return format_of(file.read(_SIGNATURE_BYTES)) is not None
    return False


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise TooLargeError(
            f"the file has {count:,} bytes, past the limit of {MAX_BYTES // 2**20} MiB. Make it smaller."
        )


def check_pixels(width: int, height: int) -> None:
    if width < 1 or height < 1:
        raise ImageError(f"the image is empty: it has {width} x {height} pixels.")
    if width * height > MAX_PIXELS or max(width, height) > MAX_LENGTH:
        raise _too_many_pixels(f"{width:,} x {height:,}")


def _too_many_pixels(count: str) -> TooLargeError:
    return TooLargeError(
        f"the image has {count} pixels, past the limit of {MAX_PIXELS // 10**6} megapixels and {MAX_LENGTH:,} a side. "
        "Make it smaller."
    )


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read an image's header without decoding its pixels, and refuse an image that is past the size limit."""
    start = file.read(_SIGNATURE_BYTES)
    name = format_of(start)
    if not start:
        raise ImageError("the file is empty.")
    if name is None:
        what = next((f"{kind}, " for pattern, kind in _OTHER_FORMATS.items() if re.match(pattern, start)), "")
        what = what or ("cut off, or " if len(start) < 20 else "")
        raise ImageError(f"the file is {what}not an image in one of these formats: {', '.join(_READERS)}.")
    module, _, reader = _READERS[name][1].rpartition(".")
    if name == "HEIC" and not find_spec(module):
        raise ImageError(
            "the file is HEIC, which needs kcnn's [heic] extra. "
            'Run pip install ".[heic]" in a clone of kcnn, or save the image as JPEG.'
        )
    with decoding(name):
        if name == "HEIC" and not _is_whole_heic(file):
            raise EOFError("it ends before its pixels do")
        file.seek(0)
        image: ImageFile.ImageFile = getattr(importlib.import_module(module), reader)(file)
    check_pixels(*image.size)
    return image


def _is_whole_heic(file: IO[bytes]) -> bool:
    """Return whether a HEIC has its whole `mdat` box. libheif fills in missing tiles without raising an error."""
    at, end, found = 0, file.seek(0, os.SEEK_END), False
    for _ in range(1000):
        file.seek(at)
        size, kind, long_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        at += {0: end - at, 1: long_size}.get(size, size)
        if kind == b"mdat":
            found = at <= end
        if at >= end:
            break
    return found


@contextmanager
def decoding(name: str | None) -> Iterator[None]:
    """Turn any exception inside the block into an ImageError that names the format `name`.

    On a damaged file, decoders raise nearly every kind of exception.
    """
    try:
        yield
    except (ImageError, ImportError):
        raise
    except Image.DecompressionBombError as error:
        raise _too_many_pixels("too many") from error
    except MemoryError as error:
        raise TooLargeError("there is not enough memory to decode the image. Make it smaller.") from error
    except Exception as error:
        cause = textwrap.shorten(str(error), 120) or type(error).__name__
        subject = f"the {name} file" if name else "the image"
        if re.search("unknown pixel mode|cannot handle|[Uu]nsupported", cause):
            raise ImageError(f"{subject} is of a kind that kcnn cannot read ({cause}). Save it as PNG.") from error
        raise ImageError(f"{subject} is cut off (truncated) or damaged: {cause.rstrip('.')}.") from error


def orientation_of(image: Image.Image) -> int:
    """Return the EXIF orientation (1 to 8) that is still to be applied. A damaged tag counts as 1, as in a viewer."""
    if getattr(image, "tile", None) and image.format == "TIFF":  # Pillow rotates a TIFF as it loads.
        return 1
    with suppress(Exception):
        if len(stored := image.info.get("exif", b"")) > _EXIF_BYTES:
            (exif := Image.Exif()).load(stored[:_EXIF_BYTES])
        else:  # Call the base class's method, because PNG's would decode the image to look for a late EXIF chunk.
            exif = Image.Image.getexif(image)
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        if orientation in range(1, 9):
            return int(orientation)
    return 1
