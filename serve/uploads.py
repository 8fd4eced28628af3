"""Receive a request's body within the limits on size, memory and time."""

import asyncio
import io
from time import perf_counter
from typing import Self

from fastapi import Request

from kcnn.errors import TooLargeError
from kcnn.serve.errors import RequestError, busy_error
from kcnn.serve.service import Service
from kcnn.serve.settings import MB


class HeldMemory:
    """A context manager for bytes that count against `--upload-memory-mb` until the `with` block ends."""

    def __init__(self, service: Service) -> None:
        self._service, self.size = service, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.add(-self.size)

    def add(self, size: int) -> None:
        """Count `size` more bytes as held."""
        self.size += size
        self._service.held_bytes += size
        self._service.metrics.held.set(self._service.held_bytes)


class Upload(HeldMemory):
    """A request's body, which counts against `--upload-memory-mb` until the `with` block ends.

    Bytes count as they arrive, and a request joins the queue only once it is whole. So a slow client holds nothing
    but what it has sent.
    """

    def __init__(self, service: Service, request: Request) -> None:
        super().__init__(service)
        self._request = request
        self.headers: dict[bytes, bytes] = dict(request.scope["headers"])

    async def read(self) -> bytes:
        """Return the whole body. Raise the client's error if it is too large or too slow, or the server is full."""
        service, limits = self._service, self._service.settings.limits
        if self.headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise RequestError(415, "The server does not unpack request bodies. Send it with no Content-Encoding.")
        self._check_body_size(int(self.headers.get(b"content-length", 0)))
        service.engine.check_not_full()
        body, more, began = io.BytesIO(), True, perf_counter()
        try:
            async with asyncio.timeout(limits.timeout):
                while more:
                    message = await self._request.receive()
                    if message["type"] == "http.disconnect":
                        raise RequestError(499, "The client left before its request was complete.")
                    more = message.get("more_body", False)
                    self.add(body.write(message.get("body", b"")))
                    self._check_body_size(self.size)
                    if service.held_bytes > limits.upload_memory_mb * MB:
                        raise busy_error("its memory for uploads is full")
        except TimeoutError:
            raise RequestError(408, f"The body did not arrive within {limits.timeout:g} s (--timeout).") from None
        if not self.size and b"upgrade" in self.headers and int(self.headers.get(b"content-length", 0)):
            raise RequestError(
                400,
                "The request's body was lost, as it is when uvicorn's httptools parser sees an Upgrade header. "
                "Use HTTP/1.1 in the client, or run the app with `kcnn serve` or `uvicorn --http h11`.",
            )
        service.metrics.upload.observe(perf_counter() - began)
        return body.getvalue()

    def _check_body_size(self, size: int) -> None:
        limit = self._service.settings.limits.max_body_mb
        if size > limit * MB:
            raise TooLargeError(f"The request's body is over the limit of {limit:g} MB (--max-body-mb). Send less.")
