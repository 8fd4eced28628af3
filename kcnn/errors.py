"""The errors whose message is meant for the user: what is wrong, and what to do."""

from collections.abc import Iterator
from contextlib import contextmanager


class KcnnError(Exception):
    """Bad input or settings. The command line prints the message, with no traceback."""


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
