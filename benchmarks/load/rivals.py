"""Run one of the servers that kcnn's is compared with. Each calls `Classifier.predict`.

Every server gets uvloop and httptools, one ONNX Runtime thread in each worker, and no access log.
"""

import multiprocessing
import socket
from pathlib import Path
from typing import Any, Literal

import cyclopts
import uvicorn
from fastapi import FastAPI, UploadFile
from fastapi.responses import JSONResponse

from benchmarks.load.tools import HOST
from kcnn import Classifier
from kcnn.hardware import usable_cores

UVICORN: dict[str, Any] = {"log_level": "warning", "access_log": False, "proxy_headers": False, "server_header": False}
BATCH_WAIT = 0.001
"""LitServe waits this many seconds for a batch to fill."""


def fastapi_worker(model: Path, kind: str, port: int) -> None:
    """Serve `model` with plain FastAPI in this process. `kind` names the handler: `threaded` or `inline`."""
    classifier = Classifier(model, "cpu", threads=1)
    app = FastAPI()

    def threaded(file: UploadFile) -> JSONResponse:
        """Predict on FastAPI's thread pool, as its docs advise for code that blocks."""
        return JSONResponse(classifier.predict(file.file.read()))

    async def inline(file: UploadFile) -> JSONResponse:
        """Predict on the event loop, which saves a thread switch but blocks other requests."""
        return JSONResponse(classifier.predict(await file.read()))

    app.post("/predict")(threaded if kind == "threaded" else inline)
    app.get("/health")(lambda: "ok")
    # Each worker has its own socket, as in kcnn. The shared socket of `uvicorn --workers` spreads load less evenly.
    listener = socket.create_server((HOST, port), reuse_port=True)
    uvicorn.Server(uvicorn.Config(app, **UVICORN)).run([listener])


def main(
    kind: Literal["threaded", "inline", "litserve"],
    model: Path,
    *,
    port: int,
    workers: int = usable_cores(),
    api_servers: int | None = None,
    batch: int = 1,
) -> None:
    """Serve `model` with FastAPI in one of two ways, or with LitServe, which the last three options tune."""
    if kind == "litserve":
        from benchmarks.load.litserve_rival import Api, LitServer

        api = Api(model, max_batch_size=batch, batch_timeout=BATCH_WAIT if batch > 1 else 0)
        server = LitServer(api, accelerator="cpu", workers_per_device=workers, fast_queue=True)
        server.run(HOST, port, api_servers, generate_client_file=False, **UVICORN)
        return
    for _ in range(workers):
        multiprocessing.get_context("fork").Process(target=fastapi_worker, args=(model, kind, port)).start()


if __name__ == "__main__":
    cyclopts.run(main)
