"""uvicorn's HTTP connection, with bounds on a request's head, and each reply sent in one piece."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kcnn.serve.replies import error_reply
from kcnn.serve.uploads import RECEIVED

MAX_HEAD_BYTES = 2**16


class Connection(HttpToolsProtocol):
    _head_bytes = 0
    _waiting: tuple[object, float] | None = None
    """The request after which the client fell quiet, and when that was first seen."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _Gathering(transport, self.loop))

    def data_received(self, data: bytes) -> None:
        """The parser would store a head of any length."""
        # A request gets its scope at its first byte, and its cycle once the headers are complete.
        cycle = self.cycle
        in_head = cycle is None or cycle.scope is not self.scope
        super().data_received(data)
        self._head_bytes = self._head_bytes + len(data) if in_head and self.cycle is cycle else 0
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The request's headers are over {MAX_HEAD_BYTES // 1024} KB.")

    def on_message_complete(self) -> None:
        super().on_message_complete()
        cast(Any, self.scope)[RECEIVED] = True

    def on_response_complete(self) -> None:
        """Without uvicorn's timer for each reply: `drop_if_stalled` sees to idle connections."""
        if self.pipeline:
            super().on_response_complete()
        else:
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        reply = error_reply(400, msg, {"Connection": "close"})
        headers = b"".join(b"%b: %b\r\n" % header for header in reply.raw_headers)
        self.transport.write(b"HTTP/1.1 400 Bad Request\r\n%b\r\n%b" % (headers, bytes(reply.body)))
        self.transport.close()

    def drop_if_stalled(self, now: float) -> None:
        """Call now and then. uvicorn waits for ever on a client that never ends its headers, or never reads."""
        if not (self.cycle is None or self.cycle.response_complete or self.flow.write_paused):
            self._waiting = None
        elif self._waiting is None or self._waiting[0] is not self.cycle:
            self._waiting = self.cycle, now
        elif now - self._waiting[1] > self.timeout_keep_alive:
            self.transport.abort()


class _Gathering:
    """A transport that joins what is written in one turn of the event loop.

    uvicorn writes a reply's head and body apart: two system calls, two packets, and a client that wakes twice.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._pending: list[bytes] = []
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._pending:
            self._loop.call_soon(self._flush)
        self._pending.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"".join(self._pending))
        self._pending.clear()
