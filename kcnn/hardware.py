"""How many cores and GPUs this process can really use, and what to tell the user when a GPU's memory runs out."""

import ctypes
import functools
import math
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kcnn.errors import KcnnError

_OUT_OF_MEMORY = r"(?i)cuda.*out of memory|CU\w+_ALLOC_FAILED|DEVICE_ALLOCATION_FAILED"
"""PyTorch's allocator has its own error class, but errors of CUDA, cuBLAS and cuDNN are known only by their text."""
_USE_THE_CPU = "To use the CPU instead, give --device cpu if the command has it, or else set CUDA_VISIBLE_DEVICES=-1."

_driver_process: int | None = None
"""The ID of the process that started the NVIDIA driver."""


def usable_cores() -> int:
    """Return the number of cores in the affinity mask, or the container's CPU quota (rounded up) if that is less."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return math.ceil(min(len(os.sched_getaffinity(0)), _own_quota()))


@functools.cache
def _own_quota() -> float:
    """Return this process's CPU quota. It is read once, because reading a cgroup's files can take milliseconds."""
    return cpu_quota(Path("/sys/fs/cgroup"), _read_or_empty(Path("/proc/self/cgroup")))


def cpu_quota(mount: Path, membership: str) -> float:
    """Return the smallest CPU quota, in cores, of this process's cgroups and their parents.

    `mount` is the root of the cgroup file system, and `membership` is the text of /proc/self/cgroup.
    """
    quotas = [math.inf]
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for folder in (mount / controllers / level for level in (own, *own.parents)):
            if controllers:  # This is cgroup v1. Version 2 is listed with no controller.
                fields = [_read_or_empty(folder / "cpu.cfs_quota_us"), _read_or_empty(folder / "cpu.cfs_period_us")]
            else:
                fields = _read_or_empty(folder / "cpu.max").split()
            if fields and fields[0].isdigit():  # A group with no limit has "max" or -1.
                quotas.append(int(fields[0]) / int(fields[1]))
    return min(quotas)


def _read_or_empty(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def check_device(device: str, threads: int | None) -> None:
    """Refuse a name that is not `cpu`, `auto` or `cuda` with an optional GPU number, or a thread count under 1."""
    if not re.fullmatch(r"cpu|(auto|cuda)(:[0-9]+)?", device):
        raise KcnnError(f"There is no device {device!r}. Choose auto, cpu or cuda.")
    if threads is not None and threads < 1:
        raise KcnnError(f"threads must be at least 1, not {threads}.")


def gpu_count() -> int:
    """Return how many CUDA devices this process can use. ONNX Runtime lists its CUDA provider even with no device."""
    return 0 if driver_is_inherited() else _ask_driver()


def driver_is_inherited() -> bool:
    """Return whether this process was forked from one that had found a GPU. CUDA does not work after such a fork."""
    return _driver_process not in (None, os.getpid())


@functools.cache
def _ask_driver() -> int:
    """Start the NVIDIA driver, and return the number of GPUs that it reports, or 0 if there is no driver."""
    global _driver_process
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count, _driver_process = ctypes.c_int(), os.getpid()  # Another thread may fork while the driver starts.
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        _driver_process = None
        return 0
    return count.value


@contextmanager
def explaining_gpu_memory(advice: str = _USE_THE_CPU) -> Iterator[None]:
    """Turn PyTorch's out-of-GPU-memory errors into a KcnnError that ends with `advice`. Also works as a decorator.

    Earlier errors in the chain count too, since ending a CUDA graph's capture can raise a second error.
    """
    try:
        yield
    except RuntimeError as error:
        chain: list[BaseException] = [error]
        while earlier := chain[-1].__context__:
            chain.append(earlier)
        messages = "\n".join(map(str, chain))
        if not re.search(_OUT_OF_MEMORY, messages):
            raise
        for each in chain:  # The frames hold tensors, and a caller may try again while it handles the error.
            traceback.clear_frames(each.__traceback__)
        size = re.search(r"Tried to allocate ([\d.]+ \w+)", messages)
        wanted = f" when it needed {size[1]} more" if size else ""
        raise KcnnError(f"The GPU ran out of memory{wanted}. Stop other programs that use it. {advice}") from error
