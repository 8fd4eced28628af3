"""Putting the application together."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from kcnn import __version__
from kcnn.keeping import MEGABYTES
from kcnn.serve import pages, predict, protocol, status
from kcnn.serve.front import with_front
from kcnn.serve.gate import PUBLIC, Gate
from kcnn.serve.metrics import Metrics
from kcnn.serve.models import Models
from kcnn.serve.replies import ERRORS, error_reply
from kcnn.serve.service import Service
from kcnn.serve.settings import Limits, Settings, named


def create_app(
    models: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    device: str = "auto",
    threads: int = 1,
    model_threads: int = 1,
    api_key: str | None = None,
    limits: Limits | None = None,
    cors_origins: str | Iterable[str] = (),
    root_path: str = "",
    keep: str | os.PathLike[str] | None = None,
    keep_mb: float = MEGABYTES,
) -> FastAPI:
    """The application that one worker of `kcnn serve` runs. Raises KcnnError if a model cannot be loaded.

    Args:
        models: One or more files from `kcnn export`, each served under its stem. The first is the default.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU where one works.
        threads: How many batches are decoded and run at once.
        model_threads: CPU threads within one run of a model.
        api_key: If given, requests must carry it, apart from health checks and the two web pages.
        limits: Bounds on the queue, bodies, memory and time.
        cors_origins: The sites whose pages may call the server, such as `https://example.com`, or `*` for any.
        root_path: The path under which a proxy offers the server, such as `/vision`.
        keep: A folder for the images that are worth labelling. Several models each get a folder in it.
        keep_mb: The most megabytes in that folder.
    """
    paths = named([models] if isinstance(models, (str, os.PathLike)) else models)
    origins = (cors_origins,) if isinstance(cors_origins, str) else tuple(cors_origins)
    folder = None if keep is None else Path(keep)
    settings = Settings(
        paths, device, threads, model_threads, api_key, limits or Limits(), origins, root_path, folder, keep_mb
    )
    metrics = Metrics(paths)
    return build_app(Service(settings, metrics, Models(settings, metrics)))


def build_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        service.start()
        try:
            yield
        finally:
            service.stop()

    app = FastAPI(title="kcnn", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None, responses=ERRORS)
    for routes in (predict, status, protocol, pages):
        app.include_router(routes.router)
        for route in routes.router.routes:  # FastAPI does not answer HEAD on a GET route by itself.
            if isinstance(route, APIRoute) and "GET" in (route.methods or ()):
                app.head(route.path, response_model=route.response_model, include_in_schema=False)(route.endpoint)
    app.exception_handler(HTTPException)(_routing_error)
    app.add_middleware(Gate, service=service)
    app.add_middleware(with_front, settings=service.settings)
    if service.settings.api_key:
        _describe_key(app)
    return app


def with_shortcut(app: FastAPI, service: Service) -> ASGIApp:
    """Send `POST /predict` through the gate straight to its handler, and every other request to `app`.

    FastAPI's middleware, router and dependencies do nothing for that route, and cost a third of a small model's time.
    `create_app` has no shortcut, since a user's own middleware must see every request.
    """

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        reply = await predict.predict(Request(scope, receive))
        await reply(scope, receive, send)

    shortcut = with_front(Gate(handle, service), service.settings)
    paths = ("/predict", f"{service.settings.root_path}/predict")

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        await (shortcut if scope.get("method") == "POST" and scope["path"] in paths else app)(scope, receive, send)

    return dispatch


async def _routing_error(request: Request, error: HTTPException) -> Response:
    message = f"{error.detail}: {request.method} {request.scope['path']}. /docs lists the routes."
    return error_reply(error.status_code, message, error.headers)


def _describe_key(app: FastAPI) -> None:
    """Declare the key in the OpenAPI document, which gives /docs its Authorize button."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in PUBLIC else [{"key": []}]
