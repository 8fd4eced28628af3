"""The server's settings, and the checks on their values."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path

from kcnn.errors import KcnnError
from kcnn.keeping import MEGABYTES

MB = 2**20


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits on one worker process's queue, memory and time."""

    max_queue: int = 128
    """Images that a worker holds before it answers 503. Also the most images in one request."""
    max_batch: int = 16
    """The most images in one run of a model."""
    batch_wait_ms: float = 0
    """How long a batch waits for more images. With 0 it takes only what is queued."""
    max_body_mb: float = 32
    """A larger request body gets 413."""
    upload_memory_mb: float = 128
    """The request bodies that a worker holds at once. Past this it answers 503."""
    decode_memory_mb: float = 512
    """A worker's memory for decoding large images. They take turns, and one that needs more gets 413."""
    timeout: float = 30
    """Seconds that a body may take to arrive (then 408), and that an image may wait its turn (then 503)."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if not (0 < value < math.inf or value == setting.default):
                raise KcnnError(f"--{setting.name.replace('_', '-')} must be a positive number, not {value}.")
        if self.max_body_mb > self.upload_memory_mb:
            raise KcnnError(
                f"A body of {self.max_body_mb:g} MB (--max-body-mb) would never fit in {self.upload_memory_mb:g} MB. "
                "Raise --upload-memory-mb too."
            )


@dataclass(frozen=True, kw_only=True)
class Listening:
    """The address that `kcnn serve` listens on, and how it treats connections."""

    host: str = "127.0.0.1"
    """The address to listen on. 0.0.0.0 opens the server to the network."""
    port: int = 8000
    """The port. 0 takes a free one."""
    idle_timeout: int = 75
    """Seconds that a connection stays open with no request. Keep it above your load balancer's."""
    drain: int = 0
    """Seconds to keep serving after SIGTERM with /health at 503, so that a load balancer can move away."""
    access_log: bool = False
    """Log every request."""

    def __post_init__(self) -> None:
        if not 0 <= self.port < 2**16:
            raise KcnnError(f"--port must be from 0 to 65535, not {self.port}.")
        if self.idle_timeout < 1 or self.drain < 0:
            raise KcnnError("--idle-timeout must be at least 1, and --drain at least 0.")


@dataclass(frozen=True)
class Settings:
    """The checked settings of one worker's application. `create_app` describes each of them."""

    paths: dict[str, Path]
    device: str
    threads: int
    model_threads: int
    api_key: str | None = field(repr=False)
    limits: Limits
    cors_origins: tuple[str, ...] = ()
    root_path: str = ""
    keep: Path | None = None
    keep_mb: float = MEGABYTES

    def __post_init__(self) -> None:
        if min(self.threads, self.model_threads) < 1:
            raise KcnnError("--threads and --model-threads must be at least 1.")
        if self.api_key is not None and not re.fullmatch(r"[!-~]+", self.api_key):
            raise KcnnError("The API key must be printable ASCII with no spaces, and not empty.")
        object.__setattr__(self, "cors_origins", tuple(map(_normalise_origin, self.cors_origins)))
        object.__setattr__(self, "root_path", _normalise_root_path(self.root_path))


def _normalise_origin(text: str) -> str:
    """Return a CORS origin as a browser sends it: in lower case, with no default port and no final slash."""
    origin = text.lower().removesuffix("/")
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]+)?", origin):
        raise KcnnError(f"--cors-origins takes origins such as https://example.com, with no path, or *. Not {text!r}.")
    return origin.removesuffix({"http": ":80", "https": ":443"}.get(origin.partition(":")[0], ""))


def _normalise_root_path(text: str) -> str:
    """Return a root path with no final slash. Raise KcnnError if it is malformed or clashes with a route."""
    root = text.removesuffix("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", root, re.ASCII):
        raise KcnnError(f"--root-path must be a path such as /vision, of letters, digits and - . _ ~. Not {text!r}.")
    if re.fullmatch(r"/(predict|models|health|metrics|docs|v2|v2/(models|health)(/.*)?)", root):
        raise KcnnError(f"--root-path {root} could be mistaken for one of the server's own routes. Choose another.")
    return root


def by_stem(models: Iterable[str | os.PathLike[str]]) -> dict[str, Path]:
    """Return the model files by their stems, which are the names that requests use for them."""
    paths: dict[str, Path] = {}
    for path in map(Path, models):
        if path.stem in paths:
            raise KcnnError(f"{paths[path.stem]} and {path} would both be served as {path.stem!r}. Rename one.")
        paths[path.stem] = path
    if not paths:
        raise KcnnError("Name at least one model to serve.")
    return paths
