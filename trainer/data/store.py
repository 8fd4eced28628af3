"""Images decoded once, into memory-mapped files that are named after their sources and their recipe."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from kcnn import __version__
from kcnn.datasets import Example
from kcnn.errors import ImageError
from kcnn.files import atomic, cache_folder
from kcnn.images import load_image
from kcnn.recipe import Recipe

T = TypeVar("T")
_THREADS = min(os.cpu_count() or 1, 8)
_CHUNK = 256


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Decoded:
    pixels: NDArray[np.uint8]
    """[m, H, W, C]. The row of an unreadable image is black."""
    hashes: NDArray[np.uint64]
    """[m], of each row's pixels."""
    failures: dict[int, str]
    """Why each unreadable row is so."""


class Store:
    """The cache of one list of images. Any change to a file, or to the list, leads to another folder."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = examples
        state = hashlib.sha256(__version__.encode())
        for example in examples:
            state.update(_stamp(example.source))
        self.folder = cache_folder() / "images" / state.hexdigest()[:32]

    def remember(self, name: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """The array that `compute` gives, which runs only if the cache lacks it."""
        path = self.folder / f"{name}.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.asarray(np.load(path))
        array = compute()
        with atomic(path) as temporary:
            np.save(temporary, array)
        return array

    def each(self, work: Callable[[Any], T], title: str) -> Iterator[T | ImageError]:
        """`work` of each source in order, or its error. Files go to threads, since decoders release the GIL."""

        def attempt(example: Example) -> T | ImageError:
            try:
                return work(example.source)
            except ImageError as error:
                return type(error)(str(error))  # Without the traceback, which holds the file's bytes.

        progress = tqdm(total=len(self.examples), desc=title, unit=" images", leave=False, delay=1, disable=None)
        with ThreadPoolExecutor(_THREADS) as pool, progress:
            for start in range(0, len(self.examples), _CHUNK):
                chunk = self.examples[start : start + _CHUNK]
                yield from pool.map(attempt, chunk) if isinstance(chunk[0].source, Path) else map(attempt, chunk)
                progress.update(len(chunk))

    def decode(self, recipe: Recipe) -> Decoded:
        name = digest_of(recipe.to_dict())
        pixels, hashes = self.folder / f"pixels-{name}.npy", self.folder / f"hashes-{name}.npy"
        with suppress(OSError, ValueError, EOFError):
            sums = np.load(hashes)
            failures = {row: self._failure(row, recipe) for row in np.flatnonzero(sums == 0).tolist()}
            if all(failures.values()):  # Otherwise the fault has passed, as a network drive's may.
                return Decoded(np.load(pixels, mmap_mode="r"), sums, failures)

        shape = (len(self.examples), recipe.height, recipe.width, recipe.channels)
        sums, failures = np.zeros(len(self.examples), np.uint64), {}
        # Plain writes, not a writable map: on a full disk they raise an error, where a map kills the process.
        with atomic(hashes) as new_hashes, atomic(pixels) as new_pixels, new_pixels.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
            for row, image in enumerate(self.each(lambda source: load_image(source, recipe), "Decoding")):
                if isinstance(image, ImageError):
                    failures[row], data = str(image), np.zeros(shape[1:], np.uint8).tobytes()
                else:
                    data = image.tobytes()
                    sums[row] = int.from_bytes(hashlib.blake2b(data, digest_size=8).digest()) or 1
                file.write(data)
            np.save(new_hashes, sums)
        return Decoded(np.load(pixels, mmap_mode="r"), sums, failures)

    def _failure(self, row: int, recipe: Recipe) -> str:
        try:
            load_image(self.examples[row].source, recipe)
        except ImageError as error:
            return str(error)
        return ""


def _stamp(source: Path | NDArray[np.uint8]) -> bytes:
    if isinstance(source, np.ndarray):
        return repr((source.shape, source.dtype.str)).encode() + source.tobytes()
    try:
        status = source.stat()
    except OSError:
        return b"missing"
    return repr((source.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
