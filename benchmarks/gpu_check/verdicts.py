"""Running each part of the check in a process of its own, and recording what it found."""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmarks.gpu_check import inference, material, serving, training
from benchmarks.gpu_check.job import CheckError, Device, Finding, Job
from benchmarks.reporting import RESULTS, provenance, table, update_page, write_json
from kcnn.hardware import gpu_count

Part = Callable[[Job], Finding]
Results = dict[str, dict[str, Any]]

PASSED, FAILED = "passed", "FAILED"
PARTS: dict[str, Part] = {
    "models": material.pretrained_models,
    "gradients": training.gradients,
    "teacher": training.teacher,
    "replayed steps": training.replayed_steps,
    "inspection steps": training.inspection_steps,
    "default run": training.default_run,
    "precisions": inference.precisions,
    "speed": inference.speed,
    "hot reload": serving.hot_reload,
    "served load": serving.load,
    "resume": training.resume,
    "torchrun": training.torchrun,
    "forms": inference.forms,
}


def _perform(part: Part, job: Job, parent: Connection) -> None:
    try:
        with job.own_cache():
            parent.send((PASSED, part(job)))
    except Exception as error:
        parent.send((FAILED, Finding(str(error) if isinstance(error, CheckError) else repr(error))))


def outcome_of(part: Part, job: Job, seconds: float, start: str) -> tuple[str, Finding]:
    """A part that crashes or hangs has failed, and the next finds the GPU as if nothing had happened."""
    context: Any = multiprocessing.get_context(start)
    receiver, sender = context.Pipe(duplex=False)
    process, deadline = context.Process(target=_perform, args=(part, job, sender)), time.monotonic() + seconds
    process.start()
    sender.close()
    outcome = None
    with receiver, suppress(EOFError):
        outcome = receiver.recv() if receiver.poll(seconds) else None
    process.join(max(0, deadline - time.monotonic()))
    if process.is_alive():
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.join()
        return FAILED, Finding("the check ran out of time")
    if process.exitcode or not outcome:
        return FAILED, Finding(f"its process ended with status {process.exitcode}")
    return outcome[0], outcome[1]


def report(parts: Mapping[str, Part], job: Job, seconds: float, start: str = "spawn") -> Results:
    """Run the parts within `seconds`, and print a line for each. None may take over half of that time."""
    results, deadline = {}, time.monotonic() + seconds
    for name, part in parts.items():
        started = time.monotonic()
        outcome, finding = outcome_of(part, job, max(0, min(seconds / 2, deadline - started)), start)
        taken = round(time.monotonic() - started, 1)
        print(f"{name:<18}{outcome:<8}{taken:4.0f} s  {finding.text}", flush=True)
        results[name] = {"outcome": outcome, "finding": finding.text, "table": finding.table, "seconds": taken}
    return results


def tables(results: Results) -> str:
    def cell(value: str | float) -> str:
        return value if isinstance(value, str) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    found = (result["table"] for result in results.values() if result["table"])
    return "\n\n".join(table(list(rows[0]), ([*map(cell, row.values())] for row in rows)) for rows in found)


def main(
    *parts: str, device: Device = "cuda", data: Path | None = None, steps: int = 300, minutes: float = 9.5
) -> None:
    """Exits with 1 if any part failed, and with 2 if there is no GPU.

    A whole check on a GPU writes benchmarks/results/gpu.json, and if it passes, its tables in docs/results.md.

    Args:
        parts: Only these parts, by the names that the check prints. Those of exported models need "default run".
        device: cpu puts the CPU on both sides, which tries the script and says nothing about a GPU.
        data: A folder with train/ and test/, each of class folders. By default, made-up images.
        steps: The length of each training run.
        minutes: What is not done by then has failed.
    """
    if unknown := set(parts) - PARTS.keys():
        sys.exit(f"There is no part {unknown.pop()!r}. Give some of: {', '.join(PARTS)}.")
    if device == "cuda" and not (gpu_count() and torch.cuda.is_available()):
        print("Nothing was checked:", "this PyTorch cannot use the GPU." if gpu_count() else "no NVIDIA GPU was found.")
        sys.exit(2)
    if device == "cpu":
        print('No GPU takes part: where a line says "GPU", it was the CPU too.')
    multiprocessing.set_forkserver_preload([__name__])  # Imports are paid for once, and no child inherits CUDA's state.
    start = "forkserver" if sys.platform == "linux" else "spawn"
    with tempfile.TemporaryDirectory() as name:
        job = Job(device, Path(name), data.resolve() if data else material.write_images(Path(name, "images")), steps)
        chosen = {name: part for name, part in PARTS.items() if not parts or name in ("models", *parts)}
        results = report(chosen, job, 60 * minutes, start)
    print(f"\n{tables(results)}")
    passed = all(result["outcome"] == PASSED for result in results.values())
    if device == "cuda" and not parts:
        record(results, passed, data.resolve().name if data else "made-up images", steps)
    if not passed:
        sys.exit(1)


def record(results: Results, passed: bool, data: str, steps: int) -> None:
    where = {**provenance(), "gpu": torch.cuda.get_device_name(), "data": data, "steps": steps}
    write_json(RESULTS / "gpu.json", {**where, "parts": results})
    if passed:
        caption = "{gpu} and {cores} cores of {cpu}, on {data} with {steps} steps, commit {commit}.".format(**where)
        update_page("docs/results.md", "gpu", f"{tables(results)}\n\n{caption}")
