"""Training on the device against training on the CPU: one gradient, the teacher, some steps, and whole runs."""

import copy
import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from unittest.mock import patch
from uuid import uuid4

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu_check import material
from benchmarks.gpu_check.job import Device, Finding, Job, require
from kcnn.images import load_image
from kcnn.recipe import Recipe
from kcnn.trainer import Run, devices
from kcnn.trainer.encoder import Encoder
from kcnn.trainer.loop import replay, steps
from kcnn.trainer.networks.network import Network
from kcnn.trainer.priors import describing

SMALL = ("--arch", "compact-small", "--size", 32, "--kernel", "colour", "--kernel", "texture", "--batch-size", 32)
"""A run that takes seconds on a CPU."""
COMPARED_STEPS = 8
RESUMED_STEPS = 60
"""The least. A GPU takes 50 before it first looks at the clock."""
TORCHRUN = "-m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"


class _StoppedError(Exception):
    """Ends a run early."""


def _error(found: Tensor, expected: Tensor) -> float:
    """Over the size of what was expected. NaN passes no limit."""
    return float((found - expected).norm() / expected.norm())


def gradients(job: Job) -> Finding:
    """In fp32 without TF32, for each family of networks."""
    worst = 0.0
    for name, shape in material.SHAPES.items():
        network, images = material.random_network(name), material.varied_images(shape, 8)
        error = _error(_gradient(network, images, job.device), _gradient(network, images, "cpu"))
        require(error < 5e-3, f"the gradient of {name} differs from the CPU's by {error:.1e} of its size")
        worst = max(worst, error)
    return Finding(f"{len(material.SHAPES)} networks' gradients are within {worst:.1e} of the CPU's")


def _gradient(network: Network, images: Tensor, name: Device) -> Tensor:
    device = devices.choose_device(name)
    network = copy.deepcopy(network).to(device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        network(images.to(device)).diagonal().log().sum().backward()
    return torch.cat([weight.grad.flatten().cpu() for weight in network.parameters() if weight.grad is not None])


def teacher(job: Job) -> Finding:
    """Its features, in bf16 where the device has it. What all images have in common is taken out first."""
    recipe, files = Recipe(describing.SIDE, describing.SIDE, 3), job.images("test")
    images = torch.from_numpy(np.stack([load_image(data, recipe) for data, _ in files[:: math.ceil(len(files) / 8)]]))

    def features(name: Device) -> Tensor:
        device = devices.choose_device(name)
        values = describing.Describer(describing.SIDE, device).compute(images.float().to(device)).cpu()
        return values - values.mean(0)

    with job.own_cache():
        found = features(job.device)
        with patch.object(devices, "cpu_has_bf16", lambda: False):
            error = _error(found, features("cpu"))
    return require(error < 0.15, f"its features are within {error:.1e} of the CPU's in fp32")


def replayed_steps(job: Job, flags: Sequence[object] = (*SMALL, "--folds", 0)) -> Finding:
    """Every device draws the same batches, so the losses differ only by rounding."""
    found, graphed = _losses(job, job.device, flags)
    require(graphed or job.device == "cpu", "no CUDA graph was recorded")
    with patch.object(replay, "WARM_UP", math.inf):
        of_eager = _error(found, _losses(job, job.device, flags)[0])
    with patch.object(devices, "cpu_has_bf16", lambda: False):
        of_cpu = _error(found, _losses(job, "cpu", flags)[0])
    text = f"{len(found)} losses are within {of_eager:.1e} of those without a graph, and {of_cpu:.1e} of the CPU's"
    return require(of_eager < 0.02 and of_cpu < 0.05, text)


def inspection_steps(job: Job) -> Finding:
    """The same check for a run with --good, whose steps draw their marks on the device."""
    good = sorted({label for _, label in job.images("train")})[0]
    return replayed_steps(job, ("--good", good, "--no-pretrained", "--size", 64, "--folds", 2))


def _losses(job: Job, device: Device, flags: Sequence[object]) -> tuple[Tensor, bool]:
    """Those of a short run, and whether its last step was a graph's."""
    stop = patch("kcnn.trainer.runs.results.store", side_effect=_StoppedError)
    with watched() as taken, stop, suppress(_StoppedError):
        replace(job, steps=COMPARED_STEPS).train(f"compared-{uuid4().hex}", device, *flags)
    return torch.tensor([loss for loss, _ in taken]), taken[-1][1]


@contextmanager
def watched() -> Iterator[list[tuple[float, bool]]]:
    """The loss of each step that is taken meanwhile, and whether a graph took it."""
    call, taken = replay.Replay.__call__, []

    def watch(self: replay.Replay, step: Callable[[], Tensor]) -> Tensor:
        terms = call(self, step)
        taken.append((float(terms[0]), self.graph is not None))
        return terms

    with patch.object(replay.Replay, "__call__", watch):
        yield taken


def default_run(job: Job) -> Finding:
    """`auto`, with the pretrained teacher and folds. Each side starts with an empty cache.

    The teacher's libraries are loaded before either clock starts. The device goes first, and pays for any others.
    """
    with job.own_cache():
        Encoder.pretrained(describing.TEACHER)
    sides: dict[str, Device] = {"default": job.device, "reference": "cpu"}
    seconds = {}
    for name, device in sides.items():
        started = time.monotonic()
        log = job.train(name, device)
        elapsed, run = time.monotonic() - started, Run.open(job.folder / name)
        seconds[name] = {**run.metrics["seconds"], "all": elapsed}
        require((run.metrics["device"] == "cpu") == (device == "cpu"), f"it trained on the {run.metrics['device']}")
        require(describing.TEACHER in str(run.metrics["prior"]["candidates"]), f"the teacher was not tried on {device}")
        require(run.metrics.get("estimate"), f"the folds gave no estimate on {device}")
        require("without a CUDA graph" not in log, "a step ran without a CUDA graph")
    text, (other, cpu) = job.as_accurate("default", "reference").text, seconds.values()
    return Finding(
        f"{text}, in {other['all']:.0f} s against {cpu['all']:.0f} s",
        [
            {"Stage": stage, "CPU, s": cpu[stage], "GPU, s": other[stage], "Over the CPU's": other[stage] / cpu[stage]}
            for stage in cpu
            if cpu[stage] and stage in other
        ],
    )


def resume(job: Job) -> Finding:
    """A run is stopped on the device at its first checkpoint, and goes on with the CPU and an empty cache."""
    write, flags, job = Run.write, (*SMALL, "--folds", 0), replace(job, steps=max(job.steps, RESUMED_STEPS))

    def interrupt(run: Run, name: str, tensors: Mapping[str, Tensor]) -> str:
        digest = write(run, name, tensors)
        if name == "checkpoint":
            raise _StoppedError
        return digest

    job.train("unbroken", "cpu", *flags)
    with patch.object(steps, "CHECKPOINT_SECONDS", 0), patch.object(Run, "write", interrupt), suppress(_StoppedError):
        job.train("broken", job.device, *flags)
    stopped = int(Run.open(job.folder / "broken", unfinished=True).read("checkpoint")["position"][0])
    require(0 < stopped < job.steps, f"the checkpoint is of step {stopped} of {job.steps}")
    job.train("broken", "cpu", *flags, "--resume")
    return Finding(f"stopped at step {stopped}, then {job.as_accurate('broken', 'unbroken').text}")


def torchrun(job: Job) -> Finding:
    """A process for each GPU, up to two. One process more than there are GPUs must be refused."""
    gpus = torch.cuda.device_count() if job.device == "cuda" else 0
    job.train("alone", "cpu", *SMALL, "--folds", 2)
    result = _torchrun(job, count := min(gpus or 2, 2))
    require(result.returncode == 0, f"it ended with status {result.returncode}: {result.stderr[-500:]}")
    text = job.as_accurate("together", "alone").text
    if gpus:
        require("--nproc-per-node" in _torchrun(job, gpus + 1).stderr, f"{gpus + 1} processes were not refused")
    return Finding(f"{text}, with 2 processes" if count == 2 else f"{text}, with 1 process: NCCL needs two GPUs")


def _torchrun(job: Job, count: int) -> subprocess.CompletedProcess[str]:
    training = map(str, job.training("together", job.device, *SMALL, "--folds", 2))
    command = [sys.executable, *TORCHRUN.split(), "--nproc-per-node", str(count), "-m", "kcnn", *training]
    with job.own_cache():
        return subprocess.run(command, capture_output=True, text=True)
