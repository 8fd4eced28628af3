"""Small files that would exhaust memory or disk, each read in a process with a cap on memory and on time."""

import gzip
import json
import multiprocessing
import os
import resource
import signal
import struct
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kcnn.datasets import Example, read_dataset
from kcnn.errors import KcnnError

MEGABYTES, SECONDS = 512, 20
"""What reading one may add to the process's data, and its processor time. A read that waits gets thrice as long."""
_MIB = 2**20


def _text(path: Path, text: str) -> Path:
    path.write_text(text)
    return path


def _parquet(root: Path, rows: int, names: list[str] | None = None, **cells: Any) -> Path:
    """Every row is the same. A column is given as its cell."""
    zeros = pa.array(np.zeros(min(rows, 10**6), np.int8))
    columns = {
        name: pa.DictionaryArray.from_arrays(zeros, [cell]) if isinstance(cell, str | bytes) else cell
        for name, cell in cells.items()
    }
    table = pa.table(columns)
    with pq.ParquetWriter(root / "x.parquet", table.schema, compression="zstd", store_schema=False) as writer:
        for _ in range(rows // len(table)):
            writer.write_table(table)
        if names:
            features = {"label": {"_type": "ClassLabel", "names": names}}
            writer.add_key_value_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    return root / "x.parquet"


def _long_list(root: Path) -> Path:
    items = pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int8), ["a" * 100_000])
    return _parquet(root, 1, path="a.png", label=pa.ListArray.from_arrays([0, len(items)], items))


def _idx(root: Path, images: tuple[int, int, int], labels: int) -> Path:
    """Whatever its header says, each file goes on for 800 MB."""
    zeros = gzip.compress(bytes(8 * _MIB)) * 100
    content = gzip.compress(struct.pack(">4I", 0x803, *images) + bytes(4))
    (root / "images-idx3-ubyte.gz").write_bytes(content if images == (4, 1, 1) else content + zeros)
    (root / "labels-idx1-ubyte.gz").write_bytes(gzip.compress(struct.pack(">2I", 0x801, labels)) + zeros)
    return root


def _npz(root: Path) -> Path:
    np.savez_compressed(root / "x.npz", a=np.zeros(90 * _MIB, np.uint8))
    return root / "x.npz"


def _device(root: Path, make: Callable[[Path], None]) -> Path:
    (root / "a.png").touch()
    make(root / "metadata.csv")
    return root


def _wide(root: Path, columns: int) -> Path:
    return _text(root / "x.csv", ",".join(["path", "label", *map(str, range(columns))]) + "\na.png,1" * columns)


FILES: dict[str, tuple[Callable[[Path], Path], str]] = {
    "CSV, 25,000 columns": (lambda root: _wide(root, 25_000), "10,000 columns"),
    "CSV, 9,000 columns of short rows": (lambda root: _wide(root, 9000), "20,000,000 cells"),
    "CSV, 3 million rows": (lambda root: _text(root / "x.csv", "path" + "\na" * 3 * 10**6), "2,000,000 rows"),
    "CSV, one long cell": (lambda root: _text(root / "x.csv", "path\n" + "a" * _MIB), "131,072 characters"),
    "JSON Lines, a key for each row": (
        lambda root: _text(root / "x.jsonl", "".join(f'{{"path": "a.png", "{i}": 1}}\n' for i in range(9000))),
        "20,000,000 cells",
    ),
    "Parquet, 50 million rows": (lambda root: _parquet(root, 50 * 10**6, path="a.png"), "2,000,000 rows"),
    "Parquet, a shared cell": (lambda root: _parquet(root, 20_000, path="a.png", label="a" * 20 * _MIB), "unpacks"),
    "Parquet, a shared image": (lambda root: _parquet(root, 20_000, image=bytes(_MIB), label="a"), "unpacks"),
    "Parquet, a long list": (_long_list, "unpacks"),
    "Parquet, a long class name": (
        lambda root: _parquet(root, 20_000, ["a" * _MIB], path="a.png", label=np.zeros(20_000, int)),
        "unpacks",
    ),
    "IDX, 800 million labels": (lambda root: _idx(root, (4, 1, 1), 800 * _MIB), "2,000,000 rows"),
    "IDX, labels past their header": (lambda root: _idx(root, (4, 1, 1), 4), "more than its 4 values"),
    "IDX, large images": (lambda root: _idx(root, (800, 1024, 1024), 800), "unpacks"),
    "Features in a .npz": (_npz, "unpacks"),
    "A table that links to a device": (lambda root: _device(root, lambda path: path.symlink_to("/dev/zero")), "device"),
    "A table that is a pipe": (lambda root: _device(root, os.mkfifo), "pipe"),
}


def attempt(name: str, root: Path) -> dict[str, Any]:
    """Return how reading that file ends. This needs Linux."""
    from kcnn.trainer.priors.kernels.given import read_features

    make, expected = FILES[name]
    path = make(root)

    def work() -> object:
        return read_features(path, [Example("a", Path("a"))], []) if path.suffix == ".npz" else read_dataset(path)

    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=_capped, args=(work, root / ".cache", theirs))
    child.start()
    child.join()
    result = ours.recv() if ours.poll() else {"message": f"It ended with {child.exitcode}."}
    left = sum(file.stat().st_size for file in (root / ".cache").rglob("*") if file.is_file())
    return {"file": name, "refused": expected in result["message"], "bytes_left": left, **result}


def _capped(work: Callable[[], object], cache: Path, pipe: Connection) -> None:
    os.environ["KCNN_CACHE"] = str(cache)
    resource.setrlimit(resource.RLIMIT_DATA, (_status("VmData") + MEGABYTES * _MIB,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(3 * SECONDS)
    message = "It was read."
    try:
        work()
    except (KcnnError, OSError) as error:
        message = str(error).replace(str(cache.parent), "")
    pipe.send({"message": message})


def _status(field: str) -> int:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024
