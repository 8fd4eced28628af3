"""Measure int8 export with each of its optional parts switched off: `python -m benchmarks.export_parts SETS RUNS`.

The parts are export's `equalising`, `rounding` and `packing`. Accuracy is measured on the images in each set's
`train/` folder that the run was not given.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import onnx
from numpy.typing import NDArray

from benchmarks.reporting import RESULTS, provenance, table, update_page, write_json
from benchmarks.splits import keep_labels
from kcnn.datasets import Example, read_dataset
from kcnn.export import ParityError
from kcnn.export.equalising import equalised
from kcnn.export.graph import Form, build
from kcnn.export.parity import Gate
from kcnn.export.precision import to_int8
from kcnn.export.rounding import rounded
from kcnn.export.timing import time_models
from kcnn.images import load_image
from kcnn.metadata import Metadata
from kcnn.runtime import Session
from kcnn.trainer import Run, train
from kcnn.trainer.networks.network import Network

NETWORKS = {"gtsrb": "compact", "eurosat": "mobile", "flowers": "mobile-whole", "ballscrew": "mobile-detail"}
LABELS_PER_CLASS = 30
TRAINING = {"kernel": "none", "folds": 0, "validation": 0, "steps": 150, "device": "cpu"}
UNPACKED_FORMS: tuple[Form, ...] = ("plain", "folded", "interleaved")
"""These are the forms that compete with `packed`. The others change nothing in networks with such small filters."""
TIMED_RUNS = 300


def int8_models(run: Run) -> dict[str, onnx.ModelProto]:
    """Return the run's int8 model with all parts, and without each. Without packing, the fastest other form is used."""
    network, (samples, _) = run.network(), run.samples()
    calibration = samples[len(samples) // 2 :]

    def quantised(prepared: Network, form: Form) -> onnx.ModelProto:
        model = to_int8(build(prepared, form), calibration).model
        onnx.helper.set_model_props(model, Metadata(run.labels, run.recipe).to_props())
        return model

    even = equalised(network, calibration)
    both = rounded(even, calibration)
    unpacked: dict[str, onnx.ModelProto] = {form: quantised(both, form) for form in UNPACKED_FORMS}
    times = time_models(unpacked, samples, "cpu", TIMED_RUNS)
    return {
        "nothing": quantised(both, "packed"),
        "equalising": quantised(rounded(network, calibration), "packed"),
        "rounding": quantised(even, "packed"),
        "packing": unpacked[min(times, key=times.__getitem__)],
    }


def measure(run: Run, unseen: list[Example]) -> Iterator[dict[str, Any]]:
    """Yield the figures of each of the run's int8 models, compared with the fp32 network on the `unseen` images."""
    network, models = run.network(), int8_models(run)
    images = np.stack([load_image(example.source, run.recipe) for example in unseen])
    truths = np.array([run.labels.index(str(example.label)) for example in unseen])
    expected = (network.margins_of(images) / network.temperature).log_softmax(1).numpy()
    gate, times = Gate(network, *run.samples()), time_models(models, images, "cpu", TIMED_RUNS)
    for part, model in models.items():
        found = _log_probabilities(model, images)
        yield {
            "switched_off": part,
            "error": round(float(np.sqrt(np.mean((found - expected) ** 2) / expected.var(0).mean())), 4),
            "agreement": round(float(np.mean(found.argmax(1) == expected.argmax(1))), 4),
            "accuracy": round(float(np.mean(found.argmax(1) == truths)), 4),
            "fp32_accuracy": round(float(np.mean(expected.argmax(1) == truths)), 4),
            "gate": _gate_verdict(gate, model),
            "bytes": model.ByteSize(),
            "ms": times[part],
            "time_ratio": round(times[part] / times["nothing"], 3),
        }


def _log_probabilities(model: onnx.ModelProto, images: NDArray[np.uint8]) -> NDArray[np.float32]:
    session = Session(model.SerializeToString(), "cpu", threads=1)
    return np.asarray(np.log(np.concatenate([session.run(image[None]) for image in images]).clip(1e-37)))


def _gate_verdict(gate: Gate, model: onnx.ModelProto) -> str:
    """Return "passes", or the reason for which export would refuse the int8 model."""
    try:
        gate.check(model, "cpu", "int8")
    except ParityError as error:
        return str(error)
    return "passes"


def _table_row(row: dict[str, Any]) -> list[str]:
    return [
        f"`{row['set']}`, {row['network']}",
        row["switched_off"],
        f"{row['error']:.1%}",
        f"{row['agreement']:.1%}",
        f"{100 * (row['accuracy'] - row['fp32_accuracy']):+.1f}",
        "passes" if row["gate"] == "passes" else "fails",
        f"{row['bytes'] / 1e3:,.0f}",
        f"{row['time_ratio']:.2f}",
    ]


def markdown(results: dict[str, Any]) -> str:
    header = ["Run", "Switched off", "RMS error", "Same label", "Accuracy over fp32's, points", "Gate", "kB", "Time"]
    return f"{table(header, map(_table_row, results['rows']))}\n\nMeasured on {results['cpu']}, at {results['commit']}."


def main(sets: Path, runs: Path, /, *, record: bool = False) -> None:
    """Train a short run on each of four sets, and print the figures of its int8 models.

    Args:
        sets: The folder that holds NAME/train for each set.
        runs: The folder for the runs. A run that is already there is not trained again.
        record: Write benchmarks/results/export_parts.json, and the table in benchmarks/parts.md.
    """
    rows = []
    for name, arch in NETWORKS.items():
        split, folder = keep_labels(read_dataset(sets / name / "train"), LABELS_PER_CLASS, 0), runs / f"{name}-{arch}"
        options: dict[str, Any] = {"arch": arch, **TRAINING}
        run = Run.open(folder) if folder.exists() else train(split.labelled, folder, **options)
        about = {"set": name, "network": str(run.architecture), "unseen_images": len(split.unlabelled)}
        rows += [about | figures for figures in measure(run, split.unlabelled)]
    results = {**provenance(), "training": {"labels_per_class": LABELS_PER_CLASS, **TRAINING}, "rows": rows}
    print(markdown(results))
    if record:
        write_json(RESULTS / "export_parts.json", results)
        update_page("benchmarks/parts.md", "export", markdown(results))


if __name__ == "__main__":
    cyclopts.run(main)
