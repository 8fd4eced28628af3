"""Split a multipart/form-data body (RFC 7578) into its parts.

Starlette's forms write large files to disk and ignore `filename*`. Its parser, python-multipart, is made for streams,
and is slower than searching a body that is already in memory.
"""

import re
from collections.abc import Iterator
from email.message import Message
from email.utils import collapse_rfc2231_value
from typing import Any, NamedTuple

from python_multipart.multipart import parse_options_header

from kcnn.errors import KcnnError

MAX_BOUNDARY_LENGTH = 256
CHARSETS = ("utf-8", "iso-8859-1")
"""RFC 8187 allows these for `filename*`. Python has many other codecs, and not all give valid text."""
_OPENING = re.compile(rb"[\r\n]*+--")
_LINE_END = re.compile(rb"(?:--|[ \t]*+\r\n)")
# After a delimiter come padding, up to 8 headers of about 4 KB each, and a blank line.
_PART_HEADERS = re.compile(rb"[ \t]{0,256}+\r\n(?:[!-9;-~]{1,128}+:[^\r]{0,4096}+\r\n){0,8}+\r\n")
_DISPOSITION = re.compile(rb"\r\ncontent-disposition:([^\r]+)", re.IGNORECASE)


class FormPart(NamedTuple):
    """One field or file of a form."""

    field: str
    filename: str | None
    content: bytes


def is_form(content_type: bytes) -> bool:
    return content_type[:19].lower() == b"multipart/form-data"


def split_form(body: bytes, content_type: bytes) -> Iterator[FormPart]:
    """Yield the parts one by one, so that a caller can stop early in a body of countless parts."""
    boundary = parse_options_header(content_type)[1].get(b"boundary", b"")
    if not 0 < len(boundary) <= MAX_BOUNDARY_LENGTH:
        raise KcnnError("The Content-Type names no usable boundary. Let your HTTP library set that header for a form.")
    delimiter = b"\r\n--" + boundary
    first = _OPENING.match(body)  # The first delimiter needs no line break before it.
    end = first.end() - 4 if first and body.startswith(boundary, first.end()) else _find_delimiter(body, delimiter, 0)
    while end is not None:
        if body.startswith(b"--", start := end + len(delimiter)):
            return
        if not (head := _PART_HEADERS.match(body, start)):
            break
        # In a part with no content, the blank line after the headers may begin the delimiter.
        if (end := _find_delimiter(body, delimiter, head.end() - 2)) is not None:
            yield _parse_part(head[0], body[head.end() : end])
    raise KcnnError("The multipart body is malformed or cut short.")


def _find_delimiter(body: bytes, delimiter: bytes, start: int) -> int | None:
    """Return the offset of the next delimiter, or None. A line that only begins like a delimiter is content."""
    if (found := body.find(delimiter, start)) < 0:
        return None
    if _LINE_END.match(body, found + len(delimiter)):
        return found
    # Compiling a pattern is too slow to do for every form, but a loop is too slow for a body full of near misses.
    match = re.compile(re.escape(delimiter) + _LINE_END.pattern).search(body, found)
    return match.start() if match else None


def _parse_part(head: bytes, content: bytes) -> FormPart:
    """Return a part with the field name and file name that its headers `head` give."""
    if not (header := _DISPOSITION.search(head)):
        raise KcnnError("The multipart body is malformed: a part has no Content-Disposition.")
    disposition = header[1]
    found = {key: value.decode(errors="replace") for key, value in parse_options_header(disposition)[1].items()}
    return FormPart(found.get(b"name", ""), _encoded_filename(disposition) or found.get(b"filename"), content)


def _encoded_filename(disposition: bytes) -> str | None:
    """Return the decoded `filename*` parameter, if any. .NET sends the real name there, and ASCII in `filename`."""
    if b"filename*" not in disposition.lower():
        return None
    header = Message()
    header["disposition"] = disposition.decode(errors="replace")
    try:
        parameters: list[tuple[str, Any]] = header.get_params([], "disposition")
    except (TypeError, ValueError):  # The email package raises these for badly numbered continuations.
        return None
    for name, value in parameters:
        if name == "filename" and isinstance(value, tuple) and (value[0] or CHARSETS[0]).lower() in CHARSETS:
            return collapse_rfc2231_value(value)
    return None
