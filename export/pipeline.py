"""Export a run: build its equivalent graphs, check each, time them, and write the fastest."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import onnx
from numpy.typing import NDArray

from kcnn import __version__
from kcnn.checksum import checksum_of
from kcnn.errors import KcnnError
from kcnn.export.destination import PreviousModel, check_writable
from kcnn.export.embedding import with_embedding
from kcnn.export.equalising import equalised
from kcnn.export.graph import FORMS, Form, build, graphs_of
from kcnn.export.inspecting import recentred, with_false_rejects, with_marked_copies
from kcnn.export.parity import Gate, ParityError
from kcnn.export.precision import Precision, calibration_rows, to_fp16, to_int8
from kcnn.export.rounding import rounded
from kcnn.export.sidecar import is_sidecar, sidecar_of, write_sidecar
from kcnn.export.tensors import Graph
from kcnn.export.timing import time_models
from kcnn.export.unfamiliar import ReferenceImages, with_unfamiliarity
from kcnn.files import atomic
from kcnn.hardware import gpu_count
from kcnn.metadata import Metadata
from kcnn.rejecting import FALSE_REJECTS
from kcnn.runtime import Session
from kcnn.thresholds import Goal
from kcnn.trainer.metadata import metadata_of
from kcnn.trainer.networks.inspector import Inspector
from kcnn.trainer.networks.network import Network
from kcnn.trainer.runs.run import Run

Target = Literal["cpu", "cuda"]

WORTHWHILE = 0.95
"""A lower precision that takes more than this share of fp32's time gets a warning that it is no faster."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """A graph that has passed the parity gate, and what the gate measured."""

    graph: Graph
    check: dict[str, Any]


def export(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    precision: Precision = "fp32",
    target: Target | None = None,
    form: Form | Literal["auto"] = "auto",
    threshold: float | None = None,
    target_precision: float | None = None,
    target_recall: str | float | None = None,
    reject: Sequence[str] = (),
    good: Sequence[str] = (),
    false_rejects: float | None = None,
    unfamiliar: bool | None = None,
    embedding: bool | None = None,
    sidecar: bool = False,
    overwrite: bool = False,
    force: bool = False,
) -> Metadata:
    """Write a run's network to `out` as one ONNX file, and return its metadata, whose `export` says what was chosen.

    Args:
        run: A finished run, or its folder.
        out: The file to write.
        precision: `fp32`; `int8` for CPUs; `fp16` for CUDA.
        target: The device to choose the form for. By default `cuda` where it works, else `cpu`.
        form: `auto` times the forms and keeps the fastest. A named form gives the same file every time.
        threshold: Flag predictions that score under this as uncertain, in place of the run's own threshold.
        target_precision: Or choose the threshold so that this share of the unflagged predictions is right.
        target_recall: Or reject this share of a class, as in `"defect=0.99"`, or of the classes of `reject`.
        reject: The classes that must not be missed. `threshold` is then on the sum of their probabilities.
        good: Or the classes that pass. Every other class is then rejected.
        false_rejects: For a run that was trained with `good`: the share of new good parts to reject. By default 0.05.
        unfamiliar: Add the check for images unlike the run's, as the output `unfamiliarity`. By default it is added
            if the run keeps at least 20 images. With fewer, a model that rejects needs `unfamiliar=False`.
        embedding: Add the features that the last layer classifies, as the output `embedding`.
        sidecar: Also write the labels and recipe to `out` + `.json`. An existing sidecar is always rewritten.
        overwrite: Replace the model at `out`. Its targets and further outputs are kept, unless others are given.
        force: Export even a model that gives one answer for every sample image.

    Raises:
        ParityError: The graph does not give the network's answers. No file is written.
    """
    out = Path(out)
    _check_settings(precision, target, form)
    check_writable(out, overwrite, sidecar)
    goal = Goal(threshold=threshold, target_precision=target_precision, target_recall=target_recall, reject=reject)
    run = run if isinstance(run, Run) else Run.open(Path(run))
    network, (images, targets) = run.network(), run.samples()
    previous, reference = PreviousModel.at(out), ReferenceImages.of(run)
    if precision == "fp32" != previous.precision:
        log.warning("%s is in %s. To keep its speed, add --precision %s.", out, previous.precision, previous.precision)
    embedding = previous.has_embedding if embedding is None else embedding
    unfamiliar = previous.options.unfamiliar if unfamiliar is None else unfamiliar
    if (shortage := reference.shortage()) and unfamiliar:
        raise KcnnError(f"{shortage} Or pass --no-unfamiliar.")
    checks_familiarity, good = unfamiliar is not False and not shortage, [good] if isinstance(good, str) else good
    metadata = metadata_of(run, float(network.temperature))
    if isinstance(network, Inspector):
        share = (previous.false_rejects or FALSE_REJECTS) if false_rejects is None else false_rejects
        metadata = with_false_rejects(network, run, metadata, share)
        images, targets = with_marked_copies(images, targets)
    elif false_rejects is not None:
        raise KcnnError("--false-rejects needs a run that was trained with --good. For this one, give --target-recall.")
    metadata, options = previous.choose_thresholds(metadata, goal, [*map(str, good)], run, checks_familiarity)
    if metadata.reject and shortage and unfamiliar is None:
        raise KcnnError(
            f"{shortage} Without it, a black or blurred image may pass. To allow that, export with --no-unfamiliar."
        )
    metadata = replace(metadata, export_options=replace(options, unfamiliar=unfamiliar))

    graphs = _with_metadata(graphs_of(network, form), metadata)
    target, device = _devices(next(iter(graphs.values())).model, precision, target)
    if device != target and form == "auto":
        log.info("There is no GPU here to time the forms on, so this writes the plain convolutions.")
        graphs = {"plain": graphs["plain"]}

    gate = Gate(network, images, targets)
    if not force and (constant := gate.constant_answer()) is not None:
        kinds = "include some with drawn defects" if run.good else "are of several classes"
        raise KcnnError(
            f"The model answers {run.labels[constant]!r} for all {len(images)} of the run's sample images, which "
            f"{kinds}. See the warnings in {run.folder / 'report.html'} and train again, or pass --force."
        )

    passed = {"fp32": _passing(graphs, gate, device, "fp32")}
    if precision != "fp32":
        reduced = _with_metadata(_reduce_precision(network, passed["fp32"], precision, images, targets), metadata)
        if isinstance(network, Inspector) and precision == "int8":
            ordinary = images[np.isin(targets, network.good)]
            reduced = {name: recentred(graph, network, ordinary) for name, graph in reduced.items()}
        passed[precision] = _passing(reduced, gate, device, precision)
    times = _time(passed, images, device) if device == target else {}
    chosen = _fastest(times, precision) if times else next(iter(passed[precision]))

    graph, check = passed[precision][chosen].graph, passed[precision][chosen].check
    record = {"kcnn": __version__, "form": chosen, "precision": precision, "target": target, "check": check}
    if checks_familiarity:
        graph, record["unfamiliar"] = with_unfamiliarity(graph, network, reference, metadata.false_rejects)
    elif unfamiliar is None:
        log.warning("%s The model has no such check.", shortage)
    if run.good:
        if precision != "fp32":  # A reduced precision's tolerance could hide a wrong node.
            gate.check_map(passed["fp32"][chosen].graph.model, device, "fp32")
        gate.check_map(graph.model, device, precision)
    if embedding:
        graph = with_embedding(graph, network)
        gate.check_embedding(graph.model, device, precision)
    if len(graph.model.graph.output) > 1:  # Further nodes change what ONNX Runtime fuses, and must run on the GPU too.
        _passing({chosen: graph}, gate, device, precision)
    if form == "auto" and times:  # Times differ from run to run, and a named form promises the same bytes.
        record["median_ms"] = times
    return _write(graph.model, replace(metadata, export=record), out, overwrite, sidecar)


def _check_settings(precision: str, target: str | None, form: str) -> None:
    """Raise KcnnError for an unknown precision, target or form, and for int8 on CUDA."""
    for name, value, choices in (
        ("precision", precision, get_args(Precision)),
        ("target", target or "cpu", get_args(Target)),
        ("form", form, ("auto", *FORMS)),
    ):
        if value not in choices:
            raise KcnnError(f"There is no {name} {value!r}. Choose from {', '.join(choices)}.")
    if (precision, target) == ("int8", "cuda"):
        raise KcnnError(
            "int8 is for CPUs: ONNX Runtime has no CUDA kernels for it. Use --precision fp16 or --target cpu."
        )


def _with_metadata(graphs: dict[Form, Graph], metadata: Metadata) -> dict[Form, Graph]:
    """Store `metadata` in each graph's model, since a `Session` loads no model without it, and return the graphs."""
    for graph in graphs.values():
        onnx.helper.set_model_props(graph.model, metadata.to_props())
    return graphs


def _devices(model: onnx.ModelProto, precision: Precision, target: Target | None) -> tuple[Target, Target]:
    """Return the target, and the device on which graphs are checked and timed. That is the CPU if no GPU works."""
    if target == "cpu" or precision == "int8":
        return "cpu", "cpu"
    if gpu_count():
        try:
            Session(model.SerializeToString(), "cuda", buckets=[1])
            return "cuda", "cuda"
        except KcnnError as error:
            if target:
                raise
            log.warning("%s", error)
    return "cuda" if target or precision == "fp16" else "cpu", "cpu"


def _passing(graphs: Mapping[Form, Graph], gate: Gate, device: str, precision: Precision) -> dict[Form, Candidate]:
    """Return the graphs that pass the gate, and warn of each that fails. Raise ParityError if all fail."""
    passed, failures = {}, {}
    for name, graph in graphs.items():
        try:
            passed[name] = Candidate(graph, gate.check(graph.model, device, precision))
        except KcnnError as error:  # The gate raises one, and so does Session if a node cannot run on the GPU.
            failures[name] = str(error).rstrip(".")
    if not passed:
        name, cause = next(iter(failures.items()))
        raise ParityError(f"Nothing was written. The {name} form failed its check: {cause}.")
    for name, cause in failures.items():
        log.warning("Left out the %s form: %s.", name, cause)
    return passed


def _reduce_precision(
    network: Network,
    exact: Mapping[Form, Candidate],
    precision: Precision,
    images: NDArray[np.uint8],
    targets: NDArray[np.int64],
) -> dict[Form, Graph]:
    """Return each of the `exact` forms in fp16 or int8. The run's sample `images` calibrate int8."""
    graphs = {form: candidate.graph for form, candidate in exact.items()}
    if precision == "fp16":
        return {form: to_fp16(graph) for form, graph in graphs.items()}
    calibration = images[calibration_rows(targets)]
    if not any(graph.traced for graph in graphs.values()):
        prepared = rounded(equalised(network, calibration), calibration)
        graphs = {form: build(prepared, form) for form in graphs}
    return {form: to_int8(graph, calibration) for form, graph in graphs.items()}


def _time(
    passed: Mapping[str, Mapping[Form, Candidate]], images: NDArray[np.uint8], device: str
) -> dict[str, dict[Form, float]]:
    """Return the candidates' median milliseconds, by precision and form. A lone candidate is not timed."""
    models = {f"{kind} {form}": each.graph.model for kind, forms in passed.items() for form, each in forms.items()}
    if len(models) == 1:
        return {}
    times = time_models(models, images, device)
    return {kind: {form: times[f"{kind} {form}"] for form in forms} for kind, forms in passed.items()}


def _fastest(times: Mapping[str, Mapping[Form, float]], precision: Precision) -> Form:
    """Return the fastest form in `precision`, and warn if a reduced precision is no faster than fp32."""
    form, best = min(times[precision].items(), key=lambda item: item[1])
    if precision != "fp32" and best > WORTHWHILE * (best_in_fp32 := min(times["fp32"].values())):
        log.warning("%s is no faster here: %.2f ms against %.2f ms in fp32.", precision, best, best_in_fp32)
    return form


def _write(model: onnx.ModelProto, metadata: Metadata, out: Path, overwrite: bool, sidecar: bool) -> Metadata:
    """Write the model and any sidecar atomically. Return the stored metadata, which includes the checksum."""
    metadata = replace(metadata, checksum=checksum_of(model.SerializeToString(), metadata.to_props()))
    model.producer_name, model.producer_version = "kcnn", __version__
    onnx.helper.set_model_props(model, metadata.to_props())
    onnx.checker.check_model(model, full_check=True)
    with atomic(out) as path:
        path.write_bytes(model.SerializeToString())
        check_writable(out, overwrite, sidecar)  # Another program may have written the file meanwhile.
    if sidecar or is_sidecar(sidecar_of(out)):
        write_sidecar(out, metadata)
    return metadata
