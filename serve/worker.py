"""One worker process: it loads the models and runs uvicorn on a socket that the supervisor owns."""

import contextlib
import gc
import logging
import math
import multiprocessing
import os
import socket
import sys
import time
from typing import Any, cast

import uvicorn

from kcnn.errors import KcnnError
from kcnn.serve.app import build_app, with_shortcut
from kcnn.serve.connections import Connection
from kcnn.serve.logs import start_log
from kcnn.serve.metrics import Metrics
from kcnn.serve.models import Models
from kcnn.serve.service import Service
from kcnn.serve.settings import Listening
from kcnn.serve.sockets import BACKLOG, LOOP, MAX_CONNECTIONS, LimitWatch, raise_open_file_limit
from kcnn.serve.supervisor import Assignment


def work(assignment: Assignment, pipe: Any) -> None:
    """Serve until SIGTERM. `pipe` tells the supervisor of each model loaded, and of readiness or failure."""
    start_log(f"worker {assignment.index}")
    if sys.platform == "linux":
        # A thread that wakes then waits for the running one to pause, which makes fewer switches and fuller batches.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    raise_open_file_limit()
    settings, listening = assignment.settings, assignment.listening
    metrics = Metrics(settings.paths)
    try:
        models = Models(
            settings, metrics, assignment.last_good, lambda *loaded: pipe.send(("loaded", loaded)), assignment.gpu
        )
        service = Service(settings, metrics, models)
    except KcnnError as error:
        pipe.send(("failed", str(error)))
        return
    assignment.last_good.clear()
    server = server_for(service, listening)
    assignment.socket.listen(BACKLOG)
    pipe.send(("ready", {name: model.session.provider for name, model in models.current.items()}))
    server.run([assignment.socket])


def server_for(service: Service, listening: Listening) -> uvicorn.Server:
    config = uvicorn.Config(
        with_shortcut(build_app(service), service),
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
    gc.freeze()  # A full collection of all that has been imported would stall requests for tens of milliseconds.
    return _Server(config, service)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service, self._limit_watch = service, LimitWatch()

    async def on_tick(self, counter: int) -> bool:
        held = int(MAX_CONNECTIONS) if Connection.turned_away else len(self.server_state.connections)
        Connection.turned_away = False
        self._limit_watch.check(held, time.monotonic())
        if counter % 10 == 0:
            for connection in list(self.server_state.connections):
                cast(Connection, connection).drop_if_stalled(time.monotonic())
        supervisor = multiprocessing.parent_process()
        return await super().on_tick(counter) or (supervisor is not None and not supervisor.is_alive())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.ready = False
        await super().shutdown(sockets)
