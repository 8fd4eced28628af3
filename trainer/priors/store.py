"""The cache of features and factors, keyed by the content of the data and the settings."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm import tqdm

from kcnn.files import atomic, cache_folder

VERSION = 1  # Raise it with any change to what a prior computes.
Rows = NDArray[np.float32]


def _path(key: object, suffix: str) -> Path:
    folder = cache_folder() / "priors"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / (hashlib.sha256(repr((VERSION, key)).encode()).hexdigest()[:32] + suffix)


def cached(key: object, compute: Callable[[], dict[str, Tensor]], device: torch.device) -> dict[str, Tensor]:
    path = _path(key, ".safetensors")
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with atomic(path) as temporary:
                save_file({name: value.cpu().contiguous() for name, value in compute().items()}, temporary)
    return load_file(path, device=str(device))


def cached_rows(key: object, count: int, chunk: int, compute: Callable[[slice], Tensor], title: str) -> Rows:
    """A memory map of `count` rows, computed `chunk` at a time. An interrupted call goes on where it stopped."""
    path = _path(key, ".npy")
    marker = path.with_suffix(".done")
    with FileLock(f"{path}.lock"):
        done = int(marker.read_text()) if marker.exists() and path.exists() else 0
        if done < count:
            with tqdm(desc=title, total=count, initial=done, unit="image", disable=None, leave=False) as bar:
                for start in range(done, count, chunk):
                    rows = slice(start, min(start + chunk, count))
                    values = compute(rows).float().cpu().numpy()
                    shape = (count, *values.shape[1:])
                    array = np.lib.format.open_memmap(path, "r+" if start else "w+", np.float32, shape)
                    array[rows] = values
                    array.flush()
                    with atomic(marker) as temporary:
                        temporary.write_text(str(rows.stop))
                    bar.update(len(values))
    result: Rows = np.load(path, mmap_mode="r")
    return result
