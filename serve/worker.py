"""One worker process, which loads the models and runs uvicorn on a socket that the supervisor owns."""

import logging
import math
import multiprocessing
import socket
import time
from typing import Any, cast

import uvicorn

from kcnn.errors import KcnnError
from kcnn.serve.app import build_app, with_predict_shortcut
from kcnn.serve.connections import Connection
from kcnn.serve.logs import start_log
from kcnn.serve.metrics import Metrics
from kcnn.serve.registry import ModelRegistry
from kcnn.serve.service import Service, check_keep_folders
from kcnn.serve.settings import Listening
from kcnn.serve.sockets import BACKLOG, LOOP, raise_open_file_limit, warn_if_out_of_files
from kcnn.serve.supervisor import WorkerSpec


def run_worker(spec: WorkerSpec, pipe: Any) -> None:
    """Serve until SIGTERM. Tell the supervisor through `pipe` of each model loaded, and of readiness or failure."""
    start_log(f"worker {spec.index}")
    raise_open_file_limit()
    metrics = Metrics(spec.settings.paths)
    try:
        if not spec.last_good:  # Only a replacement for a worker has last good models.
            check_keep_folders(spec.settings)
        models = ModelRegistry(
            spec.settings, metrics, spec.last_good, lambda *loaded: pipe.send(("loaded", loaded)), spec.gpu
        )
        service = Service(spec.settings, metrics, models)
    except KcnnError as error:
        pipe.send(("failed", str(error)))
        return
    spec.last_good.clear()
    server = _WorkerServer(service, spec.listening)
    spec.socket.listen(BACKLOG)
    pipe.send(("ready", {name: model.session.provider for name, model in models.current.items()}))
    server.run([spec.socket])


class _WorkerServer(uvicorn.Server):
    """uvicorn's server for `service`, with periodic checks on the connections and on the supervisor."""

    def __init__(self, service: Service, listening: Listening) -> None:
        config = uvicorn.Config(
            with_predict_shortcut(build_app(service), service),
            loop=LOOP,
            backlog=BACKLOG,
            http=Connection,
            ws="none",
            log_config=None,
            access_log=listening.access_log,
            proxy_headers=listening.access_log,  # Only the log reads a client's address.
            server_header=False,
            timeout_keep_alive=listening.idle_timeout,
            timeout_lame_duck=listening.drain,
            timeout_graceful_shutdown=math.ceil(2 * service.settings.limits.timeout),
        )
        logging.getLogger("uvicorn.access").setLevel(logging.INFO)
        config.load()
        super().__init__(config)
        self._service = service

    async def on_tick(self, counter: int) -> bool:
        """Drop stalled clients, and return whether the worker should exit. uvicorn calls this ten times a second."""
        warn_if_out_of_files(len(self.server_state.connections))
        if counter % 10 == 0:
            for connection in list(self.server_state.connections):
                cast(Connection, connection).drop_if_stalled(time.monotonic())
        supervisor = multiprocessing.parent_process()
        return await super().on_tick(counter) or (supervisor is not None and not supervisor.is_alive())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Make /health answer 503, then drain the connections and stop."""
        self._service.ready = False
        await super().shutdown(sockets)
