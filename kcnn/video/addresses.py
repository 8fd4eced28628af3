"""Telling a camera or a stream from a file, and showing an address without its password."""

import os
import re
from pathlib import Path
from urllib.parse import quote

_SCHEME = r"(?:rtsps?|rtmps?|https?):/"
"""Matches the start of a stream's address. One slash is enough, because `Path` collapses two into one."""
_HOST = re.compile(r"([\w.-]+|\[[\w:.%]+\])(:\d*)?")
_SECRET = re.compile(r"((?:pass|pwd|token|key|secret|auth|sig)\w{0,12}=)[^&]*", re.IGNORECASE)


def live_source(source: str | os.PathLike[str] | int) -> str | int | None:
    """Return the camera's number or the stream's address that `source` names, or None if it names a file.

    A number is a camera's, unless a file or folder has that name.
    """
    if not isinstance(source, str | os.PathLike):
        return int(source)
    text = os.fspath(source)
    if match := re.fullmatch(r"/dev/video(\d+)", text):
        return int(match[1])
    if re.fullmatch(r"[0-9]{1,3}", text) and not Path(text).exists():
        return int(text)
    if not (match := re.fullmatch(rf"\s*({_SCHEME})/?(.*?)\s*", text, re.IGNORECASE | re.DOTALL)):
        return None
    scheme, rest = match[1].lower(), match[2]
    authority = re.split(r"[/?#]", rest)[0]
    if "@" in rest and not _HOST.fullmatch(authority.rpartition("@")[2]):
        # Escape a password that holds / ? or #. FFmpeg would take the text before that character for the host.
        login, _, place = rest.rpartition("@")
        rest = f"{quote(login, safe=':%')}@{place}"
    return f"{scheme}/{rest}"


def display_name(source: str | int) -> str:
    """Return a camera's number, or a stream's address without its password, for a row or a message."""
    return str(source) if isinstance(source, int) else without_passwords(source)


def without_passwords(text: str) -> str:
    """Return `text` with the login of any address removed, and parameters such as `token=` masked."""
    text = re.sub(rf"({_SCHEME}/?).*@", r"\1", text, flags=re.IGNORECASE)
    return re.sub(rf"{_SCHEME}\S*", lambda match: _SECRET.sub(r"\1***", match[0]), text, flags=re.IGNORECASE)
