"""The server under load, on loopback: `python -m benchmarks.load MODEL.onnx JPEG_FOLDER`. Needs Linux and wrk."""

import importlib.metadata
import importlib.util
import io
import itertools
import random
import shutil
import sys
from pathlib import Path
from typing import Any

import cyclopts
from PIL import Image

from benchmarks.load import compare, stress
from benchmarks.reporting import RESULTS, provenance, update_page, write_json
from kcnn.runtime import Session

IMAGES = 96
TILE, COLUMNS, ROWS = (480, 360), 4, 3


def main(model: Path, data: Path, *, rounds: int = 3, seconds: int = 2, record: bool = False) -> None:
    """Load the server, plain FastAPI and LitServe with wrk, then overload the server. It takes about four minutes.

    Args:
        model: A file from `kcnn export`.
        data: A folder of small JPEGs at any depth, such as Caltech101. The 1080p files are mosaics of them.
        rounds: How often it goes through the servers. It reports medians.
        seconds: The length of each run.
        record: Write benchmarks/results/load.json, and the table in docs/results.md.
    """
    paths = sorted(path for path in data.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        sys.exit(f"There are no JPEGs in {data}.")
    if not shutil.which("wrk"):
        sys.exit("This needs wrk on PATH. On Debian: apt-get install wrk.")
    if not importlib.util.find_spec("litserve"):
        sys.exit("This needs LitServe: pip install litserve.")
    model, paths = model.resolve(), random.Random(0).choices(paths, k=IMAGES)
    small = [path.read_bytes() for path in paths]
    frames = [_mosaic(paths[start:]) for start in range(0, IMAGES, COLUMNS * ROWS)]
    result: dict[str, Any] = provenance() | {
        "model": {"name": model.stem, "sha256": Session(model, "cpu", threads=1).sha256},
        "versions": {name: importlib.metadata.version(name) for name in ("fastapi", "litserve", "uvicorn")},
        "compare": compare.compare(model, {"1080p": frames, "Small": small}, rounds, seconds),
        "retries": stress.retries(model, small, rounds, seconds),
        "memory": stress.memory(model, frames[0]),
    }
    markdown = f"{compare.report(result['compare'])}\n\n{stress.report(result['retries'], result['memory'])}"
    print(markdown := f"{markdown} {result['cpu']}, {result['cores']} cores, commit {result['commit']}.")
    if record:
        write_json(RESULTS / "load.json", result)
        update_page("docs/results.md", "load", markdown)


def _mosaic(paths: list[Path]) -> bytes:
    (width, height), frame = TILE, Image.new("RGB", (COLUMNS * TILE[0], ROWS * TILE[1]))
    for (column, row), path in zip(itertools.product(range(COLUMNS), range(ROWS)), paths, strict=False):
        with Image.open(path) as tile:
            frame.paste(tile.resize(TILE), (column * width, row * height))
    frame.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


if __name__ == "__main__":
    cyclopts.run(main)
