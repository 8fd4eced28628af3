"""From a run folder to a file: build the equivalent graphs, check each, time them, and keep the fastest."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import onnx
from numpy.typing import NDArray

from kcnn import __version__
from kcnn.checksum import checksum_of
from kcnn.errors import KcnnError
from kcnn.export.destination import Replaced, check_writable
from kcnn.export.embedding import with_embedding
from kcnn.export.equalising import equalised
from kcnn.export.graph import FORMS, Form, build
from kcnn.export.parity import Gate, ParityError
from kcnn.export.precision import Precision, to_fp16, to_int8
from kcnn.export.rounding import rounded
from kcnn.export.sidecar import is_sidecar, sidecar_of, write_sidecar
from kcnn.export.traced import trace
from kcnn.export.unfamiliar import Familiar, with_unfamiliarity
from kcnn.files import atomic
from kcnn.hardware import gpu_count
from kcnn.metadata import Metadata
from kcnn.runtime import Session
from kcnn.thresholds import Goal
from kcnn.timing import OWN_CLOCK, interleave
from kcnn.trainer.networks.network import Network
from kcnn.trainer.runs.describing import metadata_of
from kcnn.trainer.runs.run import Run

Target = Literal["cpu", "cuda"]

TIMED_IMAGES = 30
WORTHWHILE = 0.95
"""A lower precision that takes more than this share of fp32's time is called no faster."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    model: onnx.ModelProto
    check: dict[str, Any]
    """What its gate measured."""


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
        unfamiliar: The check for images unlike the run's, as the output `unfamiliarity`. By default, if it keeps 20.
        embedding: Add the features that the last layer classifies, as the output `embedding`.
        sidecar: Also write the labels and recipe to `out` + `.json`. One that exists is always kept up to date.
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
    old, familiar = Replaced.at(out), Familiar.of(run)
    metadata = old.decide(metadata_of(run, float(network.temperature)), goal, run)
    embedding = old.embedding if embedding is None else embedding
    asked = old.unfamiliar if unfamiliar is None else unfamiliar
    if (shortage := familiar.shortage()) and asked:
        raise KcnnError(f"{shortage} Or pass --no-unfamiliar.")
    unfamiliar = asked is not False and not shortage
    graphs = {name: _described(model, metadata) for name, model in graphs_of(network, form).items()}
    target, device = _devices(next(iter(graphs.values())), precision, target)
    if device != target and form == "auto":
        log.info("There is no GPU here to time the forms on, so this writes the plain convolutions.")
        graphs = {"plain": graphs["plain"]}

    gate = Gate(network, images, targets)
    if not force and (constant := gate.constant_answer()) is not None:
        raise KcnnError(
            f"The model answers {run.labels[constant]!r} for all {len(images)} of the run's sample images, which are "
            f"of several classes. See the warnings in {run.folder / 'report.html'} and train again, or pass --force."
        )

    def exactly(model: onnx.ModelProto) -> Candidate:
        return Candidate(model, gate.check_exact(model, device))

    def nearly(model: onnx.ModelProto) -> Candidate:
        return Candidate(_described(model, metadata), gate.check_reduced(model, device, precision))

    # Held-out images come first. Calibrating on the others leaves the gate some that neither step has seen.
    traced, second_half = not network.body.fused(), images[len(images) // 2 :]

    def lowered(model: onnx.ModelProto) -> Candidate:
        return nearly(to_fp16(model) if precision == "fp16" else to_int8(model, second_half, traced=traced))

    exact = _passing(graphs, exactly)
    fields: dict[str, dict[Form, Candidate]] = {"fp32": exact}
    if precision != "fp32":
        sources = {name: candidate.model for name, candidate in exact.items()}
        if precision == "int8" and not traced:
            even = rounded(equalised(network, second_half), second_half)
            sources = {name: _described(build(even, name), metadata) for name in exact}
        fields[precision] = _passing(sources, lowered)
    times = _time(fields, images, device) if device == target else {}
    chosen = min(fields[precision], key=lambda name: times.get(precision, {}).get(name, 0))
    if precision != "fp32" and times and times[precision][chosen] > WORTHWHILE * (best := min(times["fp32"].values())):
        log.warning("%s is no faster here: %.2f ms against %.2f ms in fp32.", precision, times[precision][chosen], best)

    candidate = fields[precision][chosen]
    record: dict[str, Any] = {"kcnn": __version__, "form": chosen, "precision": precision, "target": target}
    record |= {"check": candidate.check, "unfamiliar_asked": asked}
    model = candidate.model
    if unfamiliar:
        model, record["unfamiliar"] = with_unfamiliarity(model, network, familiar)
    elif asked is None:
        log.warning("%s The model has no such check.", shortage)
    if embedding:
        model = with_embedding(model, network)
        gate.check_embedding(model, device, precision)
    if unfamiliar or embedding:  # Further nodes change what ONNX Runtime fuses, and must run on the GPU too.
        _passing({chosen: model}, exactly if precision == "fp32" else nearly)
    # Times differ from run to run, and a named form promises the same bytes.
    metadata = replace(
        metadata, export=metadata.export | record | ({"median_ms": times} if form == "auto" and times else {})
    )
    metadata = replace(metadata, checksum=checksum_of(model.SerializeToString(), metadata.to_props()))
    onnx.checker.check_model(_described(model, metadata), full_check=True)
    with atomic(out) as path:
        path.write_bytes(model.SerializeToString())
        check_writable(out, overwrite, sidecar)  # Another program may have written it meanwhile.
    if sidecar or is_sidecar(sidecar_of(out)):
        write_sidecar(out, metadata)
    return metadata


def _check_settings(precision: str, target: str | None, form: str) -> None:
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


def graphs_of(network: Network, form: Form | Literal["auto"]) -> dict[Form, onnx.ModelProto]:
    """The graph of each form asked for, without those that come out the same as a simpler one."""
    if not network.body.fused():
        if form not in ("auto", "plain"):
            raise KcnnError(f"A pretrained backbone has only the plain form, not {form}. Leave out --form.")
        return {"plain": trace(network)}
    graphs: dict[Form, onnx.ModelProto] = {}
    for name in FORMS if form == "auto" else (form,):
        if (model := build(network, name)) not in graphs.values():
            graphs[name] = model
    return graphs


def _described(model: onnx.ModelProto, metadata: Metadata) -> onnx.ModelProto:
    model.producer_name, model.producer_version = "kcnn", __version__
    onnx.helper.set_model_props(model, metadata.to_props())
    return model


def _devices(model: onnx.ModelProto, precision: Precision, target: Target | None) -> tuple[Target, Target]:
    """The target, and the device that checks and times graphs for it: the CPU, if there is no GPU that works."""
    if target == "cpu" or precision == "int8":
        return "cpu", "cpu"
    if gpu_count():
        try:
            Session(model.SerializeToString(), "cuda")
            return "cuda", "cuda"
        except KcnnError as error:
            if target:
                raise
            log.warning("%s", error)
    return "cuda" if target or precision == "fp16" else "cpu", "cpu"


def _passing(
    graphs: Mapping[Form, onnx.ModelProto], check: Callable[[onnx.ModelProto], Candidate]
) -> dict[Form, Candidate]:
    """The graphs that pass. A rewrite that fails is left out with a warning, unless nothing is left."""
    passed, failures = {}, {}
    for name, model in graphs.items():
        try:
            passed[name] = check(model)
        except KcnnError as error:  # A gate's, or Session's when a node does not run on the GPU.
            failures[name] = str(error).rstrip(".")
    if not passed:
        name, cause = next(iter(failures.items()))
        raise ParityError(f"Nothing was written. The {name} form failed its check: {cause}.")
    for name, cause in failures.items():
        log.warning("Left out the %s form: %s.", name, cause)
    return passed


def _time(
    fields: Mapping[str, Mapping[Form, Candidate]], images: NDArray[np.uint8], device: str
) -> dict[str, dict[str, float]]:
    """Median milliseconds for one image on one thread, by precision and form. Empty if there is only one graph."""
    contenders = {
        f"{precision} {name}": {"model": Session(candidate.model.SerializeToString(), device, threads=1).run}
        for precision, candidates in fields.items()
        for name, candidate in candidates.items()
    }
    if len(contenders) == 1:
        return {}
    clock = OWN_CLOCK if device == "cpu" else time.perf_counter
    timings = interleave(contenders, [images[None, i % len(images)] for i in range(TIMED_IMAGES)], clock)
    return {
        precision: {name: timings[f"{precision} {name}"]["model"]["median_ms"] for name in candidates}
        for precision, candidates in fields.items()
    }
