"""The guards that uvicorn's HTTP protocol lacks, without which a client could hold memory or lose an error reply.

httptools does the parsing, because h11 adds a quarter to a small request's CPU time. httptools has no limit on headers
or on pipelined requests, so the connection feeds it a piece at a time. A "head" is a request line and its headers.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any, cast

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kcnn.serve.replies import error_reply
from kcnn.serve.sockets import MAX_CONNECTIONS, warn_of_dropping

MAX_HEAD_BYTES = 2**16
MAX_HEADERS = 200
LINGER_SECONDS = 30
"""A refused client may go on sending for this long before it is cut off."""
MAX_JOINED_WRITE = 2**12
"""Up to this many bytes wait for the event loop's next iteration, and are then sent together."""
_BLANK_LINE = b"\r\n\r\n"
_OVERLAP = len(_BLANK_LINE) - 1


@dataclass
class _ParseState:
    """The parser's position in the bytes that a client has sent."""

    buffer: bytes = bytes(_OVERLAP)
    """This holds the last `_OVERLAP` parsed bytes, in which a blank line may begin, and then all unparsed bytes."""
    in_body: bool = False

    def has_unparsed(self) -> bool:
        return len(self.buffer) > _OVERLAP


class Connection(HttpToolsProtocol):
    """One client's connection. The `on_` methods are callbacks from httptools and uvicorn."""

    _stalled_since: tuple[object, float] | None = None
    """This holds the request after which the client went quiet, and the time when that was first seen."""
    _head_bytes_left = MAX_HEAD_BYTES
    """The current head may have this many more bytes. Trailers and the lines between chunks have the same limit."""
    _body_bytes_left = 0
    """This many bytes of the Content-Length are still to come. For a chunked body, the number is not positive."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._state = _ParseState()
        self.flow = _PipelineFlowControl(transport, self._state)
        self._lingering = _LingeringTransport(transport, self._state)
        self.transport = cast(asyncio.Transport, self._lingering)
        if len(self.connections) > MAX_CONNECTIONS:
            warn_of_dropping("Windows' limit on sockets", int(MAX_CONNECTIONS), "Raise --workers.")
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._lingering.linger_timer:
            self._lingering.linger_timer.cancel()

    def data_received(self, data: bytes) -> None:
        """Parse up to the end of one request, and leave later requests unparsed until that request is answered.

        A request ends at its Content-Length or at a blank line, so no piece that is fed reaches past either.
        """
        if self._lingering.linger_timer:
            return
        state = self._state
        data, start = state.buffer + data, _OVERLAP
        try:
            while start < len(data) and (state.in_body or self.cycle is None or self.cycle.response_complete):
                if self._body_bytes_left > 0:
                    end = min(start + self._body_bytes_left, len(data))
                elif self._head_bytes_left:
                    end = min(start + self._head_bytes_left, len(data))
                    if (found := data.find(_BLANK_LINE, start - _OVERLAP, end)) >= 0:
                        end = found + len(_BLANK_LINE)
                    self._head_bytes_left -= end - start
                else:
                    raise httptools.HttpParserError("The head is too long.")
                self._feed_parser(data[start:end])
                start = end
        except httptools.HttpParserError:
            self.logger.warning(message := "Invalid HTTP request received.")
            return self.send_400_response(message)
        state.buffer = data[start - _OVERLAP :]
        if start < len(data):
            self.flow.pause_reading()

    def _feed_parser(self, piece: bytes) -> None:
        """Parse `piece`, and decline any offer to upgrade the protocol. Java's client offers HTTP/2 in every request.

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
        """Return True to stop uvicorn from starting a request that offers an upgrade. CONNECT has no body to lose."""
        return self.parser.get_method() != b"CONNECT"

    def on_header(self, name: bytes, value: bytes) -> None:
        """Store a header, up to `MAX_HEADERS` of them, and ignore a trailer."""
        if self._state.in_body:  # uvicorn would add trailers to the request's headers.
            return
        if len(self.headers) == MAX_HEADERS:
            raise httptools.HttpParserError("The head has too many lines.")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        """Require a Host header, note the body's length, and let uvicorn start the request."""
        headers = dict(self.headers)
        if b"host" not in headers and self.parser.get_http_version() == "1.1":
            raise httptools.HttpParserError("HTTP/1.1 requires a Host header.")
        self._head_bytes_left, self._body_bytes_left = MAX_HEAD_BYTES, int(headers.get(b"content-length", 0))
        if self.parser.get_method() == b"CONNECT":  # uvicorn takes only a target that has a path.
            self.url = b"/" + self.url
        super().on_headers_complete()
        self._state.in_body = True

    def on_body(self, body: bytes) -> None:
        """Count a piece of the body, and renew the allowance for the line that follows a chunk."""
        self._head_bytes_left = MAX_HEAD_BYTES
        self._body_bytes_left -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes_left, self._body_bytes_left, self._state.in_body = MAX_HEAD_BYTES, 0, False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        """Go on to the next request. `drop_if_stalled` takes the place of uvicorn's linger_timer after each reply."""
        if not self.transport.is_closing():
            self.data_received(b"")
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        """Refuse invalid HTTP with a JSON error, like every other refusal, and close the connection."""
        if not (self._state.in_body and self.cycle.response_started):
            limits = f"headers of up to {MAX_HEAD_BYTES // 1024} KB and {MAX_HEADERS} lines"
            reply = error_reply(400, f"{msg} This server speaks plain HTTP/1.1, with {limits}.")
            head = b"".join(b"%b: %b\r\n" % header for header in reply.raw_headers)
            self.transport.write(
                b"HTTP/1.1 400 Bad Request\r\n%bconnection: close\r\n\r\n%b" % (head, bytes(reply.body))
            )
        if self.cycle:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        self._lingering.linger()

    def drop_if_stalled(self, now: float) -> None:
        """Abort the connection if its client has been idle, in its headers, or not reading for `--idle-timeout`.

        The worker calls this once a second. uvicorn's own timer covers only the idle time after a reply.
        """
        if self._lingering.linger_timer or not (
            self.cycle is None or self.cycle.response_complete or self.flow.write_paused
        ):
            self._stalled_since = None
        elif self._stalled_since is None or self._stalled_since[0] is not self.cycle:
            self._stalled_since = self.cycle, now
        elif now - self._stalled_since[1] > self.timeout_keep_alive:
            self.transport.abort()

    def shutdown(self) -> None:
        """Close the connection as the server stops, without waiting for the rest of a refused request's body."""
        super().shutdown()
        if self._lingering.linger_timer:
            self.transport.abort()


class _PipelineFlowControl(FlowControl):
    """uvicorn's flow control, changed to bound the memory that a client's pipelined requests can take."""

    def __init__(self, transport: asyncio.Transport, state: _ParseState) -> None:
        super().__init__(transport)
        self._state = state

    def resume_reading(self) -> None:
        """Resume unless pipelined requests wait unparsed. uvicorn would read more data after each reply."""
        if self.read_paused and not self._state.has_unparsed():
            super().resume_reading()


class _LingeringTransport:
    """A transport that joins small writes, and closes in stages (RFC 9112, section 9.6).

    uvicorn writes a reply's head and body apart, which takes two system calls and wakes the client twice.

    Closing a socket with unread data resets it, and the client loses the reply. So while a body is still coming, only
    the server's side is shut down, and what arrives is discarded until the client closes its side.
    """

    def __init__(self, transport: asyncio.Transport, state: _ParseState) -> None:
        self._transport, self._state, self._loop = transport, state, asyncio.get_running_loop()
        self._unsent = b""
        self.linger_timer: asyncio.TimerHandle | None = None
        """This is set while the connection lingers, and aborts the connection after `LINGER_SECONDS`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def is_closing(self) -> bool:
        return self.linger_timer is not None or self._transport.is_closing()

    def write(self, data: bytes) -> None:
        """Send large data at once, and buffer small data until the event loop's next iteration."""
        if len(self._unsent) + len(data) > MAX_JOINED_WRITE:  # Flow control must see a large write before the next.
            self._flush()
            self._transport.write(data)
            return
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent += data

    def _flush(self) -> None:
        """Send the buffered small writes."""
        data, self._unsent = self._unsent, b""
        if data and not self.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        """Close the connection, or linger if the client is still sending."""
        if self._state.in_body or self._state.has_unparsed():
            self.linger()
        elif not self.linger_timer:
            self._flush()
            self._transport.close()

    def linger(self) -> None:
        """Stop sending, but go on reading until the client closes or `LINGER_SECONDS` have passed."""
        self._flush()
        if not self.is_closing():
            self.linger_timer = self._loop.call_later(LINGER_SECONDS, self._transport.abort)
            self._transport.resume_reading()
            with contextlib.suppress(OSError):  # The client has gone already.
                self._transport.write_eof()
