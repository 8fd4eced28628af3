"""The listening sockets, and the operating system's limits on connections."""

import contextlib
import errno
import logging
import math
import os
import socket
import sys
import time
from typing import Any

from kcnn.errors import KcnnError

BACKLOG = 2048
WINDOWS = sys.platform == "win32"
LOOP = "asyncio:SelectorEventLoop" if WINDOWS else "auto"
"""Windows' default loop ties a socket to one process for good, so a second worker or a replacement could not accept."""
MAX_CONNECTIONS = 500 if WINDOWS else math.inf
"""A worker holds at most this many connections. On Windows the selector loop fails with more than 512 sockets."""
MAX_OPEN_FILES = 10240 if sys.platform == "darwin" else 2**20
"""macOS reports no hard limit, but its manual gives this one."""
SECONDS_BETWEEN_WARNINGS = 60

log = logging.getLogger(__name__)
_last_warning = -math.inf


def bind(host: str, port: int, count: int) -> list[socket.socket]:
    """Return a bound socket for each of `count` workers.

    On Linux the sockets are separate, and the kernel spreads connections over them. Elsewhere the workers share one
    socket, from which one worker can take all the connections.
    """
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        first = _bound_socket(family, address)  # Without SO_REUSEPORT, this fails if another server has the port.
        if WINDOWS:
            # If the workers each called listen on the shared socket, they would race and get WinError 10022.
            first.listen(BACKLOG)
            return [first] * count
        if sys.platform != "linux" or count == 1:
            return [first] * count
        with first:
            address = first.getsockname()
        return [_bound_socket(family, address, reuse_port=True) for _ in range(count)]
    except OSError as error:
        raise KcnnError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error


def _bound_socket(family: int, address: Any, reuse_port: bool = False) -> socket.socket:
    """Return a TCP socket that is bound but does not listen yet, so that clients are refused during start-up."""
    with contextlib.ExitStack() as on_failure:
        listener = on_failure.enter_context(socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP))
        if not WINDOWS:  # On Windows, SO_REUSEADDR would take over a port that is in use.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if reuse_port:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        listener.bind(address)
        on_failure.pop_all()
    return listener


def raise_open_file_limit() -> None:
    """Raise the soft limit on open files to the hard limit. It often starts at 1,024, and each connection is a file."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def warn_if_out_of_files(connections: int) -> None:
    """Log a warning if the worker can open no more files. uvloop then closes each new connection silently."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            advice = "Raise the hard limit (ulimit -Hn), or lower --idle-timeout."
            warn_of_dropping("the limit on open files", connections, advice)


def warn_of_dropping(limit: str, connections: int, advice: str) -> None:
    """Log that new connections are being dropped because of `limit`, at most once in `SECONDS_BETWEEN_WARNINGS`."""
    global _last_warning
    if (now := time.monotonic()) - _last_warning >= SECONDS_BETWEEN_WARNINGS:
        _last_warning = now
        log.warning("Reached %s with %d connections, and new ones are being dropped. %s", limit, connections, advice)
