"""Choosing the device, coordinating the processes that `torchrun` started, and seeding random numbers."""

import ctypes
import logging
import os
import platform
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from kcnn.errors import KcnnError
from kcnn.hardware import gpu_count, usable_cores

T = TypeVar("T")
_CPU_BUILD = "was built without CUDA, as PyPI's build for Windows is. Install a CUDA build from pytorch.org"

log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """Return this process's device for --device `name`, and limit PyTorch's threads to the usable cores."""
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > usable_cores():
        torch.set_num_threads(usable_cores())  # torch does not look at a container's quota.
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = f"PyTorch {torch.__version__} {'finds no usable GPU or driver' if torch.version.cuda else _CPU_BUILD}."
        if name != "auto":
            raise KcnnError(f"--device cuda: {cause} Or use --device cpu.")
        if gpu_count():
            log.warning("This machine has an NVIDIA GPU, but the CPU takes its place. %s", cause)
        return torch.device("cpu")
    here, gpus = int(os.environ.get("LOCAL_WORLD_SIZE", 1)), torch.cuda.device_count()
    if here > gpus:
        raise KcnnError(
            f"Each of {here} processes needs a GPU, and this machine has {gpus}. Give --nproc-per-node {gpus}."
        )
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if not (fault := _try_gpu(device)):
        return device
    if name != "auto" or int(os.environ.get("WORLD_SIZE", 1)) > 1:  # Processes cannot mix CPUs and GPUs.
        raise KcnnError(f"{fault} Or use --device cpu.")
    log.warning("%s The CPU takes its place.", fault)
    return torch.device("cpu")


def _try_gpu(gpu: torch.device) -> str | None:
    """Make `gpu` current and compute on it. Return a message if that fails, as it can on an "available" GPU."""
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch's own warning about an old GPU fills a screen.
            torch.cuda.set_device(gpu)
            torch.ones(1, device=gpu).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            cause = str(error).splitlines()[0].rstrip(".")
            return f"GPU {gpu.index} cannot be used ({cause}). Choose another with CUDA_VISIBLE_DEVICES."
        major, minor = torch.cuda.get_device_capability(gpu)
        return (
            f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(gpu)}. "
            f"Install a build for compute capability {major}.{minor}."
        )
    return None


@cache
def cpu_has_bf16() -> bool:
    """Return whether the CPU has bf16 instructions."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_bf16(device: torch.device) -> bool:
    """Return whether the device computes in bf16 natively. Emulated bf16 is slower than fp32."""
    if device.type != "cpu":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return cpu_has_bf16()


def free_memory(gpu: torch.device) -> int:
    """Return the GPU's free memory in bytes."""
    torch.cuda.empty_cache()  # The driver counts memory as used for as long as PyTorch caches it.
    return torch.cuda.mem_get_info(gpu)[0]


def keep_freed_memory() -> None:
    """Make glibc reuse large blocks. Otherwise page faults on each step's activations take a third of the time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # These option numbers come from malloc.h.
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 1 << 30)


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to the device without waiting for the copy to finish."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type != "cpu" else tensor


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch for the block, then restore the caller's random state."""
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        torch.manual_seed(seed)
        yield


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Connect to the other processes for the block, if `torchrun` started several."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    # One process may compute a prior for hours while the others wait.
    dist.init_process_group("gloo" if device.type == "cpu" else "nccl", timeout=timedelta(hours=24))
    yield
    # An error skips this call. Under NCCL it would wait for the other processes, which are waiting for this one.
    dist.destroy_process_group()


def rank() -> int:
    """Return this process's number. The first process, or the only one, is 0."""
    return dist.get_rank() if dist.is_initialized() else int(os.environ.get("RANK", 0))


def processes() -> int:
    """Return the number of processes that train together."""
    return dist.get_world_size() if dist.is_initialized() else 1


def barrier() -> None:
    if processes() > 1:
        dist.barrier()


def from_first_process(compute: Callable[[], T]) -> T:
    """Call `compute` in the first process only, and return its result in every process."""
    if processes() == 1:
        return compute()
    box: list[Any] = [compute() if rank() == 0 else None]
    dist.broadcast_object_list(box)
    result: T = box[0]
    return result


def as_in_first_process(value: T) -> T:
    """Return the first process's `value` in every process. Rounding could otherwise make them decide differently."""
    return from_first_process(lambda: value)


def mean_over_processes(values: Tensor) -> Tensor:
    """Return the mean of `values` over all processes. Gradients flow through the mean."""
    mean: Tensor = _Mean.apply(values) if processes() > 1 else values
    return mean


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(_: object, values: Tensor) -> Tensor:
        total = values.contiguous().clone()
        dist.all_reduce(total)
        return total / processes()

    @staticmethod
    def backward(_: object, *gradients: Tensor) -> Tensor:
        return mean_over_processes(gradients[0])
