"""A 1080p BGR frame to a model's input, over reading the frame once: `python -m benchmarks.frames`."""

from collections.abc import Callable
from typing import Any

import cyclopts
import numpy as np
from PIL import Image

from benchmarks.reporting import RESULTS, provenance, table, update_page, write_json
from kcnn.images import load_image
from kcnn.images.geometry import Pixels
from kcnn.recipe import Recipe
from kcnn.timing import interleave

SIZES = ((64, 64), (128, 96), (160, 160), (256, 256))
FRAMES = 36
"""They take turns, so that each comes from memory and not from the processor's cache."""


def measure(frames: list[Pixels], width: int, height: int, rounds: int) -> dict[str, Any]:
    """Median milliseconds of each contender, and the largest difference from Pillow's resize in grey levels."""
    recipe = Recipe(height, width)
    contenders: dict[str, Callable[[Pixels], object]] = {
        "read": lambda frame: frame.max(),
        "bgr": lambda frame: load_image(frame, recipe, bgr=True),
        "reversed": lambda frame: load_image(frame[..., ::-1], recipe),
    }
    inputs = [frames[number % len(frames)] for number in range(rounds)]
    timings = interleave({name: {"work": work} for name, work in contenders.items()}, inputs)
    plain = Image.fromarray(frames[0][..., ::-1]).resize((width, height), Image.Resampling.BILINEAR)
    difference = np.abs(np.asarray(plain, np.int16) - load_image(frames[0], recipe, bgr=True)).max()
    medians = {name: timing["total"]["median_ms"] for name, timing in timings.items()}
    return {"input": f"{width} × {height}", "ms": medians, "difference": int(difference)}


def _row(row: dict[str, Any]) -> list[str]:
    ms = row["ms"]
    ratios = (ms["bgr"] / ms["read"], ms["reversed"] / ms["read"])
    return [row["input"], f"{ms['bgr']:.2f}", *(f"{ratio:.1f}" for ratio in ratios), str(row["difference"])]


def main(*, rounds: int = 360, record: bool = False) -> None:
    """Print the ratios, from one run in which the contenders take turns.

    Args:
        rounds: How often each is timed.
        record: Write benchmarks/results/frames.json, and the table in docs/results.md.
    """
    frames = list(np.random.default_rng(0).integers(0, 256, (FRAMES, 1080, 1920, 3), np.uint8))
    rows, machine = [measure(frames, *size, rounds) for size in SIZES], provenance()
    header = ["Input", "ms", "Over one read", "Reversed view, over one read", "Difference"]
    markdown = table(header, map(_row, rows))
    print(markdown)
    if record:
        write_json(RESULTS / "frames.json", {**machine, "rows": rows})
        origin = f"Measured on: {machine['cpu']}. Commit: {machine['commit']}."
        update_page("docs/results.md", "frames", f"{markdown}\n\n{origin}")


if __name__ == "__main__":
    cyclopts.run(main)
