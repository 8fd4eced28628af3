"""What every request passes through: the API key, errors as JSON, and the count by route and status."""

import hmac
import logging
from functools import lru_cache
from time import perf_counter
from urllib.parse import quote

from fastapi import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kcnn.errors import KcnnError
from kcnn.serve.errors import RequestError, failed, status_of
from kcnn.serve.pages import DOCS_ASSETS
from kcnn.serve.replies import VERSION_HEADER, error_reply
from kcnn.serve.service import Held, Service

PUBLIC = {"/", "/docs", *DOCS_ASSETS, "/openapi.json", "/health", "/health/live", "/v2/health/live", "/v2/health/ready"}
"""The paths that need no API key."""
LARGE_REPLY = 2**16
_ROUTES = {"/predict": "predict", "/predict/batch": "batch"}

log = logging.getLogger(__name__)


class Gate:
    """ASGI middleware. Any that is added to the app later lies outside it."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._key = (service.settings.api_key or "").encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status, service = perf_counter(), 0, self._service
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        route = _ROUTES.get(path) or ("infer" if path.endswith("/infer") else "other")
        scope["kcnn.service"] = service
        service.start()

        async def send_counted(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                service.metrics.count_request(route, status, perf_counter() - began)
                if version := scope.get("kcnn.version"):
                    message["headers"] = [*message["headers"], _version_header(version)]
            elif len(body := message.get("body", b"")) > LARGE_REPLY and path not in PUBLIC:
                # It counts as held until the client has read it, which the second message waits for.
                with Held(service) as held:
                    held.add(len(body))
                    await send({**message, "more_body": True})
                    return await send({**message, "body": b""})
            await send(message)

        try:
            if self._key and path not in PUBLIC:
                _check_key(self._key, dict(scope["headers"]))
            return await self._app(scope, receive, send_counted)
        except Exception as error:
            if status:
                raise
            reply = _refusal(error, scope)
        if reply.status_code == 503:
            await service.brake.hold()
        await reply(scope, receive, send_counted)


@lru_cache
def _version_header(version: str) -> tuple[bytes, bytes]:
    """A version begins with the name of the user's run folder, so it may hold any character."""
    return VERSION_HEADER.lower().encode(), quote(version[-100:], safe="").encode()


def _check_key(key: bytes, headers: dict[bytes, bytes]) -> None:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    offered = (token.strip() if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b""))
    if not any(hmac.compare_digest(each, key) for each in offered):
        raise RequestError(401, "The API key is missing or wrong. Send the header 'Authorization: Bearer KEY'.")


def _refusal(error: Exception, scope: Scope) -> Response:
    if not isinstance(error, KcnnError):
        log.error("%s %.200r failed.", scope["method"], scope["path"], exc_info=error)
        error = failed()
    error.__traceback__ = error.__context__ = None  # Their frames refer back to it, and would keep the body in memory.
    # A client that waits for "100 Continue" may now never send its body, so the connection cannot be used again.
    waiting = any(name == b"expect" for name, _ in scope["headers"])
    return error_reply(status_of(error), str(error), {"Connection": "close"} if waiting else None)
