"""The errors whose message is meant for the user: what is wrong, and what to do."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

OBEYED = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"
"""The control characters that a terminal acts on or that reorder text, apart from tabs and line endings."""


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Return `text` with its control characters escaped, and on one line unless `keep_lines` is true."""
    pattern = f"[{OBEYED}\r]" if keep_lines else f"[{OBEYED}\r\n\t]"
    return re.sub(pattern, lambda match: repr(match[0])[1:-1], text)


class PrintableFormatter(logging.Formatter):
    """Escapes control characters in log messages, which may hold the names of users' files and classes."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep_lines=True)


class KcnnError(Exception):
    """Bad input or settings. The command line prints the message, with no traceback."""

    def __str__(self) -> str:
        return printable(super().__str__(), keep_lines=True)


class ImageError(KcnnError):
    """An image that cannot be read."""


class TooLargeError(ImageError):
    """An image past the limit on bytes or pixels."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into advice on which extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise KcnnError(
            f"{error.name} is not installed. This needs kcnn's [{extra}] extra: "
            f'run pip install ".[{extra}]" in a clone of kcnn.'
        ) from error
