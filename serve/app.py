"""Assemble the FastAPI application from its routes and middleware."""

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
from kcnn.serve.front import with_root_path_and_cors
from kcnn.serve.gate import PUBLIC_PATHS, Gate
from kcnn.serve.metrics import Metrics
from kcnn.serve.registry import ModelRegistry
from kcnn.serve.replies import error_reply
from kcnn.serve.schemas import API_DESCRIPTION, ERRORS
from kcnn.serve.service import Service, check_keep_folders
from kcnn.serve.settings import Limits, Settings, by_stem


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
    """Return the application that one worker of `kcnn serve` runs. Raise KcnnError if a model cannot be loaded.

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
    paths = by_stem([models] if isinstance(models, (str, os.PathLike)) else models)
    origins = (cors_origins,) if isinstance(cors_origins, str) else tuple(cors_origins)
    folder = None if keep is None else Path(keep)
    settings = Settings(
        paths, device, threads, model_threads, api_key, limits or Limits(), origins, root_path, folder, keep_mb
    )
    check_keep_folders(settings)
    metrics = Metrics(paths)
    return build_app(Service(settings, metrics, ModelRegistry(settings, metrics)))


def build_app(service: Service) -> FastAPI:
    """Return the application for `service`, which starts and stops with the application."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        service.start()
        try:
            yield
        finally:
            service.stop()

    app = FastAPI(
        title="kcnn",
        description=API_DESCRIPTION,
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        responses=ERRORS,
    )
    for routes in (predict, status, protocol, pages):
        app.include_router(routes.router)
        for route in routes.router.routes:  # FastAPI does not answer HEAD on a GET route by itself.
            if isinstance(route, APIRoute) and "GET" in (route.methods or ()):
                app.head(route.path, response_model=route.response_model, include_in_schema=False)(route.endpoint)
    app.exception_handler(HTTPException)(_routing_error_reply)
    app.add_middleware(Gate, service=service)
    app.add_middleware(with_root_path_and_cors, settings=service.settings)
    if service.settings.api_key:
        _document_api_key(app)
    return app


def with_predict_shortcut(app: FastAPI, service: Service) -> ASGIApp:
    """Send `POST /predict` through `Gate` straight to its handler, and every other request to `app`.

    That route needs nothing from FastAPI's middleware and router, which add a fifth to a small request's CPU time.
    `create_app` has no shortcut, since a user's own middleware must see every request.
    """

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        reply = await predict.predict(Request(scope, receive))
        await reply(scope, receive, send)

    shortcut = with_root_path_and_cors(Gate(handle, service), service.settings)
    paths = ("/predict", f"{service.settings.root_path}/predict")

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        await (shortcut if scope.get("method") == "POST" and scope["path"] in paths else app)(scope, receive, send)

    return dispatch


async def _routing_error_reply(request: Request, error: HTTPException) -> Response:
    """Return the router's 404 or 405 in the server's own error format."""
    message = f"{error.detail}: {request.method} {request.scope['path']}. /docs lists the routes."
    return error_reply(error.status_code, message, error.headers)


def _document_api_key(app: FastAPI) -> None:
    """Declare the API key in the OpenAPI document, which gives /docs its Authorize button."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in PUBLIC_PATHS else [{"key": []}]
