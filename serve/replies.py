"""Build the server's JSON replies."""

from collections.abc import Mapping

from fastapi import Response
from pydantic_core import to_json

VERSION_HEADER = "X-Model-Version"
MAX_MESSAGE_LENGTH = 2000
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}


def json_reply(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Return `content` as a JSON response. pydantic-core encodes it faster than Starlette's `JSONResponse` does."""
    return Response(to_json(content), status, headers, "application/json")


def error_reply(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return the response `{"error": message}`, with the headers that `status` calls for."""
    if len(message) > MAX_MESSAGE_LENGTH:  # A long message quotes the request, and its advice comes at the end.
        message = f"{message[: MAX_MESSAGE_LENGTH // 2]} … {message[-MAX_MESSAGE_LENGTH // 2 :]}"
    return json_reply({"error": message}, status, {**_ERROR_HEADERS.get(status, {}), **(headers or {})})
