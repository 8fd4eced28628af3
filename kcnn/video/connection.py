"""What a camera and a network stream have in common."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray


class LostError(Exception):
    """A source cannot be reached, or has stopped. The message says why, and never holds the source's address."""


class Arrival(NamedTuple):
    """A live frame. Most frames may be dropped, so a frame is converted only when `pixels` is called."""

    time: float
    """The frame arrived at this time, on the clock of `time.monotonic`."""
    pixels: Callable[[], NDArray[Any]]
    damaged: bool = False


class Connection(Protocol):
    def arrivals(self) -> Iterator[Arrival]:
        """Yield each frame as it arrives, until raising LostError."""

    def close(self) -> None: ...
