"""The parent process of `kcnn serve`, which owns the sockets, starts the workers and replaces any that die.

uvicorn's own supervisor starts identical workers. Here a replacement inherits a device, a socket and the good models.
"""

import atexit
import ipaddress
import logging
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from typing import Any

from kcnn.errors import KcnnError
from kcnn.hardware import gpu_count, usable_cores
from kcnn.serve.gpu import GpuEndpoint, run_gpu_process
from kcnn.serve.settings import MB, Listening, Settings
from kcnn.serve.sockets import bind

MAX_DEFAULT_WORKERS = 16
WORKER_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2 * MB), "MALLOC_TRIM_THRESHOLD_": str(8 * MB)}
"""Without these variables, glibc keeps a large image's memory in the arena of each thread that ever decoded one."""
SHARED_MEMORY = "/dev/shm"
"""This is the only folder that can be written in a container whose root is read-only."""

log = logging.getLogger(__name__)
_spawn = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class WorkerSpec:
    """Everything that a worker process, or its replacement, needs in order to start."""

    index: int
    settings: Settings
    listening: Listening
    socket: socket.socket
    folder: str
    """The workers keep their metrics in this folder."""
    last_good: dict[str, bytes]
    """Each model's name maps to the content of its last good file."""
    gpu: GpuEndpoint | None


def plan_workers(device: str, workers: int | None) -> list[str]:
    """Return each worker's device. By default each core gets a worker, since decoding and HTTP need them all."""
    spread = device in ("auto", "cuda") and (gpus := gpu_count()) > 1
    if workers is None:
        workers = min(usable_cores(), MAX_DEFAULT_WORKERS)
    if workers < 1:
        raise KcnnError(f"--workers must be at least 1, not {workers}.")
    return [f"{device}:{index % gpus}" if spread else device for index in range(workers)]


class Supervisor:
    """The parent of one worker for each entry of `devices`.

    If `shared` is true, the workers of a device send their images to one process that runs the models. By default that
    is so for a GPU, and not for the CPU.
    """

    def __init__(
        self, settings: Settings, listening: Listening, devices: list[str], shared: bool | None = None
    ) -> None:
        self._sockets = bind(listening.host, listening.port, len(devices))
        self._last_good: dict[str, bytes] = {}
        self._folder = folder = _private_folder()
        if shared is None:
            shared = devices[0] != "cpu" and gpu_count() > 0
        counts = Counter(devices if shared else ())
        gpus = {device: GpuEndpoint(device, _private_address(folder), count) for device, count in counts.items()}
        self._specs = [
            WorkerSpec(
                index, replace(settings, device=device), listening, listener, folder, self._last_good, gpus.get(device)
            )
            for index, (device, listener) in enumerate(zip(devices, self._sockets, strict=True))
        ]
        self._gpus: dict[GpuEndpoint, Any] = dict.fromkeys(gpus.values())
        """Each GPU maps to its process, or to None before that has started."""
        self._workers: dict[Any, tuple[WorkerSpec, Any]] = {}
        """The pipe from each worker maps to the worker's spec and process."""
        self._starting: set[int] = set()
        self._serving = False
        self._stopping = False

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT, then let the workers finish. Raise KcnnError if one cannot start."""
        os.environ.update({**WORKER_ENVIRONMENT, **os.environ})
        previous = {number: signal.signal(number, self._request_stop) for number in (signal.SIGTERM, signal.SIGINT)}
        try:
            self._start_missing_gpus()
            for spec in self._specs:
                self._start_worker(spec)
            while not self._stopping:
                self._start_missing_gpus()
                for pipe in wait(list(self._workers), timeout=0.1):
                    self._handle_message(pipe)
        finally:
            self._stopping = True
            for listener in self._sockets:
                listener.close()
            for _, process in self._workers.values():
                process.terminate()
            while self._workers:
                for pipe in wait(list(self._workers)):
                    self._handle_message(pipe)
            for process in filter(None, self._gpus.values()):
                process.kill()
                process.join()
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _request_stop(self, number: int, frame: object) -> None:
        """Handle SIGTERM or SIGINT by ending the loop in `run`."""
        self._stopping = True

    def _start_missing_gpus(self) -> None:
        """Start a process for each GPU that has no living one, and wait until the process listens."""
        for gpu, old in self._gpus.items():
            if old and old.is_alive():
                continue
            if old:
                log.warning("The process for %s ended with status %d. Starting another.", gpu.device, old.exitcode)
            pipe, self._gpus[gpu] = _start_process(run_gpu_process, gpu, f"kcnn-{gpu.device}")
            with pipe:
                try:
                    pipe.recv()
                except EOFError:
                    raise KcnnError(f"The process for {gpu.device} ended while starting.") from None

    def _start_worker(self, spec: WorkerSpec) -> None:
        pipe, process = _start_process(_worker_main, spec, f"kcnn-worker-{spec.index}")
        self._workers[pipe] = spec, process
        self._starting.add(spec.index)

    def _handle_message(self, pipe: Any) -> None:
        """Act on a worker's next message, which is "loaded", "ready" or "failed". A closed pipe means it died."""
        try:
            kind, content = pipe.recv()
        except (EOFError, OSError):
            return self._replace_dead_worker(pipe)
        if self._stopping:
            return
        if kind == "failed":
            raise KcnnError(content)
        if kind == "loaded":
            self._last_good.update([content])
            return
        self._starting.remove(self._workers[pipe][0].index)
        if not self._starting and not self._serving:
            self._serving = True
            self._log_address(content)

    def _replace_dead_worker(self, pipe: Any) -> None:
        """Clean up after a worker, and start another. Raise KcnnError if the worker could not even start."""
        # This import is late because a worker imports this module before PROMETHEUS_MULTIPROC_DIR is set.
        from prometheus_client.multiprocess import mark_process_dead

        spec, process = self._workers.pop(pipe)
        pipe.close()
        process.join()
        mark_process_dead(process.pid, self._folder)  # type: ignore[no-untyped-call]
        if self._stopping:
            return
        if spec.index in self._starting and (not self._serving or process.exitcode > 0):
            raise KcnnError(f"Worker {spec.index} ended while starting, with status {process.exitcode}.")
        log.warning("Worker %d ended with status %d. Starting another.", spec.index, process.exitcode)
        self._start_worker(spec)

    def _log_address(self, providers: dict[str, str]) -> None:
        """Log the models and the server's address, and warn if it is open to the network with no API key."""
        host, port = self._sockets[0].getsockname()[:2]
        models = ", ".join(f"{name} ({provider})" for name, provider in providers.items())
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        count = len(self._specs)
        log.info("Serving %s at %s with %d worker%s.", models, address, count, "s" * (count > 1))
        if not (self._specs[0].settings.api_key or ipaddress.ip_address(host).is_loopback):
            log.warning("Anyone who can reach this port can use the server. Set KCNN_SERVE_API_KEY to require a key.")


def _private_folder() -> str:
    """Create a temporary folder for metrics and sockets, which is removed when the supervisor exits."""
    try:
        folder = tempfile.mkdtemp(prefix="kcnn-")
    except OSError as error:
        if not os.access(SHARED_MEMORY, os.W_OK):
            raise KcnnError("The server needs a temporary folder that it can write to. Set TMPDIR to one.") from error
        folder = tempfile.mkdtemp(prefix="kcnn-", dir=SHARED_MEMORY)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _private_address(folder: str) -> str:
    """Return a new address for a GPU's process: a Unix socket in `folder`, or a named pipe on Windows."""
    name = uuid.uuid4().hex
    return rf"\\.\pipe\kcnn-{name}" if sys.platform == "win32" else f"{folder}/{name[:8]}"


def _start_process(target: Callable[[Any, Any], None], argument: object, name: str) -> tuple[Any, Any]:
    """Run `target(argument, pipe)` in a new process. Return the receiving listener of the pipe, and the process."""
    receiver, sender = _spawn.Pipe(duplex=False)
    process = _spawn.Process(target=target, args=(argument, sender), name=name)
    process.start()
    sender.close()
    return receiver, process


def _worker_main(spec: WorkerSpec, pipe: Any) -> None:
    """Run a worker, after setting the variable that prometheus-client reads when it is imported."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the supervisor too, which stops a starting worker.
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = spec.folder
    from kcnn.serve.worker import run_worker

    run_worker(spec, pipe)
