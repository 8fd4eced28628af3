"""The cache of features and factors. Keys come from the data's content, and a damaged entry is computed again."""

import json
import math
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from safetensors.torch import load, save
from torch import Tensor

from kcnn.files import atomic, writing
from kcnn.trainer import progress
from kcnn.trainer.cache.records import NAME_BYTES, records
from kcnn.trainer.cache.space import entry, scratch

VERSION = 3  # Raise this number with any change to what a prior computes.
Rows = NDArray[np.float32]


class OutOfTimeError(Exception):
    """The work would pass its deadline, at its speed so far."""


def cached(key: object, compute: Callable[[], dict[str, Tensor]], device: torch.device) -> dict[str, Tensor]:
    """Return the tensors that `compute` gives, from the cache if it has them. The file starts with their checksum."""
    with entry("priors", (VERSION, key), ".tensors") as path:
        stored = path.read_bytes() if path.exists() else b""
        checksum, content = stored[:4], stored[4:]
        if checksum != zlib.crc32(content).to_bytes(4) or not content:
            content = save({name: value.cpu().contiguous() for name, value in compute().items()})
            with atomic(path) as temporary:
                temporary.write_bytes(zlib.crc32(content).to_bytes(4) + content)
    return {name: value.to(device, copy=True) for name, value in load(content).items()}


def cached_rows(
    key: object, count: int, chunk: int, compute: Callable[[slice], Tensor], title: str, deadline: float = math.inf
) -> Rows:
    """Return a memory map of `count` rows, computed `chunk` at a time. An interrupted call goes on where it stopped.

    Raises OutOfTimeError if the rows would not be done by `deadline`, on the clock of `time.monotonic`.
    """
    with entry("priors", (VERSION, key), ".rows") as path:
        marker = path.with_suffix(".json")
        shape, checksum = _verified(path, marker)
        if shape[0] < count:
            # On a full disk a plain write raises an error, whereas a writable memory map would kill the process.
            with writing(path), path.open("ab") as file:
                file.truncate(4 * math.prod(shape))
                for values in _chunks(shape[0], count, chunk, compute, title, deadline):
                    file.write(values.data)
                    file.flush()
                    shape, checksum = [shape[0] + len(values), *values.shape[1:]], zlib.crc32(values.data, checksum)
                    marker.write_text(json.dumps([shape, zlib.crc32(repr(shape).encode(), checksum)]))
        return np.memmap(path, np.float32, "r", shape=tuple(shape))


def scratch_rows(
    count: int, chunk: int, compute: Callable[[slice], Tensor], title: str, deadline: float = math.inf
) -> Rows:
    """Compute rows as `cached_rows` does, into a file that is not kept after the run."""
    return scratch(_chunks(0, count, chunk, compute, title, deadline))


def _chunks(
    done: int, count: int, chunk: int, compute: Callable[[slice], Tensor], title: str, deadline: float
) -> Iterator[Rows]:
    """Yield the rows from `done` to `count` a chunk at a time, showing progress and watching the deadline."""
    pace = 0.0  # This is in seconds a row. The first chunk may include learning filters, so it does not count.
    with progress.stage(f"Teacher: {title}") as reach:
        for start in range(done, count, chunk):
            if (started := time.monotonic()) + pace * (count - start) > deadline:
                raise OutOfTimeError
            values = compute(slice(start, min(start + chunk, count))).float().cpu().contiguous().numpy()
            pace = (time.monotonic() - started) / len(values) if start > done else 0.0
            yield values
            reach((start + len(values) - done) / (count - done), f"{start + len(values):,} of {count:,} images")


@contextmanager
def by_image(
    key: object, hashes: NDArray[np.uint64], compute: Callable[[np.ndarray], Tensor], dtype: DTypeLike = np.float32
) -> Iterator[Callable[[slice | np.ndarray], Tensor]]:
    """Yield a function that gives the features of some rows, on the CPU, through a cache that is keyed by image.

    `hashes` identifies each image, and `compute` gives the features of the rows that the cache lacks.
    """
    shape = tuple(compute(np.zeros(1, np.int64)).shape[1:])
    with records("priors", (VERSION, key), dtype, shape) as known:

        def features(selection: slice | np.ndarray) -> Tensor:
            rows = np.arange(len(hashes))[selection]
            names = [value.to_bytes(NAME_BYTES) for value in hashes[rows].tolist()]
            return torch.from_numpy(known.get_all(names, lambda new: compute(rows[new]).cpu().numpy())).float()

        yield features


def _verified(path: Path, marker: Path) -> tuple[list[int], int]:
    """Return the shape of the rows that `path` holds intact, and their checksum."""
    with suppress(OSError, ValueError, TypeError):
        shape, expected = json.loads(marker.read_bytes())
        checksum = zlib.crc32(np.memmap(path, np.float32, "r", shape=tuple(shape)).data)
        if zlib.crc32(repr(shape).encode(), checksum) == expected:
            return shape, checksum
    return [0], 0
