"""Reading MNIST's IDX files, gzipped or not."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kcnn.datasets.example import Example, Split
from kcnn.datasets.limits import Allowance, check_size
from kcnn.errors import KcnnError

_IMAGES = re.compile(r"(?!\.)(.*)images([-._])idx3-ubyte(\.gz)?")


def find_idx(path: Path) -> list[Path]:
    """Return the IDX image files that `path` is or holds. An unpacked file wins over its gzipped copy."""
    candidates = sorted(path.glob("*idx3-ubyte*"), reverse=True) if path.is_dir() else [path]
    files = {match[1]: file for file in candidates if (match := _IMAGES.fullmatch(file.name)) and file.is_file()}
    return list(files.values())


def read_idx(file: Path, labelled: bool) -> list[Example]:
    """Return an example for each image in an IDX file, labelled from the matching file beside it."""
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
    """Read an IDX file of bytes, gzipped or not, and refuse one that is damaged or too large."""
    with file.open("rb") as stored:
        packed = stored.peek(2).startswith(b"\x1f\x8b")  # Browsers may unpack a download and keep its name.
        stream = gzip.GzipFile(fileobj=stored) if packed else stored
        try:
            magic, *shape = struct.unpack(f">{1 + dimensions}I", stream.read(4 + 4 * dimensions))
            if magic != 0x800 + dimensions:
                raise KcnnError(f"{file} is not an IDX file of bytes in {dimensions} dimensions.")
            if 0 in shape:
                raise KcnnError(f"{file} is empty.")
            check_size(file, shape[0])
            if packed:
                Allowance(file).check(math.prod(shape))
            data = stream.read(1 + (math.prod(shape) if packed else file.stat().st_size))
        except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
            raise KcnnError(f"{file} is cut off or damaged. Download or copy it again.") from error
    if len(data) != math.prod(shape):
        amount = "more than its" if len(data) > math.prod(shape) else f"{len(data):,} of"
        raise KcnnError(
            f"{file} is cut off or damaged: it has {amount} {math.prod(shape):,} values. Download or copy it again."
        )
    return np.frombuffer(data, np.uint8).reshape(shape)
