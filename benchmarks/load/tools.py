"""Start server processes on loopback, and load them with wrk. The server's tests start their servers here too."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.reporting import ROOT

HOST = "127.0.0.1"
START_SECONDS = 120
BOUNDARY = "kcnn7MA4YWxkTrZu0gW"


class Server:
    """Run `python -m MODULE ARGUMENTS --port N` in the folder `root`, and kill it when the `with` block ends."""

    def __init__(self, module: str, *arguments: object, environment: Mapping[str, str] = {}, root: Path = ROOT) -> None:
        with socket.create_server((HOST, 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}"
        self.client = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        self._temporary = tempfile.TemporaryDirectory()  # A killed server cannot remove its temporary files.
        environment = {**os.environ, "TMPDIR": self._temporary.name, **environment}
        command = [sys.executable, "-m", module, *map(str, arguments), "--port", str(self.port)]
        self.process = subprocess.Popen(
            command, stdout=self._log, stderr=self._log, cwd=root, env=environment, process_group=0
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.client.close()
        self.signal_all(signal.SIGKILL)
        self.process.wait()
        self._log.close()
        self._temporary.cleanup()

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text()

    def wait(self, announcement: str = "Serving") -> Self:
        """Wait until the log has `announcement` and /health is 200."""
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if announcement in self.log and self.client.get("/health").is_success:
                    return self
            time.sleep(0.05)
        raise RuntimeError(f"The server did not start:\n{self.log}")

    def signal_all(self, number: int) -> None:
        """Send the signal `number` to the server and all of its child processes."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def workers(self) -> list[psutil.Process]:
        """Return the processes that the supervisor has started, including any for a GPU."""
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "--multiprocessing-fork" in child.cmdline()]

    def cpu_seconds(self) -> float:
        """Return the CPU time that all of the server's processes have used."""
        root = psutil.Process(self.process.pid)
        return sum(sum(process.cpu_times()[:2]) for process in (root, *root.children(recursive=True)))

    def memory_mb(self, field: str = "VmRSS") -> list[float]:
        """Return each worker's resident memory on Linux, or its peak memory if `field` is `VmHWM`."""
        texts = (Path(f"/proc/{worker.pid}/status").read_text() for worker in self.workers())
        return [int(text.split(f"{field}:")[1].split()[0]) / 1024 for text in texts]

    def wait_until_idle(self) -> None:
        """Wait until kcnn's queue is empty, so that requests which wrk abandoned do not slow the next run."""
        while self.metric("kcnn_queue_images"):
            time.sleep(0.05)

    def metric(self, name: str, **labels: str) -> float:
        """Scrape /metrics, and return the sum of the samples `name` that have these labels."""
        return metric(self.client.get("/metrics").text, name, **labels)


def metric(exposition: str, name: str, **labels: str) -> float:
    """Return the sum of the Prometheus samples `name` that have these labels."""
    samples = [sample for family in text_string_to_metric_families(exposition) for sample in family.samples]
    values = [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
    if not values:
        raise KeyError(f"No sample {name} with {labels}")
    return sum(values)


@contextlib.contextmanager
def serving(*arguments: object, environment: Mapping[str, str] = {}) -> Iterator[Server]:
    """Run `kcnn serve ARGUMENTS` on the CPU, and yield the server once it is ready."""
    with Server("kcnn", "serve", *arguments, "--device", "cpu", environment=environment) as server:
        yield server.wait()


def http_request(image: bytes, multipart: bool, query: str = "") -> bytes:
    """Return the bytes of a `POST /predict` request, with `image` in a form or as the raw body."""
    kind, body = "image/jpeg", image
    if multipart:
        head = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="file"; filename="photo.jpg"\r\n'
        body = f"{head}Content-Type: {kind}\r\n\r\n".encode() + image + f"\r\n--{BOUNDARY}--\r\n".encode()
        kind = f"multipart/form-data; boundary={BOUNDARY}"
    headers = f"Host: {HOST}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n"
    return f"POST /predict{query} HTTP/1.1\r\n{headers}\r\n".encode() + body


def wrk(server: Server, requests: Sequence[bytes], connections: int, seconds: int) -> dict[str, Any]:
    """Send `requests` in turn on keep-alive connections, each of which waits for a reply before it sends again.

    Return wrk's counts and latencies, with the good replies `per_second` and `per_core_second` of the server's CPU.
    """
    with tempfile.TemporaryDirectory() as folder:
        for number, request in enumerate(requests, 1):
            Path(folder, str(number)).write_bytes(request)
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", f"-s{ROOT}/benchmarks/load/load.lua"]
        script = [folder, str(len(requests))]
        before = server.cpu_seconds()
        run = subprocess.run(["wrk", *options, server.url, "--", *script], capture_output=True, text=True, check=True)
    result: dict[str, Any] = json.loads(run.stdout.splitlines()[-1])
    good, spent = result["replies"] - result["refused"], server.cpu_seconds() - before
    return result | {"per_second": good / result["seconds"], "per_core_second": good / max(spent, 0.01)}
