"""The process that owns one GPU and joins the workers' decoded images into batches, and the workers' client for it.

A CUDA context for each worker would cost hundreds of megabytes, and their small batches would take turns on the device.
"""

import hashlib
import logging
import multiprocessing
import os
import queue
import signal
import threading
import time
import weakref
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Client, Listener
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kcnn import cuda
from kcnn.errors import KcnnError
from kcnn.runtime import CPU_PROVIDER, Outputs, Session
from kcnn.serve.logs import start_log

MAX_RETRY_SECONDS = 30
"""At most this long passes between tries to get a model back on the GPU."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GpuEndpoint:
    """A GPU, the address of its process, and the number of workers that share it."""

    device: str
    address: str
    """The address is a Unix socket or a named pipe. Only processes with the supervisor's key can connect."""
    workers: int


class SharedSession(Session):
    """A worker's session whose model runs in the GPU's process.

    The model runs on the worker's own CPU instead if `auto` finds that faster. It also does so after the GPU's process
    fails, until `recover` has loaded the model into a new process.
    """

    def __init__(self, model: bytes, gpu: GpuEndpoint, threads: int, name: str) -> None:
        self._connections: threading.local | None = None
        """This holds each thread's connection to the GPU's process. It is None while the model runs on the CPU."""
        self.lost_at: float | None = None
        """This is the time when the GPU's process failed, or None if the model is not waiting for a new process."""
        super().__init__(model, "cpu", threads, spin=False, name=name)
        self._endpoint = gpu
        self._next_try = 0.0
        self._attach()

    def outputs(self, images: NDArray[np.uint8]) -> Outputs:
        """Run the model in the GPU's process, or on the CPU if that process is not in use or fails."""
        if connections := self._connections:
            try:
                if not hasattr(connections, "connection"):
                    connections.connection, _ = self._connect()
                outputs: Outputs = _round_trip(connections.connection, images)
                return outputs
            except KcnnError as error:
                self._fall_back_to_cpu(connections, error)
        return super().outputs(images)

    def recover(self) -> None:
        """Notice whether the GPU's process has ended, and move the model to its replacement. Call this regularly."""
        # Nothing is sent on the idle connection, so it is readable only once the GPU's process has closed it.
        if (connections := self._connections) and self._idle_connection.poll():
            self._fall_back_to_cpu(connections, "its process has ended")
        if self.lost_at is None or (now := time.monotonic()) < self._next_try:
            return
        try:
            self._attach()
        except KcnnError as error:
            self._next_try = time.monotonic() + min((now - self.lost_at) / 2, MAX_RETRY_SECONDS)
            log.warning("%s is not back on the GPU yet: %s", self._name, error)
        else:
            log.info("%s is ready again, on %s.", self._name, self.provider)

    def _attach(self) -> None:
        """Load the model in the GPU's process, which keeps a model loaded while any connection to it is open."""
        self._idle_connection, self.provider = self._connect()
        remote = self.provider != CPU_PROVIDER or self._endpoint.device == "cpu"
        self.lost_at, self._connections = None, threading.local() if remote else None

    def _fall_back_to_cpu(self, connections: threading.local, cause: object) -> None:
        """Switch to the CPU because one of `connections` failed, unless another thread has already done so."""
        if connections is self._connections:
            self._connections, self.provider, self.lost_at = None, CPU_PROVIDER, time.monotonic()
            log.error("%s has lost the GPU, and runs on the CPU meanwhile: %s", self._name, cause)

    def _connect(self) -> tuple[Any, str]:
        """Send the model to the GPU's process on a new connection. Return the connection and the provider used."""
        try:
            connection = Client(self._endpoint.address, authkey=multiprocessing.current_process().authkey)
        except (EOFError, OSError):
            raise KcnnError(f"The process for {self._endpoint.device} is not running.") from None
        return connection, _round_trip(connection, (self.content, self._name))


def _round_trip(connection: Any, request: object) -> Any:
    """Send `request` to the GPU's process and return its reply. Raise the reply if it is an error."""
    try:
        connection.send(request)
        reply = connection.recv()
    except (EOFError, OSError):
        raise cuda.GpuLostError("The GPU's process has ended.") from None
    if isinstance(reply, KcnnError):
        raise type(reply)(*reply.args)  # Raising `reply` itself would make a reference cycle through its traceback.
    return reply


class Batcher:
    """The GPU process's queue. A thread for each connection queues images, and one thread runs them in batches."""

    def __init__(self, gpu: GpuEndpoint) -> None:
        self._gpu, self._loading = gpu, threading.Lock()
        self._sessions = weakref.WeakValueDictionary[bytes, Session]()
        self._queue = queue.SimpleQueue[tuple[Session, NDArray[np.uint8], Any]]()

    def serve_connection(self, connection: Any) -> None:
        """Load the model that a worker sends first, then queue the worker's images until the connection closes."""
        with connection, suppress(EOFError, OSError):
            try:
                session = self._load_session(*connection.recv())
            except KcnnError as error:
                connection.send(cuda.GpuLostError(str(error)) if cuda.failure() else error)
                return
            connection.send(session.provider)
            while True:
                self._queue.put((session, connection.recv(), connection))

    def _load_session(self, model: bytes, name: str) -> Session:
        """Return a session for the file content `model`. Workers that send the same content share one session."""
        key = hashlib.sha256(model).digest()
        with self._loading:
            session = None if cuda.failure() else self._sessions.get(key)
            if session is None:
                session = Session(model, self._gpu.device, 1, spin=False, name=name, workers=self._gpu.workers)
                self._sessions[key] = session
            return session

    def run_queued(self) -> None:
        """Wait for images, run all the queued images of each model as one batch, and send each worker its rows."""
        waiting, first = defaultdict(list), self._queue.get()
        for session, *request in (first, *(self._queue.get() for _ in range(self._queue.qsize()))):
            waiting[session].append(request)
        for session, requests in waiting.items():
            batches, connections = zip(*requests, strict=True)
            replies: list[Outputs] | list[KcnnError]
            try:
                outputs = session.outputs(np.concatenate(batches))
                ends = np.cumsum([len(batch) for batch in batches])[:-1]
                pieces = zip(*(np.split(values, ends) for values in outputs.values()), strict=True)
                replies = [dict(zip(outputs, piece, strict=True)) for piece in pieces]
            except Exception as error:  # ONNX Runtime's errors share no other base class, and cannot be pickled.
                replies = [KcnnError(str(error))] * len(batches)
            for connection, reply in zip(connections, replies, strict=True):
                with suppress(OSError):  # That worker has gone.
                    connection.send(reply)


def run_gpu_process(gpu: GpuEndpoint, pipe: Any) -> None:
    """Serve the workers until the GPU fails or the supervisor ends. Report on `pipe` once workers can connect."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The workers still need the GPU after a SIGTERM to the group.
    start_log(gpu.device)
    with suppress(OSError):
        os.unlink(gpu.address)  # noqa: PTH108 - A dead process leaves its socket. On Windows this is no path.
    listener = Listener(gpu.address, backlog=128, authkey=multiprocessing.current_process().authkey)
    batcher = Batcher(gpu)

    def accept() -> None:
        while True:
            with suppress(OSError, EOFError, multiprocessing.AuthenticationError):
                threading.Thread(target=batcher.serve_connection, args=(listener.accept(),), daemon=True).start()

    def run() -> None:
        while True:
            batcher.run_queued()

    for target in (accept, run):
        threading.Thread(target=target, daemon=True).start()
    pipe.send(("listening", None))
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    while supervisor.is_alive() and not cuda.failure():
        supervisor.join(0.1)
    if cause := cuda.failure():
        log.error("The GPU has failed: %s.", cause)
    os._exit(1 if cause else 0)  # Freeing sessions on a failed device can hang or abort.
