"""MNIST's IDX files, gzipped or not."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kcnn.datasets.example import Example, Split
from kcnn.errors import KcnnError

_IMAGES = re.compile(r"(?!\.)(.*)images([-._])idx3-ubyte(\.gz)?")


def find_idx(path: Path) -> list[Path]:
    """The IDX image files that `path` is or holds. Of one that is there both packed and unpacked, the unpacked."""
    candidates = sorted(path.glob("*idx3-ubyte*"), reverse=True) if path.is_dir() else [path]
    files = {match[1]: file for file in candidates if (match := _IMAGES.fullmatch(file.name)) and file.is_file()}
    return list(files.values())


def read_idx(file: Path, labelled: bool) -> list[Example]:
    images = _read_array(file, 3)
    labels: list[str | None] = [None] * len(images)
    if labelled:
        name = _IMAGES.sub(r"\1labels\2idx1-ubyte", file.name)
        found = [path for path in (file.with_name(name), file.with_name(f"{name}.gz")) if path.is_file()]
        if not found:
            raise KcnnError(f"{file} has no labels: {name} is not beside it.")
        labels = [str(label) for label in _read_array(found[0], 1).tolist()]
        if len(labels) != len(images):
            raise KcnnError(f"{file} has {len(images):,} images, but {found[0]} has {len(labels):,} labels.")
    split: Split = "test" if re.search(r"(^|[-._])(t10k|test)[-._]", file.name) else "train"
    prefix, digits = f"{file}#", len(str(len(images)))
    return [
        Example(prefix + str(row).zfill(digits), image, label, None, split)
        for row, (image, label) in enumerate(zip(images, labels, strict=True))
    ]


def _read_array(file: Path, dimensions: int) -> NDArray[np.uint8]:
    data = file.read_bytes()
    try:
        if data.startswith(b"\x1f\x8b"):  # Browsers unpack a download and keep its name.
            data = gzip.decompress(data)
        magic, *shape = struct.unpack_from(f">{1 + dimensions}I", data)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise KcnnError(f"{file} is cut off or damaged. Download or copy it again.") from error
    if magic != 0x800 + dimensions:
        raise KcnnError(f"{file} is not an IDX file of bytes in {dimensions} dimensions.")
    values = np.frombuffer(data, np.uint8, offset=4 + 4 * dimensions)
    if 0 in shape:
        raise KcnnError(f"{file} is empty.")
    if values.size != math.prod(shape):
        raise KcnnError(
            f"{file} is cut off or damaged: it has {values.size:,} of {math.prod(shape):,} values. "
            "Download or copy it again."
        )
    return values.reshape(shape)
