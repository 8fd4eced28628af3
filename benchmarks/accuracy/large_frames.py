"""A 10-pixel flaw in 2 megapixels of drawn fabric: python -m benchmarks.accuracy.large_frames."""

import resource
from pathlib import Path

import cyclopts
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from benchmarks.accuracy.cells import Cell, Figures, Results, fill
from benchmarks.accuracy.commands import kcnn
from benchmarks.reporting import RESULTS, table, update_page
from kcnn import Classifier
from kcnn.timing import clock_for, interleave, stages

HEIGHT, WIDTH, FLAW, PITCH = 1080, 1920, 10, 7
TRAINED_ON, TESTED = 24, 30
SMALLER = 2, 4
"""The network is also timed at sizes whose sides are smaller by these factors."""


def fabric(random: np.random.Generator, flaw: tuple[int, int] | None = None) -> Image.Image:
    """A weave of wavering, uneven threads under uneven light. A flaw at (x, y) is a hole, a knot or a stain."""
    y, x = np.ogrid[:HEIGHT, :WIDTH]

    def smooth(knots: int) -> np.ndarray:
        coarse = Image.fromarray(random.normal(size=(knots, 2 * knots)).astype(np.float32))
        return np.asarray(coarse.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))

    warp, weft = (np.sin(2 * np.pi * (axis + 1.5 * smooth(14)) / PITCH + random.uniform(0, 7)) for axis in (x, y))
    threads = sum(gaussian_filter1d(random.normal(size=each.size), 2).reshape(each.shape) for each in (x, y))
    pixels = 135 + 22 * warp * weft + 8 * (warp + weft) + 12 * threads
    pixels += 14 * gaussian_filter(random.normal(size=pixels.shape), 0.8)
    if flaw:
        cover = np.clip(FLAW / 2 + 0.5 - np.hypot(x - flaw[0], y - flaw[1]), 0, 1)
        pixels += cover * ((60.0, 185.0, 0.7 * pixels)[random.integers(3)] - pixels)
    return Image.fromarray((pixels * (1 + 0.04 * smooth(3))).clip(0, 255).astype(np.uint8))


def _train(folder: Path, factor: int, *flags: object) -> None:
    size, run = f"{WIDTH // factor}x{HEIGHT // factor}", folder / f"run-{factor}"
    kcnn("train", folder / "frames", "--good", "ok", "--size", size, "--out", run, "--overwrite", *flags)


def _exported(folder: Path, factor: int) -> Classifier:
    model = folder / f"{factor}.onnx"
    kcnn("export", folder / f"run-{factor}", "--out", model, "--precision", "int8", "--overwrite")
    return Classifier(model, "cpu", 1)


def _measure(seed: int, folder: Path) -> Figures:
    random = np.random.default_rng(seed)
    (folder / "frames" / "ok").mkdir(parents=True, exist_ok=True)
    for number in range(TRAINED_ON):
        fabric(random).save(folder / "frames" / "ok" / f"{number}.jpg", quality=90)
    _train(folder, 1)
    training = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    classifier = _exported(folder, 1)
    timed = {"1": stages(classifier.session)}
    for factor in SMALLER:  # These models are only timed, so they need little training.
        _train(folder, factor, "--steps", 20, "--folds", 2)
        timed[str(factor)] = stages(_exported(folder, factor).session)

    flaws = [
        (int(random.integers(FLAW, WIDTH - FLAW)), int(random.integers(FLAW, HEIGHT - FLAW))) for _ in range(TESTED)
    ]
    paths = [folder / f"new-{number}.jpg" for number in range(2 * TESTED)]
    for path, flaw in zip(paths, [*flaws, *[None] * TESTED], strict=True):
        fabric(random, flaw).save(path, quality=90)
    answers = classifier.predict(paths)
    boxes = [answer.get("where", [0] * 4) for answer in answers]
    times = interleave(timed, [path.read_bytes() for path in paths[:20]], clock_for("cpu"))
    return {
        "found": sum(
            left - FLAW / 2 < x < right + FLAW / 2 and top - FLAW / 2 < y < bottom + FLAW / 2 and right > 0
            for (x, y), (left, top, right, bottom) in zip(flaws, boxes, strict=False)
        ),
        "false_rejects": sum(answer["reject"] for answer in answers[TESTED:]),
        "ms": times["1"]["total"]["median_ms"],
        "network_ms": {factor: each["model"]["median_ms"] for factor, each in times.items()},
        "training_gb": training,
        "most_gb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6,
    }


def report(results: Results) -> str:
    keys = ("found", "false_rejects", "ms", "training_gb", "most_gb")
    found, false, ms, training, most = (results.values("fabric", key) for key in keys)
    count = TESTED * len(found)
    header = ["Flaws found and placed", "Good frames rejected", "int8, ms a frame", "Training, GB", "With export, GB"]
    row = [f"{sum(found)} of {count}", f"{sum(false)} of {count}", f"{max(ms):.0f}"]
    sizes = [
        (WIDTH // int(factor), HEIGHT // int(factor), taken)
        for factor, taken in results.values("fabric", "network_ms")[0].items()
    ]
    times = [[f"{w}x{h}", f"{taken:.1f}", f"{1e6 * taken / (w * h):.0f}"] for w, h, taken in sizes]
    return "\n\n".join([
        table(header, [[*row, f"{max(training):.1f}", f"{max(most):.1f}"]]),
        table(["`--size`", "The network alone, ms", "For each megapixel"], times),
        results.origin(),
    ])  # fmt: skip


def main(*, results: Path | None = None) -> None:
    """Measure one draw if the results file lacks it, and write the table into the docs. The memory is read as on Linux.

    Args:
        results: Another results file, to measure anew. The docs are then left alone.
    """
    store = Results(results or RESULTS / "large_frames.json")
    fill([Cell("fabric", _measure)], store, "", None)
    if results is None:
        update_page("docs/results.md", "large_frames", report(store))


if __name__ == "__main__":
    cyclopts.run(main)
