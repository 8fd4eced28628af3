"""The server behind `kcnn label`. Every URL starts with a secret token, since other local users can reach the port."""

import io
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterable
from json import dumps
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import Body, FastAPI, Header, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException

from kcnn.errors import ImageError, KcnnError
from kcnn.images.previews import full_size, preview
from kcnn.reports.pages import as_image, encoded, render
from kcnn.trainer.review.labelling import views
from kcnn.trainer.review.labelling.classes import MAX_NAME_LENGTH, checked_name
from kcnn.trainer.review.labelling.labels import StaleError
from kcnn.trainer.review.labelling.selector import Choice, Selector

HOST = "127.0.0.1"
SIDES = {"small": 320, "large": 1600}
REMEMBERED_REPLIES = 200
"""A tab waits for one change at a time, so this allows for many tabs."""
ChangeKey = Annotated[str | None, Header(alias="Idempotency-Key")]
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self'; connect-src 'self'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return dumps(content).encode()  # Escape to ASCII, since a file's name need not be valid UTF-8.


def create_app(selector: Selector, title: str, command: Callable[[], str], token: str, ticket: str) -> FastAPI:
    """Return the app that serves the page at /`token`/.

    /`ticket` redirects there only once. It is for the browser's command line, which other users can read.
    """
    app, labels, lock, tickets = FastAPI(openapi_url=None), selector.labels, threading.RLock(), [ticket]
    answered: dict[str | None, Response] = {}
    for kind in (HTTPException, RequestValidationError, KcnnError, OSError, Exception):
        app.add_exception_handler(kind, lambda _, error: _error_response(error))

    @app.middleware("http")
    async def check_token(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        first, slash, _ = request.scope["path"][1:].partition("/")
        if _matches_secret(first, token):
            response = await call_next(request) if slash else RedirectResponse(f"/{token}/")
        elif tickets and _matches_secret(first, tickets[0]):
            tickets.clear()
            response = RedirectResponse(f"/{token}/")
        else:
            response = _Json({"error": "Open the whole address that `kcnn label` printed. It is new each time."}, 403)
        response.headers.update(HEADERS)
        return response

    def check_rows(rows: Iterable[int]) -> None:
        if not all(0 <= row < len(labels.examples) for row in rows):
            raise HTTPException(404, "There is no such image.")

    def reply(work: Callable[[], views.Json]) -> Response:
        """Run `work` on the latest labels, one request at a time, and reply with its result and the new state."""
        with lock:
            labels.refresh()
            return _Json(work() | {"state": views.state_of(selector)})

    def change_once(key: str | None, work: Callable[[], int | None]) -> Response:
        """Make a change, or repeat its outcome if the page asks again because the first reply did not reach it."""
        with lock:
            if key is None or key not in answered:
                try:
                    answered[key] = reply(lambda: {"change": work()})
                except (KcnnError, OSError) as error:
                    answered[key] = _error_response(error)
            response = answered[key]
            if len(answered) > REMEMBERED_REPLIES:
                del answered[next(iter(answered))]
            return response

    @app.get(f"/{token}/")
    def page() -> Response:
        html = render(
            "kcnn.trainer.review.labelling/page.html", title=title, out=labels.path.name, longest=MAX_NAME_LENGTH
        )
        return HTMLResponse(html.encode(errors="backslashreplace"))

    @app.get(f"/{token}/state")
    def state() -> Response:
        return reply(dict)

    @app.get(f"/{token}/command")
    def next_command() -> Response:
        return reply(lambda: {"command": command()})

    @app.post(f"/{token}/show")
    def show(view: views.View) -> Response:
        check_rows([view.row, *view.rows, *view.without])
        return reply(lambda: views.show(selector, view))

    @app.get(f"/{token}/{{size}}/{{row}}")
    def image(size: Literal["small", "large", "full"], row: int) -> Response:
        check_rows([row])
        source, recipe = labels.examples[row].source, selector.worker.embedder.recipe
        if size != "full":
            return Response(encoded(as_image(preview(source, recipe, SIDES[size])), "jpeg"), media_type="image/jpeg")
        as_image(full_size(source, recipe)).save(file := io.BytesIO(), "png", compress_level=1)
        return Response(file.getvalue(), media_type="image/png")

    @app.post(f"/{token}/labels")
    def save(
        images: Annotated[list[Choice], Body(min_length=1)],
        label: Annotated[str | None, Body()] = None,
        new: Annotated[bool, Body()] = False,
        key: ChangeKey = None,
    ) -> Response:
        check_rows(choice.row for choice in images)
        return change_once(key, lambda: selector.save(images, label, new))

    @app.post(f"/{token}/rename")
    def rename(
        old: Annotated[str, Body()],
        label: Annotated[str, Body()],
        merge: Annotated[bool, Body()],
        key: ChangeKey = None,
    ) -> Response:
        return change_once(key, lambda: labels.rename(old, label if merge else checked_name(label), merge))

    @app.post(f"/{token}/undo")
    def undo(change: Annotated[int, Body(embed=True)], key: ChangeKey = None) -> Response:
        return change_once(key, lambda: labels.undo(change))

    @app.post(f"/{token}/redo")
    def redo(change: Annotated[int, Body(embed=True)], key: ChangeKey = None) -> Response:
        return change_once(key, lambda: labels.redo(change))

    return app


def listen(port: int) -> socket.socket:
    """Return a socket that listens on 127.0.0.1. Port 0 picks any free port."""
    if not 0 <= port < 2**16:
        raise KcnnError(f"--port is {port}. Give a number from 1 to 65535.")
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise KcnnError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from error


def server_for(app: FastAPI) -> uvicorn.Server:
    return uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none", lifespan="off"))


def _matches_secret(text: str, secret: str) -> bool:
    return text.isascii() and secrets.compare_digest(text, secret)


def _error_response(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _Json({"error": error.detail}, error.status_code)
    if isinstance(error, RequestValidationError):
        return _Json({"error": "This is not a request that the page sends."}, 400)
    if isinstance(error, ImageError):
        return _Json({"error": "This image cannot be read."}, 404)
    if isinstance(error, OSError):
        return _Json({"error": f"The CSV cannot be used: {error.strerror}. Is it open in a spreadsheet?"}, 500)
    if not isinstance(error, KcnnError):
        return _Json({"error": "`kcnn label` has failed. Its terminal says why."}, 500)
    return _Json({"error": str(error)}, 409 if isinstance(error, StaleError) else 400)
