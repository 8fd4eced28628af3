"""The routes that describe the server: its health, models and metrics."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from kcnn.serve.errors import RequestError, gpu_lost_error
from kcnn.serve.schemas import Error, ModelList, example_reply
from kcnn.serve.service import service_of

RECOVERY_SECONDS = 120
"""If the GPU is not back after this long, the liveness check fails, so that the server gets restarted."""

_READY = example_reply({"ready": True, "live": True})
_LIVE = example_reply({"live": True}) | {"503": {"model": Error, "description": "The GPU is lost. Restart the server."}}
_METRICS = example_reply(
    'kcnn_images_total{model="parts",outcome="ok"} 120.0\nkcnn_flagged_total{flag="reject",model="parts"} 7.0',
    "text/plain",
)

router = APIRouter(tags=["Status"])


@router.get("/health", responses=_READY)
@router.get("/v2/health/ready", responses=_READY)
async def health(request: Request) -> dict[str, bool]:
    """Report readiness: 200 once every model is loaded, and 503 while the GPU has failed or the server is stopping."""
    service = service_of(request)
    if not service.ready:
        raise RequestError(503, "The server is stopping. Send requests to another.")
    if service.models.seconds_without_gpu() is not None:
        raise gpu_lost_error()
    return {"ready": True, "live": True}


@router.get("/health/live", responses=_LIVE)
@router.get("/v2/health/live", responses=_LIVE)
async def live(request: Request) -> dict[str, bool]:
    """Report liveness: 200 even when busy or stopping, and 503 if the server cannot get a failed GPU back."""
    if (service_of(request).models.seconds_without_gpu() or 0) > RECOVERY_SECONDS:
        raise gpu_lost_error()
    return {"live": True}


@router.get("/models", response_model=ModelList)
async def models(request: Request) -> dict[str, Any]:
    """List the models being served. The schema `ModelInfo`, at the bottom, explains each key."""
    service = service_of(request)
    return {
        "keeps_images": service.settings.keep is not None,
        "models": [
            {
                "name": model.name,
                "sha256": model.session.sha256,
                "version": model.version,
                "labels": model.decision.labels,
                **model.properties(),
            }
            for model in service.models.current.values()
        ],
    }


@router.get("/metrics", response_class=PlainTextResponse, responses=_METRICS)
async def metrics(request: Request) -> Response:
    """Return the Prometheus metrics, summed over the workers.

    In `kcnn_images_total`, the outcome `ok` means that the image got a prediction, whether it passed or was rejected.
    The outcome `error` means that it got none, as when the file is no image. `kcnn_flagged_total` with `flag="reject"`
    counts the rejected images, by the model's own rule and not by one that a request sets.
    """
    return Response(service_of(request).metrics.exposition(), media_type="text/plain; version=0.0.4")
