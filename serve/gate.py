"""The middleware that every request passes through."""

import hmac
import logging
from time import perf_counter
from urllib.parse import quote

from fastapi import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kcnn.errors import KcnnError
from kcnn.serve.errors import RequestError, internal_error, status_of
from kcnn.serve.pages import DOCS_ASSETS
from kcnn.serve.replies import VERSION_HEADER, error_reply
from kcnn.serve.service import Service
from kcnn.serve.uploads import HeldMemory

_HEALTH_PATHS = ("/health", "/health/live", "/v2/health/live", "/v2/health/ready")
PUBLIC_PATHS = {"/", "/docs", *DOCS_ASSETS, "/openapi.json", *_HEALTH_PATHS}
"""These paths need no API key."""
LARGE_REPLY_BYTES = 2**16
"""A longer reply counts against the memory for uploads until its client has read it."""
_ROUTE_LABELS = {"/predict": "predict", "/predict/batch": "batch"}

log = logging.getLogger(__name__)


class Gate:
    """ASGI middleware that checks the API key, turns exceptions into JSON errors, and counts requests.

    Middleware that a user adds to the app runs outside the gate, and so also sees the error replies.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._key = (service.settings.api_key or "").encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status, service = perf_counter(), 0, self._service
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        route = _ROUTE_LABELS.get(path) or ("infer" if path.endswith("/infer") else "other")
        scope["kcnn.service"] = service
        service.start()

        async def send_counted(message: Message) -> None:
            """Send a message of the reply, adding the version header and updating the metrics."""
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                service.metrics.count_request(route, status, perf_counter() - began)
                if version := scope.get("kcnn.version"):
                    message["headers"] = [*message["headers"], _version_header(version)]
            elif len(body := message.get("body", b"")) > LARGE_REPLY_BYTES and path not in PUBLIC_PATHS:
                # The server accepts the second, empty message only once the client has read the first.
                with HeldMemory(service) as held:
                    held.add(len(body))
                    await send({**message, "more_body": True})
                    return await send({**message, "body": b""})
            await send(message)

        try:
            if self._key and path not in PUBLIC_PATHS:
                _check_api_key(self._key, dict(scope["headers"]))
            return await self._app(scope, receive, send_counted)
        except Exception as error:
            if status:
                raise
            reply = _reply_to_error(error, scope)
        if reply.status_code == 503:
            await service.throttle.wait()
        await reply(scope, receive, send_counted)


def _version_header(version: str) -> tuple[bytes, bytes]:
    """Return the header for `version`, percent-encoded because a run folder's name may hold any character."""
    return VERSION_HEADER.lower().encode(), quote(version[-100:], safe="").encode()


def _check_api_key(key: bytes, headers: dict[bytes, bytes]) -> None:
    """Raise a 401 error unless the headers carry `key`, as a bearer token or as X-API-Key."""
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    offered = (token.strip() if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b""))
    if not any(hmac.compare_digest(each, key) for each in offered):
        raise RequestError(401, "The API key is missing or wrong. Send the header 'Authorization: Bearer KEY'.")


def _reply_to_error(error: Exception, scope: Scope) -> Response:
    """Return the JSON reply for `error`. An unexpected error is logged, and becomes a 500."""
    if not isinstance(error, KcnnError):
        log.error("%s %.200r failed.", scope["method"], scope["path"], exc_info=error)
        error = internal_error()
    error.__traceback__ = error.__context__ = None  # A traceback's reference cycle would keep the body in memory.
    # A client that waits for "100 Continue" may now never send its body, so the connection cannot be used again.
    waiting = any(name == b"expect" for name, _ in scope["headers"])
    return error_reply(status_of(error), str(error), {"Connection": "close"} if waiting else None)
