"""The optional middleware in front of `Gate`: a root path behind a proxy, and calls from other sites (CORS)."""

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from kcnn.serve.replies import VERSION_HEADER, error_reply
from kcnn.serve.settings import Settings

METHODS = ("GET", "HEAD", "POST")
EXPOSED_HEADERS = ("Server-Timing", "Retry-After", "Inference-Header-Content-Length", VERSION_HEADER)


def with_root_path_and_cors(app: ASGIApp, settings: Settings) -> ASGIApp:
    """Wrap `app` in the middleware that `settings` asks for, if any."""
    if settings.root_path:
        app = _RootPathMiddleware(app, settings.root_path)
    if settings.cors_origins:
        app = _JsonCorsMiddleware(
            app, settings.cors_origins, METHODS, allow_headers=["*"], expose_headers=EXPOSED_HEADERS
        )
    return app


class _RootPathMiddleware:
    """Serve each route with and without the prefix `root`. Some proxies remove it, and health probes never add it."""

    def __init__(self, app: ASGIApp, root: str) -> None:
        self._app, self._root = app, root

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            root, path = self._root, scope["path"]
            if path == root:  # The page's links are relative, and need the slash.
                return await RedirectResponse(f"{root}/")(scope, receive, send)
            scope = {**scope, "root_path": root, "path": path if path.startswith(f"{root}/") else root + path}
        await self._app(scope, receive, send)


class _JsonCorsMiddleware(CORSMiddleware):
    def preflight_response(self, request_headers: Headers) -> Response:
        """Answer a preflight request as Starlette does, but send a refusal as JSON like every other error."""
        reply = super().preflight_response(request_headers)
        if reply.status_code == 200:
            return reply
        message = f"{bytes(reply.body).decode()}. The server takes GET and POST from the origins in --cors-origins."
        return error_reply(reply.status_code, message, {"Vary": reply.headers["vary"]})
