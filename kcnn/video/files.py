"""Telling a clip from other files, and opening it."""

import os
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from kcnn.errors import ImageError, needs_extra
from kcnn.files import regular
from kcnn.images.formats import MJPEG_SUFFIXES, SUFFIXES, decoding, format_of, open_image
from kcnn.video.decoding import Decoder

CLIP_SUFFIXES = frozenset(
    f".{suffix}"
    for suffixes in (
        "mp4 m4v mov 3gp mkv webm avi wmv asf flv ogv mxf y4m",
        "mpg mpeg ts mts m2ts h264 264 h265 265 hevc",
    )
    for suffix in suffixes.split()
).union(MJPEG_SUFFIXES)
"""A file with one of these suffixes is reported if it cannot be read. A sound clip may have any name."""
_FORMATS = (
    "mov,matroska,avi,asf,flv,ogg,mxf,nut,ivf,dv,dhav,cine,ser,yuv4mpegpipe,mpeg,mpegts,"
    "h264,hevc,obu,m4v,mpegvideo,mpjpeg,gif,apng"
)
"""Only these demuxers may open a file. Others take text or a still for a video, or follow a playlist's addresses."""
_JPEG_SEAM = re.compile(rb"\xff\xd9[\0\r\n]*\xff\xd8\xff")
"""These bytes end one JPEG and begin the next. Some cameras pad their frames."""
_HEAD_BYTES, _MJPEG_BYTES = 4096, 2**24


def is_clip(path: Path, trust_suffix: bool = True) -> bool:
    """Return whether the file is a video, by its content. With `trust_suffix`, a file named as an image is not read."""
    suffix = path.suffix.lower()
    if trust_suffix and suffix in SUFFIXES:
        return False
    if not (head := _read(path, _HEAD_BYTES)):
        return suffix in CLIP_SUFFIXES
    if still := format_of(head):
        # A phone's photo may hold further JPEGs, such as a depth map, so an image's name settles the matter.
        may_be_mjpeg = still == "JPEG" and suffix not in SUFFIXES
        return may_be_mjpeg and (suffix in CLIP_SUFFIXES or len(_JPEG_SEAM.findall(_read(path, _MJPEG_BYTES))) > 1)
    if suffix in CLIP_SUFFIXES:
        return True
    if (b"\0" in head or head.startswith(b"YUV4MPEG")) and find_spec("av"):
        with suppress(ImageError):
            open_clip(path).container.close()
            return True
    return False


def animation_format(path: Path) -> str | None:
    """Return the name of the file's image format if the file is an animation, and otherwise None."""
    if (name := format_of(_read(path, _HEAD_BYTES))) in ("GIF", "PNG", "WebP", "AVIF"):
        with suppress(ImageError), path.open("rb") as file, decoding(name):
            return name if getattr(open_image(file), "is_animated", False) else None
    return None


def open_clip(path: Path) -> Decoder:
    """Return a decoder for the file, or raise ImageError with the reason that there can be none."""
    with needs_extra("video"):
        import av
    if not path.is_file():
        raise ImageError(f"{path}: {'this is not a file' if path.exists() else 'the file does not exist'}.")
    if not path.stat().st_size:
        raise ImageError(f"{path}: the file is empty.")
    # FFmpeg would go by the suffix of a file of JPEGs, and take `12:30.mp4` for an address without `file:`.
    demuxer = "mjpeg" if format_of(_read(path, _HEAD_BYTES)) == "JPEG" else None
    # Unless it is asked for, the MJPEG demuxer would claim any file with JPEGs in it, such as a Parquet table.
    formats = _FORMATS + ",mjpeg" * bool(demuxer or path.suffix.lower() in MJPEG_SUFFIXES)
    try:
        options = {"format_whitelist": formats, "protocol_whitelist": "file"}
        return Decoder(f"file:{os.fspath(path)}", format=demuxer, container_options=options)
    except ImageError as error:
        raise type(error)(f"{path}: {error}") from error
    except PermissionError as error:
        raise ImageError(f"{path}: the file cannot be opened ({error.strerror}).") from error
    except av.FFmpegError as error:
        raise no_frames_error(path) from error


def lasting_name(path: Path) -> str:
    """Return a name for a recording that stays the same when the file is moved, since tables hold it as a group."""
    return f"{path.name} ({path.stat().st_size} bytes)"


def no_frames_error(path: Path) -> ImageError:
    return ImageError(f"{path}: no frame can be read. The file is cut off, unfinished, damaged, or not a video.")


def _read(path: Path, size: int) -> bytes:
    """Return the first bytes of a regular file, or no bytes if it cannot be read."""
    with suppress(OSError, ValueError), regular(path).open("rb") as file:
        return file.read(size)
    return b""
