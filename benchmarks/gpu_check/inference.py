"""Exported models on the device: their answers against the CPU provider's, and their speed against the SVM's."""

import cv2
import numpy as np
from numpy.typing import NDArray
from onnx.helper import set_model_props
from threadpoolctl import threadpool_limits

from benchmarks.gpu_check import material
from benchmarks.gpu_check.job import LABELS_PER_CLASS, Finding, Job, require
from benchmarks.latency import svm_training
from benchmarks.latency.svm_features import decode
from benchmarks.splits import keep_labels, labelled_bytes
from kcnn.datasets import read_dataset
from kcnn.export.graph import graphs_of
from kcnn.images import load_image
from kcnn.metadata import Metadata
from kcnn.recipe import Recipe
from kcnn.runtime import Session
from kcnn.timing import Stages, apply, interleave, stages, throughput

BATCHES = (1, 3, 4, 17, 64, 70, 1)
"""Each bucket full and padded, a batch past the largest, and a return to the first."""
TIMED = 200


def _difference(session: Session, cpu: Session, images: NDArray[np.uint8]) -> float:
    """The largest of any probability, or NaN. A session on CUDA has refused the model unless every node runs there."""
    expected, random = cpu.run(images), np.random.default_rng(0)
    require(np.ptp(expected, axis=0).max() > 0.1, "the model ignores its input, so that any device would agree")
    batches = (random.integers(len(images), size=size) for size in BATCHES)
    return float(np.max([np.abs(session.run(images[rows]) - expected[rows]).max() for rows in batches]))


def forms(job: Job) -> Finding:
    """Every family of networks in every form that changes its graph, without TF32."""
    errors = []
    for name, shape in material.SHAPES.items():
        images = material.varied_images(shape).numpy()
        for form, graph in graphs_of(material.random_network(name), "auto").items():
            set_model_props(graph.model, Metadata(tuple("0123456789"), Recipe(*shape)).to_props())
            content = graph.model.SerializeToString()
            session = Session(content, job.device, tf32=False, buckets=[16])
            errors.append(_difference(session, Session(content, "cpu"), images))
            require(errors[-1] < 1e-3, f"{name} in the {form} form differs from the CPU provider by {errors[-1]:.1e}")
    return Finding(f"the probabilities of {len(errors)} graphs are within {max(errors):.1e} of the CPU provider's")


def precisions(job: Job) -> Finding:
    """The trained model as it is served, with TF32, and in fp16. Each has also passed export's own check."""
    cpu = Session(job.model(device="cpu"), "cpu")
    files = job.images("test")
    images = np.stack([load_image(data, cpu.metadata.recipe) for data, _ in files[:: len(files) // 64 + 1]])
    tf32, fp16 = (_difference(Session(job.model(kind), job.device), cpu, images) for kind in ("fp32", "fp16"))
    text = f"probabilities are within {tf32:.1e} of the CPU provider's with TF32, and {fp16:.1e} in fp16"
    return require(tf32 < 0.02 and fp16 < 0.05, text)


def speed(job: Job) -> Finding:
    """From a file's bytes to its label, taking turns, with one CPU thread each. The SVM has no GPU form."""
    labelled = labelled_bytes(keep_labels(read_dataset(job.data / "train"), LABELS_PER_CLASS, 0).labelled)
    contenders: dict[str, Stages] = {
        "SVM(SPM), CPU": {"decode": decode, "model": svm_training.train("tuned", labelled).predict},
        "kcnn, CPU": stages(Session(job.model(device="cpu"), "cpu", 1)),
        **{f"kcnn, GPU, {kind}": stages(Session(job.model(kind), job.device, 1)) for kind in ("fp32", "fp16")},
    }
    (svm, cpu, *others), test = contenders, job.images("test")
    cv2.setNumThreads(1)
    inputs = [test[i] for i in np.random.default_rng(0).permutation(len(test))[:TIMED]]
    with threadpool_limits(1):
        right = {name: np.mean([apply(s, data) == label for data, label in inputs]) for name, s in contenders.items()}
        timings = interleave(contenders, files := [data for data, _ in inputs])
        rates = {name: _rate(contenders[name], files) for name in (cpu, *others)}
    require(all(right[name] >= right[cpu] - 0.03 for name in others), "the timed models lose accuracy on the device")
    ms = {name: timing["total"]["median_ms"] for name, timing in timings.items()}
    rates[svm] = 1000 / (ms[svm] - timings[svm]["decode"]["median_ms"])  # It gains nothing from a batch.
    return Finding(
        f"{ms[others[0]]:.2f} ms an image, against {ms[cpu]:.2f} ms on the CPU and the SVM's {ms[svm]:.2f} ms",
        [
            {
                "Classifier": name,
                "Right, %": 100 * float(right[name]),
                "Latency, ms": ms[name],
                "The SVM's over this": ms[svm] / ms[name],
                "Decoded images/s": rates[name],
                "Over the SVM's": rates[name] / rates[svm],
            }
            for name in contenders
        ],
    )


def _rate(steps: Stages, files: list[bytes]) -> float:
    return throughput(steps["model"], np.concatenate([steps["decode"](data) for data in files[:64]]), 64, seconds=0.5)
