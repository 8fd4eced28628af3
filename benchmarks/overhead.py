"""What kcnn adds to the bare libraries, for a file and a clip: `python -m benchmarks.overhead JPEGS MODEL...`."""

import io
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import cyclopts
import numpy as np
import onnxruntime as ort
import simplejpeg  # type: ignore[import-untyped]
from PIL import Image

from benchmarks.reporting import RESULTS, network_of, origin, provenance, table, update_page, write_json
from kcnn import Classifier
from kcnn.images import load_image
from kcnn.images.geometry import plan
from kcnn.images.jpeg import reduction
from kcnn.metadata import INPUT_NAME
from kcnn.timing import interleave

WIDTH, HEIGHT, TILE = 1920, 1080, 270
PAN = 4
"""Pixels a frame."""


def main(data: Path, *models: Path, frames: int = 240, rounds: int = 5, record: bool = False) -> None:
    """Print the ratios. It needs two idle cores, the `[video]` extra and the ffmpeg program.

    Args:
        data: A folder of small JPEGs, such as Caltech101. The full-size inputs are mosaics of them.
        models: Files from `kcnn export`.
        frames: Of the clip, and the number of thumbnails.
        rounds: How often each is timed.
        record: Write benchmarks/results/overhead.json, and the table in docs/results.md.
    """
    paths = sorted(data.rglob("*.jpg"))
    thumbnails = [path.read_bytes() for path in random.Random(0).choices(paths, k=frames)]
    scene = _mosaic(thumbnails, WIDTH + PAN * frames)
    views = [scene[:, left : left + WIDTH] for left in range(0, PAN * frames, PAN)]
    photos = [simplejpeg.encode_jpeg(np.ascontiguousarray(view), 90, colorsubsampling="420") for view in views[::8]]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        clip = _encode(views, Path(folder) / "clip.mp4")
        for model in models:
            cases = {"thumbnail": thumbnails, "photo": photos}
            row = {name: _file(model, files * rounds) for name, files in cases.items()}
            rows.append({"model": network_of(model), **row, "clip": _clip(model, clip, rounds)})
    result = {**provenance(), "rows": rows}
    print(markdown := _table(result))
    if record:
        write_json(RESULTS / "overhead.json", result)
        update_page("docs/results.md", "overhead", markdown)


def _mosaic(files: Sequence[bytes], width: int) -> Any:
    mosaic = Image.new("RGB", (width, HEIGHT))
    places = [(left, top) for left in range(0, width, TILE) for top in range(0, HEIGHT, TILE)]
    for number, place in enumerate(places):
        mosaic.paste(Image.open(io.BytesIO(files[number % len(files)])).resize((TILE, TILE)), place)
    return np.asarray(mosaic)


def _encode(views: Iterable[Any], path: Path) -> Path:
    """With a sensor's noise, at a network camera's 8 Mbit/s."""
    source = f"-v error -f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -r 30 -i -"
    options = "-vf format=yuv420p,noise=alls=4:allf=t -c:v libx264 -preset veryfast -b:v 8M"
    with subprocess.Popen(["ffmpeg", *source.split(), *options.split(), path], stdin=subprocess.PIPE) as encoder:
        assert encoder.stdin
        encoder.stdin.writelines(view.tobytes() for view in views)
    return path


def _file(model: Path, files: Sequence[bytes]) -> dict[str, float]:
    """On one thread. The bare loop decodes at the same reduced size, and neither resizes nor names a class."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    classifier, session = Classifier(model, "cpu", 1), ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    recipe, sizes = classifier.recipe, {}
    feed, space = {INPUT_NAME: load_image(files[0], recipe)[None]}, "RGB" if recipe.channels == 3 else "GRAY"
    for file in files:
        height, width, *_ = simplejpeg.decode_jpeg_header(file)
        factor = reduction(plan(width, height, 1, recipe), recipe)
        sizes[file] = -(-height // factor), -(-width // factor)

    def bare(file: bytes) -> None:
        rows, columns = sizes[file]
        simplejpeg.decode_jpeg(file, space, min_height=rows, min_width=columns)
        session.run(None, feed)

    timings = interleave({"kcnn": {"all": classifier.predict}, "bare": {"all": bare}}, files)
    return {f"{name}_ms": timing["total"]["median_ms"] for name, timing in timings.items()}


def _clip(model: Path, clip: Path, rounds: int) -> dict[str, float]:
    """A frame, on every core. The bare loop is OpenCV's `read`."""
    classifier = Classifier(model, "cpu")

    def bare() -> int:
        capture, count = cv2.VideoCapture(str(clip)), 0
        while capture.read()[0]:
            count += 1
        return count

    contenders: dict[str, Callable[[], int]] = {"kcnn": lambda: sum(1 for _ in classifier.stream(clip)), "bare": bare}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            start, count = time.perf_counter(), run()
            times[name].append(1000 * (time.perf_counter() - start) / count)
    return {f"{name}_ms": round(statistics.median(each), 3) for name, each in times.items()}


def _table(result: dict[str, Any]) -> str:
    def cell(times: dict[str, float]) -> str:
        return f"**{times['kcnn_ms'] / times['bare_ms']:.2f}** ({times['kcnn_ms']:.2f} ms)"

    rows = [[row["model"], *(cell(row[case]) for case in ("thumbnail", "photo", "clip"))] for row in result["rows"]]
    header = "Network", "Small JPEG", "1080p JPEG", "Frame of a 1080p H.264 clip"
    return f"{table(header, rows)}\n\n{origin([result])}"


if __name__ == "__main__":
    cyclopts.run(main)
