"""Compare the throughput, CPU time and latency of kcnn's server, plain FastAPI and LitServe, for files in forms."""

import contextlib
import itertools
import math
import multiprocessing
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.load.tools import Server, http_request, serving, wrk
from benchmarks.reporting import table
from kcnn import Classifier
from kcnn.hardware import usable_cores

CONNECTIONS = 16
BARE = "Bare `predict`"
RIVALS = {
    "FastAPI `def`": ["threaded"],
    "FastAPI `async`": ["inline"],
    "LitServe": ["litserve"],
    "LitServe, one worker": ["litserve", "--workers=1"],
    "LitServe, one worker, batches": ["litserve", "--workers=1", "--batch=8", f"--api-servers={usable_cores()}"],
}
"""Each rival server's name maps to its arguments for `benchmarks.load.rivals`."""


def compare(model: Path, files: Mapping[str, Sequence[bytes]], rounds: int, seconds: int) -> list[dict[str, Any]]:
    """Return a row of measurements for each set of `files` and each server, with a value for each round.

    A round runs bare `predict` on every core, then loads each server on many connections, and then on one.
    """
    runs: dict[tuple[str, str], list[dict[str, float]]] = defaultdict(list)
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(multiprocessing.get_context("spawn").Pool(cores := usable_cores()))
        servers = {"kcnn": stack.enter_context(serving(model))}
        for name, (kind, *options) in RIVALS.items():
            servers[name] = stack.enter_context(Server("benchmarks.load.rivals", kind, model, *options)).wait("")
        requests = {size: [http_request(file, multipart=True) for file in each] for size, each in files.items()}
        for server in servers.values():
            _check_answer(server, model, next(iter(files.values()))[0])
            wrk(server, [*itertools.chain(*requests.values())], CONNECTIONS, 1)
        for _, size in itertools.product(range(rounds), files):
            bare = sum(pool.starmap(_bare_rate, [(model, files[size], seconds)] * cores, chunksize=1))
            runs[size, BARE].append({"per_second": bare, "of_bare": 1, "cpu_ms": 1000 * cores / bare})
            for name, server in servers.items():
                found = _measure_server(server, requests[size], seconds)
                runs[size, name].append(found | {"of_bare": found["per_second"] / bare})
    return [
        {"files": size, "server": name} | {key: [round(run[key], 3) for run in found] for key in found[0]}
        for (size, name), found in runs.items()
    ]


def _bare_rate(model: Path, files: Sequence[bytes], seconds: int) -> float:
    """Return the predictions a second in this process, with no server."""
    classifier, inputs, count = Classifier(model, "cpu", threads=1), itertools.cycle(files), 0
    started = time.perf_counter()
    while (spent := time.perf_counter() - started) < seconds:
        classifier.predict(next(inputs))
        count += 1
    return count / spent


def _measure_server(server: Server, requests: Sequence[bytes], seconds: int) -> dict[str, float]:
    """Return the server's throughput and CPU time a request under load, and its latency on one connection."""
    busy, alone = wrk(server, requests, CONNECTIONS, seconds), wrk(server, requests, 1, 1)
    if any(run["refused"] or run["broken"] for run in (busy, alone)):
        raise RuntimeError(f"A server failed requests: {busy}, {alone}\n{server.log}")
    return {"per_second": busy["per_second"], "cpu_ms": 1000 / busy["per_core_second"], "alone_ms": alone["p50_ms"]}


def _check_answer(server: Server, model: Path, image: bytes) -> None:
    """Raise RuntimeError unless the server predicts for `image` what a local `Classifier` does."""
    found = server.client.post("/predict", files={"file": image}).raise_for_status().json()
    expected = Classifier(model, "cpu", threads=1).predict(image)
    if found["label"] != expected["label"] or not math.isclose(found["score"], expected["score"], abs_tol=1e-4):
        raise RuntimeError(f"A server answered {found} in place of {expected}")


def report(rows: list[dict[str, Any]]) -> str:
    """Return the medians of `compare`'s rows as a Markdown table."""
    forms = {"per_second": ",.0f", "of_bare": ".2f", "cpu_ms": ".2f", "alone_ms": ".1f"}
    lines = [
        [row["files"], row["server"]]
        + [format(statistics.median(row[key]), form) if key in row else "" for key, form in forms.items()]
        for row in rows
    ]
    return table(["JPEGs", "Server", "Replies a second", "Over bare", "CPU ms each", "Alone, ms"], lines)
