"""Telling a camera or a stream from a file."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from kcnn.errors import KcnnError
from kcnn.text import SCHEME, without_secrets

_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https")
_HOST = re.compile(r"([\w.-]+|\[[\w:.%]+\])(:\d*)?")


def live_source(source: str | os.PathLike[str] | int) -> str | int | None:
    """Return the camera's number or device, or the stream's address, that `source` names. Return None for a file.

    A number is a camera's, unless a file or folder has that name.
    """
    if not isinstance(source, str | os.PathLike):
        return int(source)
    text = os.fspath(source)
    if match := re.fullmatch(r"/dev/video(\d+)", text):
        return int(match[1])
    if re.fullmatch(r"[0-9]{1,3}", text) and not Path(text).exists():
        return int(text)
    if text.startswith("/dev/v4l/") or (text.startswith("/dev/") and os.path.realpath(text).startswith("/dev/video")):
        return text
    if not (match := re.fullmatch(rf"\s*({SCHEME})(.*?)\s*", text, re.DOTALL)) or os.path.exists(text):  # noqa: PTH110
        return None
    scheme, rest = match[1].partition(":")[0].lower(), match[2]
    if scheme not in _SCHEMES:
        raise KcnnError(f"{display_name(text)} is no file, and no address that begins with {', '.join(_SCHEMES)}.")
    authority = re.split(r"[/?#]", rest)[0]
    host = _HOST.fullmatch(authority.rpartition("@")[2])
    # In `admin:123/4@camera`, the start of the login looks like a host, but not like one that anyone would type.
    doubtful = (
        host and ":" in authority and "@" in rest[len(authority) :] and not re.search(r"[.\[]|localhost", host[1])
    )
    if "@" in rest and (not host or (doubtful and "=" not in rest.rpartition("@")[0])):
        # Escape a password that holds / ? or #. FFmpeg would take the text before that character for the host.
        login, _, place = rest.rpartition("@")
        rest = f"{quote(login, safe=':%')}@{place}"
    return f"{scheme}://{rest}"


def is_camera(source: str | int) -> bool:
    """Return whether a result of `live_source` is a camera on this machine, and not a stream."""
    return isinstance(source, int) or source.startswith("/")


def display_name(source: str | int) -> str:
    """Return a camera's name, or a stream's address without its login and its query, for a row or a message."""
    return without_secrets(str(source), [str(source)])
