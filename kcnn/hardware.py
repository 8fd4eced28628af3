"""How many cores and GPUs this process can really use."""

import ctypes
import functools
import math
import os
import sys
from pathlib import Path

__all__ = ["gpu_count", "usable_cores"]


def usable_cores() -> int:
    """The cores in the affinity mask, or the container's CPU quota (rounded up) if that is less."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0))
    return math.ceil(min(cores, cpu_quota(Path("/sys/fs/cgroup"), _read(Path("/proc/self/cgroup")))))


def cpu_quota(mount: Path, membership: str) -> float:
    """The tightest CPU quota, in cores, of the cgroups under `mount` that `membership` names and their parents."""
    quotas = [math.inf]
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for folder in (mount / controllers / level for level in (own, *own.parents)):
            if controllers:  # cgroup v1. Version 2 has one tree, listed with no controller.
                fields = [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
            else:
                fields = _read(folder / "cpu.max").split()
            if fields and fields[0].isdigit():  # No limit is "max" or -1.
                quotas.append(int(fields[0]) / int(fields[1]))
    return min(quotas)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


@functools.cache
def gpu_count() -> int:
    """The CUDA devices that the driver shows. ONNX Runtime lists its CUDA provider even where there is none."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
