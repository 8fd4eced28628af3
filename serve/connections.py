"""The guards that uvicorn's HTTP connection lacks, without which a client could hold memory or lose a refusal.

httptools does the parsing, at a fraction of h11's cost. It parses all that it is given, with no limit on headers or on
pipelined requests, so the connection feeds it a piece at a time.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any, cast

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kcnn.serve.replies import error_reply
from kcnn.serve.sockets import MAX_CONNECTIONS

MAX_HEAD_BYTES = 2**16
MAX_HEADERS = 200
LINGER_SECONDS = 30
"""How long a refused client may go on sending, before it is cut off."""
SMALL_WRITE = 2**12
"""Up to this many bytes wait for the event loop's next turn, and are then sent together."""
_BLANK_LINE = b"\r\n\r\n"
_OVERLAP = len(_BLANK_LINE) - 1


@dataclass
class _Incoming:
    """How far a connection has parsed what its client sent."""

    buffer: bytes = bytes(_OVERLAP)
    """The last `_OVERLAP` bytes that were parsed, since a blank line may begin in them, and then the unparsed ones."""
    in_body: bool = False

    def has_unparsed(self) -> bool:
        return len(self.buffer) > _OVERLAP


class Connection(HttpToolsProtocol):
    turned_away = False
    """Whether any connection has been, for `MAX_CONNECTIONS`, since the worker last looked."""
    _waiting: tuple[object, float] | None = None
    """The request after which the client fell quiet, and when that was first seen."""
    _head_room = MAX_HEAD_BYTES
    """How many more bytes the current head may have. Trailers and the lines between chunks have the same limit."""
    _body_left = 0
    """How many bytes of the Content-Length are still to come. It is not positive for a chunked body."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._incoming = _Incoming()
        self.flow = _Flow(transport, self._incoming)
        self._socket = _Socket(transport, self._incoming)
        self.transport = cast(asyncio.Transport, self._socket)
        if len(self.connections) > MAX_CONNECTIONS:
            Connection.turned_away = True
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._socket.timer:
            self._socket.timer.cancel()

    def data_received(self, data: bytes) -> None:
        """Parse up to the end of one request, and leave any later ones until it is answered.

        A request ends at its Content-Length or at a blank line, so no piece that is fed reaches past either.
        """
        if self._socket.timer:
            return
        incoming = self._incoming
        data, start = incoming.buffer + data, _OVERLAP
        try:
            while start < len(data) and (incoming.in_body or self.cycle is None or self.cycle.response_complete):
                if self._body_left > 0:
                    end = min(start + self._body_left, len(data))
                elif self._head_room:
                    end = min(start + self._head_room, len(data))
                    if (found := data.find(_BLANK_LINE, start - _OVERLAP, end)) >= 0:
                        end = found + len(_BLANK_LINE)
                    self._head_room -= end - start
                else:
                    raise httptools.HttpParserError("The head is too long.")
                self._feed(data[start:end])
                start = end
        except httptools.HttpParserError:
            self.logger.warning(message := "Invalid HTTP request received.")
            return self.send_400_response(message)
        incoming.buffer = data[start - _OVERLAP :]
        if start < len(data):
            self.flow.pause_reading()

    def _feed(self, piece: bytes) -> None:
        """Decline any offer of another protocol: Java's client offers HTTP/2 with every request.

        httptools would skip the body of such a request, so a new parser gets the head again without the offer.
        """
        try:
            self.parser.feed_data(piece)
        except httptools.HttpParserUpgrade:
            if self._should_upgrade():
                line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
                headers = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.feed_data(b"\r\n".join([line, *headers]) + _BLANK_LINE)
            else:
                self.cycle.keep_alive = False

    def _should_upgrade(self) -> bool:
        """While this is true, uvicorn does not start a request with an offer. CONNECT has no body to lose."""
        return self.parser.get_method() != b"CONNECT"

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._incoming.in_body:  # uvicorn would add trailers to the request's headers.
            return
        if len(self.headers) == MAX_HEADERS:
            raise httptools.HttpParserError("The head has too many lines.")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        headers = dict(self.headers)
        if b"host" not in headers and self.parser.get_http_version() == "1.1":
            raise httptools.HttpParserError("HTTP/1.1 requires a Host header.")
        self._head_room, self._body_left = MAX_HEAD_BYTES, int(headers.get(b"content-length", 0))
        if self.parser.get_method() == b"CONNECT":  # uvicorn takes only a target that has a path.
            self.url = b"/" + self.url
        super().on_headers_complete()
        self._incoming.in_body = True

    def on_body(self, body: bytes) -> None:
        self._head_room = MAX_HEAD_BYTES
        self._body_left -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_room, self._body_left, self._incoming.in_body = MAX_HEAD_BYTES, 0, False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        """Go on to the next request. `drop_if_stalled` takes the place of uvicorn's timer after each reply."""
        if not self.transport.is_closing():
            self.data_received(b"")
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        """As JSON, like every other refusal."""
        if not (self._incoming.in_body and self.cycle.response_started):
            limits = f"headers of up to {MAX_HEAD_BYTES // 1024} KB and {MAX_HEADERS} lines"
            reply = error_reply(400, f"{msg} This server speaks plain HTTP/1.1, with {limits}.")
            head = b"".join(b"%b: %b\r\n" % header for header in reply.raw_headers)
            self.transport.write(
                b"HTTP/1.1 400 Bad Request\r\n%bconnection: close\r\n\r\n%b" % (head, bytes(reply.body))
            )
        if self.cycle:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        self._socket.linger()

    def drop_if_stalled(self, now: float) -> None:
        """Call now and then. uvicorn waits for ever on a client that never ends its headers, or never reads."""
        if self._socket.timer or not (self.cycle is None or self.cycle.response_complete or self.flow.write_paused):
            self._waiting = None
        elif self._waiting is None or self._waiting[0] is not self.cycle:
            self._waiting = self.cycle, now
        elif now - self._waiting[1] > self.timeout_keep_alive:
            self.transport.abort()

    def shutdown(self) -> None:
        """A refused client has had its reply, so stopping does not wait for the rest of its body."""
        super().shutdown()
        if self._socket.timer:
            self.transport.abort()


class _Flow(FlowControl):
    def __init__(self, transport: asyncio.Transport, incoming: _Incoming) -> None:
        super().__init__(transport)
        self._incoming = incoming

    def resume_reading(self) -> None:
        """Not while later requests wait unparsed: uvicorn would read ahead once for each that it answers."""
        if self.read_paused and not self._incoming.has_unparsed():
            super().resume_reading()


class _Socket:
    """A transport that joins small writes, and closes in stages (RFC 9112, section 9.6).

    uvicorn writes a reply's head and body apart, which takes two system calls and wakes the client twice.

    Closing a socket with unread data resets it, and the client loses the reply. So while a body is still coming, only
    our side ends, and what arrives is discarded until the client ends its own.
    """

    def __init__(self, transport: asyncio.Transport, incoming: _Incoming) -> None:
        self._transport, self._incoming, self._loop = transport, incoming, asyncio.get_running_loop()
        self._unsent = b""
        self.timer: asyncio.TimerHandle | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def is_closing(self) -> bool:
        return self.timer is not None or self._transport.is_closing()

    def write(self, data: bytes) -> None:
        if len(self._unsent) + len(data) > SMALL_WRITE:  # Flow control must see a large write before the next.
            self._flush()
            self._transport.write(data)
            return
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent += data

    def _flush(self) -> None:
        data, self._unsent = self._unsent, b""
        if data and not self.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        if self._incoming.in_body or self._incoming.has_unparsed():
            self.linger()
        elif not self.timer:
            self._flush()
            self._transport.close()

    def linger(self) -> None:
        self._flush()
        if not self.is_closing():
            self.timer = self._loop.call_later(LINGER_SECONDS, self._transport.abort)
            self._transport.resume_reading()
            with contextlib.suppress(OSError):  # The client has gone already.
                self._transport.write_eof()
