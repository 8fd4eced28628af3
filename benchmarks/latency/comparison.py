"""Measure kcnn's networks beside SVMs on the spatial pyramid kernel: their accuracy, and their time for one image."""

import json
import logging
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
from sklearn.metrics import balanced_accuracy_score
from threadpoolctl import threadpool_limits

from benchmarks.latency import networks, report, svm_training
from benchmarks.latency.svm import Svm
from benchmarks.reporting import RESULTS, provenance, write_json
from benchmarks.splits import Split, caltech101, digest, keep_labels, labelled_bytes
from kcnn import Classifier, KcnnError, __version__
from kcnn.datasets import read_dataset
from kcnn.files import cache_folder
from kcnn.timing import Stages, interleave
from kcnn.trainer import Run

GROWTH = (1 / 6, 1 / 2, 1, 2, 4, 8)
"""Sizes of the SVM's training set to time, as multiples of the real one."""
DECODERS = {"whole": cv2.IMREAD_COLOR, "at an eighth of the size": cv2.IMREAD_REDUCED_COLOR_8}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Contender:
    classify: Callable[[Any], str]
    """From a file's bytes, or from its decoded pixels, to a label."""
    pixels: int
    """OpenCV's flag for the decoded pixels that it takes. An SVM is spared the conversion to grey."""
    version: str
    """It changes with the weights, so that a stored accuracy is never another model's."""
    facts: dict[str, str]


def main(
    *,
    data: Path | None = None,
    run: Sequence[str] = (),
    only: str = "",
    per_class: int = 30,
    seed: int = 0,
    images: int = 500,
    prepare: bool = False,
    record: bool = False,
) -> None:
    """Train what is missing, time every classifier on the same test images in turns, and print the table.

    It can be stopped at any time, and the same command goes on. Without --data, it prints the recorded table.

    Args:
        data: Caltech101's folder of class folders, a folder that holds it as caltech101/, or one with train/ and test/.
        run: NAME=RUN_FOLDER, a further run to show. It must have been trained without this split's test images.
        only: A regular expression for the networks to measure: paper-140, no-pretrained, mobile-tiny, mobile, default.
        per_class: The labelled images of each class.
        seed: Another seed draws other labelled and test images.
        images: How many test images to time. Accuracy always uses them all.
        prepare: Train, export and score, but time nothing. Timing needs a quiet machine, and these steps do not.
        record: Write the results file, and the table and plot in the docs.
    """
    logging.basicConfig(format="%(message)s")
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    if data is None:
        print(report.text(json.loads((RESULTS / "latency.json").read_bytes())), report.REMAKE, sep="\n\n")
        return
    try:
        given, split = _given_runs(run), _split(data, per_class, seed)
        result = compare(split, [name for name in networks.NETWORKS if re.search(only, name)], given, images, prepare)
    except KcnnError as error:
        sys.exit(str(error))
    except re.error as error:
        sys.exit(f"--only must be a regular expression: {error}.")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from here.")
    if prepare:
        print(*(f"{row['accuracy']:.1%}  {name}" for name, row in result["rows"].items()), *result["refused"], sep="\n")
        return
    print(report.text(result))
    if record:
        write_json(RESULTS / "latency.json", result)
        report.publish(result)


def _given_runs(pairs: Sequence[str]) -> dict[str, Run]:
    paths = {name: Path(path) for name, _, path in (pair.partition("=") for pair in pairs) if path}
    if len(paths) != len(pairs):
        raise KcnnError("Give each --run as NAME=RUN_FOLDER, with a name of its own.")
    return {name: Run.open(path) for name, path in paths.items()}


def _split(data: Path, per_class: int, seed: int) -> Split:
    if (data / "test").is_dir():
        return replace(keep_labels(read_dataset(data / "train"), per_class, seed), test=read_dataset(data / "test"))
    split = caltech101(data / "caltech101" if (data / "caltech101").is_dir() else data, per_class, seed)
    if len({example.label for example in split.labelled}) < 2:
        raise KcnnError(f"{data} needs two or more class folders of .jpg files.")
    if not split.test:
        raise KcnnError(f"No class in {data} has over {per_class} .jpg files, so none is left to test.")
    return split


def compare(split: Split, names: Sequence[str], given: Mapping[str, Run], images: int, prepare: bool) -> report.Result:
    """Train the networks `names` and both SVMs, score them beside the `given` runs, and time them unless `prepare`."""
    training, test = labelled_bytes(split.labelled), labelled_bytes(split.test)
    seen = digest(data + label.encode() for data, label in (*training, *labelled_bytes(split.unlabelled)))
    (folder := cache_folder() / "latency" / f"{__version__}-{seen}").mkdir(parents=True, exist_ok=True)
    log.info("Runs, models and scores are kept in %s", folder)

    svms = {report.TUNED: svm_training.cached("tuned", training), report.STOCK: svm_training.cached("stock", training)}
    contenders = {
        name: Contender(svm.predict, cv2.IMREAD_GRAYSCALE, digest([svm.dual.tobytes()]), {"c": f"{svm.c:g}"})
        for name, svm in svms.items()
    }
    refused = []
    for name, run in ({n: networks.trained(n, split, folder) for n in names if n not in given} | dict(given)).items():
        for export in networks.exports(run, folder):
            if export.refusal:
                refused.append(f"{name}, {export.variant}: {export.refusal}")
            else:
                contenders[f"{name}, {export.variant}"] = _network(run, export)

    cv2.setNumThreads(1)
    with threadpool_limits(1):
        rows: dict[str, Any] = {n: c.facts | {"accuracy": _accuracy(c, test, folder)} for n, c in contenders.items()}
        counts = {"labels": len(training), "unlabelled": len(split.unlabelled), "test_images": len(test)}
        result = {**counts, "rows": rows, "refused": refused}
        if prepare:
            return result
        files = [test[i][0] for i in np.resize(np.random.default_rng(0).permutation(len(test)), images)]
        return provenance() | result | _timed(contenders, svms, files, rows)


def _network(run: Run, export: networks.Exported) -> Contender:
    """It is timed through `Classifier.predict`, with the check for unfamiliar images, as a user would run it."""
    model = Classifier(export.file, export.device, threads=1)
    facts = {"network": str(run.architecture), "device": export.device, "form": model.session.metadata.export["form"]}
    version = digest([export.file.read_bytes(), export.device.encode()])
    facts |= {"outside_data": networks.outside_data(run)}
    return Contender(lambda image: model.predict(image, 1)["label"], cv2.IMREAD_COLOR_RGB, version, facts)


def _accuracy(contender: Contender, test: Sequence[tuple[bytes, str]], folder: Path) -> float:
    """Mean class accuracy from the files' bytes, through the very call that is timed."""
    path = folder / f"{contender.version}-{digest(data + label.encode() for data, label in test)}.json"
    if not path.exists():
        answers = [contender.classify(data) for data, _ in test]
        write_json(path, {"accuracy": float(balanced_accuracy_score([label for _, label in test], answers))})
    return round(float(json.loads(path.read_bytes())["accuracy"]), 4)


def _decoded(flag: int, data: bytes) -> Any:
    return cv2.imdecode(np.frombuffer(data, np.uint8), flag)


def _timed(
    contenders: Mapping[str, Contender], svms: Mapping[str, Svm], files: Sequence[bytes], rows: Mapping[str, Any]
) -> dict[str, Any]:
    """Median milliseconds, all from one interleaved run. An SVM of another size repeats or drops training images."""

    def on(inputs: Sequence[Any], classify: Callable[[Any], Any]) -> Stages:
        return {"call": lambda number: classify(inputs[number])}

    pixels = {flag: [_decoded(flag, data) for data in files] for flag in {c.pixels for c in contenders.values()}}
    jobs = {("decoding", name): on(files, partial(_decoded, flag)) for name, flag in DECODERS.items()}
    for name, contender in contenders.items():
        jobs["bytes_ms", name] = on(files, contender.classify)
        jobs["pixels_ms", name] = on(pixels[contender.pixels], contender.classify)
    tuned = svms[report.TUNED]
    for labels in (round(share * len(tuned.dual)) for share in GROWTH):
        jobs["growth", str(labels)] = on(files, tuned.resized(labels).predict)

    timings = interleave({repr(key): job for key, job in jobs.items()}, range(len(files)))
    ms: dict[str, dict[str, float]] = {kind: {} for kind, _ in jobs}
    for kind, name in jobs:
        ms[kind][name] = timings[repr((kind, name))]["total"]["median_ms"]
    height, width = np.median([image.shape for image in pixels[cv2.IMREAD_GRAYSCALE]], axis=0)
    return {
        "rows": {
            name: row | {kind: ms[kind][name] for kind in ("bytes_ms", "pixels_ms")} for name, row in rows.items()
        },
        "decoding_ms": ms["decoding"],
        "tuned_svm_ms_by_labels": ms["growth"],
        "timed_images": len(files),
        "median_size": f"{width:.0f} × {height:.0f}",
        "onnxruntime": onnxruntime.__version__,
    }
