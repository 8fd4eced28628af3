"""`kcnn bench`: how fast a model is on this machine."""

import io
from collections.abc import Mapping, Sequence
from json import dumps
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kcnn.cli.inputs import image_files
from kcnn.errors import KcnnError
from kcnn.images import load_image
from kcnn.images.formats import format_of
from kcnn.recipe import Recipe
from kcnn.runtime import CPU_PROVIDER, Session
from kcnn.timing import interleave, peak_memory, resizing_share, stages, throughput

BATCHES = (1, 4, 16, 64)
MAX_FILES = 100
"""At most this many files are used. They are held in memory, so that the disk is not timed."""
SAMPLE_JPEG_SIZE = (320, 240)
INT8_MS = 1.0
"""A network that takes fewer milliseconds than this gains little from int8."""
SMALLEST_MS = 0.25
"""`compact` and `mobile-tiny` take fewer milliseconds on one core, and --max-ms finds nothing twice as fast."""


def bench(
    model: Path, /, *images: Path, count: int = 300, device: str = "auto", threads: int = 1, json: bool = False
) -> None:
    """Time a model on this machine: where an image's time goes, what would help most, and the model alone in batches.

    Args:
        model: The ONNX file from `kcnn export`.
        images: Files or folders of typical images, since decoding is much of the time. By default a made-up JPEG.
        count: How many predictions to time.
        device: cpu, cuda, cuda:N, or auto for a GPU where one works.
        threads: CPU threads for the model.
        json: Print one JSON object.
    """
    if count < 1:
        raise KcnnError(f"--count is {count}. Give 1 or more.")
    session = Session(model, device, threads)
    recipe = session.metadata.recipe
    files = _read_files(images, min(count, MAX_FILES), recipe) if images else [_sample_jpeg()]
    timings = interleave({"model": stages(session)}, [files[i % len(files)] for i in range(count)])["model"]
    memory = peak_memory()  # Measure before the large batches raise the peak.
    pixels = np.stack([load_image(data, recipe) for data in files[: max(BATCHES)]])
    medians, share = {name: timing["median_ms"] for name, timing in timings.items()}, resizing_share(files, recipe)
    split = {"decoding": (1 - share) * medians["decode"], "resizing": share * medians["decode"]}
    split |= {"network": medians["model"], "label": medians["label"]}
    result = {
        "provider": session.provider,
        "threads": threads,
        "count": count,
        "files": len(files) if images else 0,
        "stages": timings,
        "split_ms": {name: round(ms, 4) for name, ms in split.items()},
        "advice": advice(split, session, files),
        "images_per_second": {batch: throughput(session.run, pixels, batch, seconds=count / 1000) for batch in BATCHES},
        "file_bytes": model.stat().st_size,
        "peak_memory_bytes": memory,
    }
    print(dumps(result) if json else _as_text(result))


def advice(ms: Mapping[str, float], session: Session, files: Sequence[bytes]) -> str:
    """Return the flag, or else the change to the files, that would most shorten the longest step in `ms`."""
    longest, total = max(("decoding", "resizing", "network"), key=ms.__getitem__), sum(ms.values())
    if longest == "network":
        is_fp32 = session.metadata.export.get("precision", "fp32") == "fp32"
        if is_fp32 and session.provider != CPU_PROVIDER:
            return "The network takes longest. Export it with --precision fp16, and send images in batches."
        if is_fp32 and ms["network"] >= INT8_MS:
            return "The network takes longest. Export it with --precision int8, which needs no new training."
        if ms["network"] < SMALLEST_MS:
            return "The network takes longest, but none is much smaller. Send images in batches."
        return f"The network takes longest. Train with --max-ms {total - ms['network'] / 2:.2g} for a smaller one."
    if longest == "resizing":
        return (
            "Resizing takes longest. If only a part of each image matters, train with --region. Or send smaller ones."
        )
    if 2 * sum(format_of(data) == "JPEG" for data in files) <= len(files):
        return (
            "Decoding takes longest, and no flag changes that. JPEGs are quicker, since they decode at a reduced size."
        )
    return "Decoding takes longest, so a faster network would gain little. Send smaller files, or a camera's arrays."


def _read_files(inputs: Sequence[Path], limit: int, recipe: Recipe) -> list[bytes]:
    """Return the bytes of up to `limit` image files, spread evenly over the files and folders in `inputs`."""
    paths = image_files(inputs)
    paths = paths[:: -(-len(paths) // limit)]
    for path in paths:
        load_image(path, recipe)  # This refuses a bad or huge file by name, before the whole file is read.
    return [path.read_bytes() for path in paths]


def _sample_jpeg() -> bytes:
    """Return a made-up JPEG with about as much detail as a photograph."""
    noise = np.random.default_rng(0).integers(0, 256, (SAMPLE_JPEG_SIZE[1] // 8, SAMPLE_JPEG_SIZE[0] // 8, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(noise).resize(SAMPLE_JPEG_SIZE, Image.Resampling.BICUBIC).save(file, "JPEG", quality=75)
    return file.getvalue()


def _as_text(result: dict[str, Any]) -> str:
    """Format the result that `--json` prints as tables for a person to read."""
    source = (
        f"{result['files']} of your images" if result["files"] else "a made-up {} x {} JPEG".format(*SAMPLE_JPEG_SIZE)
    )
    split, total = result["split_ms"], result["stages"]["total"]
    lines = [
        f"{result['count']} predictions of {source}, on {result['provider']} with --threads {result['threads']}",
        "",
        f"{'Step':<8}{'median ms':>12}{'share':>8}",
        *(f"{name:<8}{ms:>12.3f}{ms / sum(split.values()):>8.0%}" for name, ms in split.items()),
        f"{'total':<8}{total['median_ms']:>12.3f}  (99th percentile: {total['p99_ms']:.3f})",
        "",
        result["advice"],
        "",
        f"{'Batch':<8}{'images/s':>12}  (model alone)",
        *(f"{batch:<8}{rate:>12,.0f}" for batch, rate in result["images_per_second"].items()),
        "",
        f"File: {result['file_bytes'] / 1e6:.2f} MB",
    ]
    if memory := result["peak_memory_bytes"]:
        lines.append(f"Peak memory at batch 1: {memory / 1e6:.0f} MB")
    return "\n".join(lines)
