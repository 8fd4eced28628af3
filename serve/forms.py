"""The parts of a multipart/form-data body (RFC 7578).

Starlette's forms write large files to disk and ignore `filename*`. Their parser is made for streams, and is several
times slower than searching a body that is already in memory.
"""

import re
from collections.abc import Iterator
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import Any, NamedTuple

from python_multipart.multipart import parse_options_header

from kcnn.errors import KcnnError

MAX_BOUNDARY = 256
CHARSETS = ("utf-8", "iso-8859-1")
"""Those of RFC 8187. Python has many other codecs, and not all give valid text."""
_FIRST = re.compile(rb"[\r\n]*+--")
_LINE_END = re.compile(rb"(?:--|[ \t]*+\r\n)")
# After a delimiter come padding, up to 8 headers of about 4 KB each, and a blank line.
_HEAD = re.compile(rb"[ \t]{0,256}+\r\n(?:[!-9;-~]{1,128}+:[^\r]{0,4096}+\r\n){0,8}+\r\n")
_DISPOSITION = re.compile(rb"\r\ncontent-disposition:([^\r]+)", re.IGNORECASE)


class Part(NamedTuple):
    field: str
    filename: str | None
    content: bytes


def is_form(content_type: bytes) -> bool:
    return content_type[:19].lower() == b"multipart/form-data"


def parts(body: bytes, content_type: bytes) -> Iterator[Part]:
    """Yield the parts one by one, so that a caller can stop early in a body of countless parts."""
    boundary = parse_options_header(content_type)[1].get(b"boundary", b"")
    if not 0 < len(boundary) <= MAX_BOUNDARY:
        raise KcnnError("The Content-Type names no usable boundary. Let your HTTP library set that header for a form.")
    delimiter = b"\r\n--" + boundary
    first = _FIRST.match(body)  # The first delimiter needs no line break before it.
    end = first.end() - 4 if first and body.startswith(boundary, first.end()) else _find(body, delimiter, 0)
    while end is not None:
        if body.startswith(b"--", start := end + len(delimiter)):
            return
        if not (head := _HEAD.match(body, start)):
            break
        # In a part with no content, the blank line after the headers may begin the delimiter.
        if (end := _find(body, delimiter, head.end() - 2)) is not None:
            yield _part(head[0], body[head.end() : end])
    raise KcnnError("The multipart body is malformed or cut short.")


def _find(body: bytes, delimiter: bytes, start: int) -> int | None:
    """Return where the next delimiter is. A line that only begins like one is content."""
    if (found := body.find(delimiter, start)) < 0:
        return None
    if _LINE_END.match(body, found + len(delimiter)):
        return found
    # Compiling is too slow for every form, but a loop would be too slow for a body that is full of such lines.
    match = re.compile(re.escape(delimiter) + _LINE_END.pattern).search(body, found)
    return match.start() if match else None


def _part(head: bytes, content: bytes) -> Part:
    if not (header := _DISPOSITION.search(head)):
        raise KcnnError("The multipart body is malformed: a part has no Content-Disposition.")
    disposition = header[1]
    found = {key: value.decode(errors="replace") for key, value in parse_options_header(disposition)[1].items()}
    return Part(found.get(b"name", ""), _encoded_filename(disposition) or found.get(b"filename"), content)


def _encoded_filename(disposition: bytes) -> str | None:
    """`filename*`, which wins: beside it, as .NET sends them, `filename` is a stand-in in ASCII."""
    if b"filename*" not in disposition.lower():
        return None
    header = Message()
    header["disposition"] = disposition.decode(errors="replace")
    try:
        parameters: list[tuple[str, Any]] = header.get_params([], "disposition")
    except (TypeError, ValueError):  # What it raises for numbered pieces that make no sense.
        return None
    for name, value in parameters:
        if name == "filename" and isinstance(value, tuple) and (value[0] or CHARSETS[0]).lower() in CHARSETS:
            return collapse_rfc2231_value(value)
    return None
