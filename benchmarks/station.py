"""Parts on a belt at 1080p, against the same parts as stills: python -m benchmarks.station DATA."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice, product, starmap
from pathlib import Path
from statistics import fmean, median
from unittest.mock import patch

import cyclopts
import numpy as np

from benchmarks.accuracy.cells import Cell, Figures, Results, fill
from benchmarks.accuracy.commands import kcnn, listed
from benchmarks.accuracy.inspection import GOOD, draw
from benchmarks.belt import RATE, Belt, shots, write_clip
from benchmarks.reporting import RESULTS, table, update_page
from benchmarks.splits import files
from kcnn import Classifier
from kcnn.datasets import Example, read_dataset
from kcnn.files import atomic
from kcnn.video.clips import Clip, DecodedFrame

SETS = "sets/ballscrew", "objects/bottle"
PARTS, DRAWS = 200, 2
FIRST_SEED = 10
"""The belts and the draws of lower seeds were used in developing `--parts`, so they are not measured."""
ERRORS, WAYS, SPEEDS = ("escapes", "false_rejects"), ("stills", "belt"), ("frames_a_second", "empty_ms", "judged_ms")
TRAINED_ON = {"clip": "A clip, with `--parts`", "stills": "The image files"}


def unseen_parts(data: Path, name: str, seed: int) -> list[Example]:
    """Return `PARTS` parts in random order, from all images that the draw does not train on. Some pass twice."""
    trained = {each.name for each in draw(data, name, seed).labelled}
    unseen = [
        each for part in ("train", "test") for each in read_dataset(data / name / part) if each.name not in trained
    ]
    order = np.random.default_rng(seed).permutation(len(unseen))
    return [unseen[row] for row in islice(cycle(order), PARTS)]


def _clip(store: Results, name: str, role: str, seed: int, parts: Sequence[Example]) -> Path:
    """Return a clip of these parts, and draw it unless an earlier cell has. Each clip has a belt of its own."""
    path = store.folder(f"{role} {Path(name).name}", seed) / GOOD[name] / "line.mp4"
    if not path.exists():
        belt = Belt(seed=2 * seed + (role == "test"))
        with atomic(path) as temporary:
            write_clip(temporary, (shot.pixels for shot in shots(files(parts), belt)))
    return path


def _errors(parts: Sequence[Example], good: str, rejected: Sequence[bool]) -> Figures:
    counts = Counter((each.label == good, verdict) for each, verdict in zip(parts, rejected, strict=True))
    return {
        "escapes": [counts[False, False], counts[False, False] + counts[False, True]],
        "false_rejects": [counts[True, True], counts[True, True] + counts[True, False]],
    }


def _accuracy(store: Results, trained_on: str, data: Path, name: str, seed: int, folder: Path) -> Figures:
    """Train on 60 good parts, and judge other parts both on the belt and from their files, with the same model."""
    seed += FIRST_SEED
    good, parts, run = draw(data, name, seed).labelled, unseen_parts(data, name, seed), folder / "run"
    if trained_on == "clip":
        given: list[object] = [_clip(store, name, "training", seed, good).parents[1], "--parts"]
    else:
        given = [listed(folder / "train.csv", good)]
    kcnn("train", *given, "--good", GOOD[name], "--out", run, *["--resume"] * (run / "run.json").exists())
    kcnn("export", run, "--out", model := folder / "model.onnx", "--precision", "int8", "--overwrite")
    printed = kcnn("predict", model, _clip(store, name, "test", seed, parts), "--parts", "--json")
    rows, stills = [*map(json.loads, printed.splitlines())], Classifier(model, "cpu", 1).predict(files(parts))
    figures: Figures = {"rows": len(rows), "stills": _errors(parts, GOOD[name], [each["reject"] for each in stills])}
    if len(rows) == PARTS:
        figures["belt"] = _errors(parts, GOOD[name], [each["reject"] for each in rows])
    return figures | {"reasons": Counter(row["reason"] for row in rows if row["reject"])}


def _speed(store: Results, data: Path, name: str, seed: int, _: Path) -> Figures:
    """Time the whole command on the `clip` cell's model, and then single frames that are already decoded."""
    model = store.folder(f"clip/{Path(name).name}", seed) / "model.onnx"
    seed += FIRST_SEED
    parts = unseen_parts(data, name, seed)
    clip, started = _clip(store, name, "test", seed, parts), time.perf_counter()
    kcnn("predict", model, clip, "--parts")
    seconds, frames = time.perf_counter() - started, Clip(clip).stated_frames
    return {"frames": frames, "frames_a_second": frames / seconds, **_frame_costs(model, parts[0])}


def _frame_costs(model: Path, part: Example) -> Figures:
    """Return the median milliseconds, beyond decoding, of an empty frame and of one with a single part to judge.

    The two kinds take turns on one belt. A frame's time runs from its delivery to the request for the next.
    """
    classifier, belt = Classifier(model, "cpu", 1), Belt(speeds=(0.02,), stops=0, gaps=(8,), empty_frames=40)
    times: dict[str, list[float]] = {"empty_ms": [], "judged_ms": []}

    def frames(_: object) -> Iterator[DecodedFrame]:
        for number, shot in enumerate(shots(files([part]) * 4, belt)):
            frame, started = DecodedFrame(number, number / RATE, shot.pixels[..., ::-1].copy()), time.perf_counter()
            yield frame
            if all(50 < left < right < belt.width - 50 for left, _, right, _ in shot.boxes.values()):
                times["judged_ms" if shot.boxes else "empty_ms"].append(1000 * (time.perf_counter() - started))

    with patch("kcnn.parts.judging.frames_of", frames):
        list(classifier.stream("belt.mp4", parts=True))
    return {key: median(values) for key, values in times.items()}


def report(results: Results) -> str:
    names = [Path(name).name for name in SETS]

    def share(cell: str, key: str, way: str) -> str:
        """Return one error's share over the draws. A belt with too many or too few rows is left out."""
        if not (counts := [each[way][key] for each in results.draws(cell) if way in each]):
            return "Miscounted"
        part, whole = np.sum(counts, 0)
        return f"{part / whole:.1%} of {whole}"

    def accuracy_row(trained_on: str, name: str) -> list[str]:
        cell = f"{trained_on}/{name}"
        rows = ", ".join(map(str, results.values(cell, "rows")))
        return [TRAINED_ON[trained_on], f"`{name}`", rows, *(share(cell, *each) for each in product(ERRORS, WAYS))]

    def speed_row(name: str) -> list[str]:
        rate, empty, judged = (fmean(results.values(f"speed/{name}", key)) for key in SPEEDS)
        return [f"`{name}`", f"{rate:.0f}", f"{empty:.2f}", f"{judged:.2f}", f"{empty / judged:.2f}"]

    errors = ["Escapes, stills", "On the belt", "False rejects, stills", "On the belt"]
    rows = starmap(accuracy_row, product(TRAINED_ON, names))
    return "\n\n".join([
        table(["Trained on", "Set", f"Rows for {PARTS} parts", *errors], rows),
        table(["Set", "Frames a second", "An empty frame, ms", "A judged frame, ms", "Ratio"], map(speed_row, names)),
        results.origin(timed="^speed/"),
    ])  # fmt: skip


def main(data: Path, /, *, only: str = "", results: Path | None = None) -> None:
    """Measure the cells that the results file lacks, and write the tables into the docs.

    Args:
        data: The folder that holds sets/ and objects/.
        only: A regular expression for the cells to measure, whose names are like clip/bottle. The speed/ cells come
            last, and need a quiet machine and the clip/ cells' models. The docs are written only without this flag.
        results: Another results file, to measure everything anew. The docs are then left alone.
    """
    store = Results(results or RESULTS / "station.json")
    cells = [
        Cell(f"{trained_on}/{Path(name).name}", partial(_accuracy, store, trained_on, data, name), draws)
        for trained_on, draws in (("clip", DRAWS), ("stills", 1))
        for name in SETS
    ]
    fill(cells, store, only, None)
    fill([Cell(f"speed/{Path(name).name}", partial(_speed, store, data, name)) for name in SETS], store, only, None)
    if results is None and not only:
        update_page("docs/results.md", "station", report(store))


if __name__ == "__main__":
    cyclopts.run(main)
