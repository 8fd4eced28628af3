"""A cache with one record for each image. One file holds one kind of array for the images of every data set."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kcnn.files import writing
from kcnn.trainer.cache.space import entry

NAME_BYTES, CHECKSUM_BYTES = 16, 4
Array = NDArray[Any]


class Records:
    """An append-only file of records: an image's name, its array, and a checksum. A name's last record counts."""

    def __init__(self, file: BinaryIO, dtype: DTypeLike, shape: tuple[int, ...]) -> None:
        self.file, self.dtype, self.shape = file, np.dtype(dtype), shape
        self.size = NAME_BYTES + np.dtype((dtype, shape)).itemsize + CHECKSUM_BYTES
        self.end = file.seek(0, 2) // self.size * self.size
        file.truncate(self.end)  # A killed run may have written part of a record.
        self.offsets = {self._read(offset, NAME_BYTES): offset for offset in range(0, self.end, self.size)}

    def _read(self, offset: int, size: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(size)

    def get(self, name: bytes) -> Array | None:
        """Return the array that is stored under `name`, or None if it is missing or damaged."""
        if name not in self.offsets:
            return None
        record = memoryview(self._read(self.offsets[name], self.size))
        if zlib.crc32(record[:-CHECKSUM_BYTES]).to_bytes(CHECKSUM_BYTES) != record[-CHECKSUM_BYTES:]:
            return None
        return np.frombuffer(record[NAME_BYTES:-CHECKSUM_BYTES], self.dtype).reshape(self.shape)

    def put(self, name: bytes, array: Array) -> None:
        content = name + array.astype(self.dtype, copy=False).tobytes()
        # Without this seek, Python's buffer would place the record where the last read ended, over another record.
        self.file.seek(self.end)
        self.file.write(content + zlib.crc32(content).to_bytes(CHECKSUM_BYTES))
        self.offsets[name], self.end = self.end, self.end + self.size

    def get_all(self, names: Sequence[bytes], compute: Callable[[list[int]], Array]) -> Array:
        """Return the arrays [len(names), *shape]. Missing ones are computed from their positions, and stored."""
        result, missing = np.empty((len(names), *self.shape), self.dtype), []
        for position, name in enumerate(names):
            if (array := self.get(name)) is None:
                missing.append(position)
            else:
                result[position] = array
        if missing:
            result[missing] = compute(missing)
            for position in missing:
                self.put(names[position], result[position])
        return result


@contextmanager
def records(section: str, key: object, dtype: DTypeLike, shape: tuple[int, ...]) -> Iterator[Records]:
    """Open and lock the cache's file of records for `key`, creating it if need be."""
    with entry(section, (key, np.dtype(dtype).str, shape), ".records") as path, writing(path), path.open("a+b") as file:
        yield Records(file, dtype, shape)
