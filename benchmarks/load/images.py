"""The JPEG files that the load benchmarks upload."""

import io
import itertools
import random
import sys
from pathlib import Path

from PIL import Image

SMALL_FILES = 96
TILE_SIZE, COLUMNS, ROWS = (480, 360), 4, 3


def sample_jpegs(folder: Path) -> dict[str, list[bytes]]:
    """Return a fixed sample of the JPEGs under `folder` as "Small", and mosaics of the sample as "1080p"."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        sys.exit(f"There are no JPEGs in {folder}.")
    paths = random.Random(0).choices(paths, k=SMALL_FILES)
    frames = [_mosaic(paths[start:]) for start in range(0, SMALL_FILES, COLUMNS * ROWS)]
    return {"1080p": frames, "Small": [path.read_bytes() for path in paths]}


def _mosaic(paths: list[Path]) -> bytes:
    """Return a 1080p JPEG that is tiled with the first images of `paths`."""
    width, height = TILE_SIZE
    frame = Image.new("RGB", (COLUMNS * width, ROWS * height))
    for (column, row), path in zip(itertools.product(range(COLUMNS), range(ROWS)), paths, strict=False):
        with Image.open(path) as tile:
            frame.paste(tile.resize(TILE_SIZE), (column * width, row * height))
    frame.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
