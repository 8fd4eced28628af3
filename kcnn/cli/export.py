"""`kcnn export`: write a run's network as an ONNX file."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from kcnn.cli.flags import GoalFlags
from kcnn.decision import Decision
from kcnn.errors import needs_extra, printable
from kcnn.metadata import UNCALIBRATED, UNFAMILIARITY
from kcnn.thresholds import Goal


def export(
    run: Path,
    /,
    *,
    out: Path,
    precision: Literal["fp32", "fp16", "int8"] = "fp32",
    target: Literal["cpu", "cuda"] | None = None,
    form: Literal[
        "auto", "plain", "folded", "interleaved", "packed", "fourier", "winograd", "fourier-winograd"
    ] = "auto",
    goal: GoalFlags = None,
    good: tuple[str, ...] = (),
    false_rejects: float | None = None,
    unfamiliar: Annotated[bool | None, Parameter(negative="--no-unfamiliar")] = None,
    embedding: Annotated[bool | None, Parameter(negative="--no-embedding")] = None,
    sidecar: bool = False,
    overwrite: bool = False,
    force: bool = False,
) -> None:
    """Write a run's network as one ONNX file, in its fastest form, checked against PyTorch.

    Args:
        run: A run folder from `kcnn train`.
        out: The ONNX file to write.
        precision: int8 is for CPUs and fp16 for CUDA. Each must keep the accuracy on the run's sample images.
        target: The device to choose the form for. By default cuda where it works, else cpu. fp32 runs on either.
        form: auto times the equivalent graphs and keeps the fastest. Name one to get the same file every time.
        good: A class that passes, in place of --reject. Every other class is rejected. May be repeated.
        false_rejects: For a run that was trained with --good: the share of new good parts to reject. By default 0.05.
        unfamiliar: The check that flags images unlike those that the run was trained on. It is there by default.
        embedding: Add an output of the features that the last layer classifies, for search and clustering.
        sidecar: Also write the labels and recipe to OUT.json, for OpenCV and browsers.
        overwrite: Replace the model that is there. Its targets and further outputs are kept, unless you give others.
        force: Export even a model that gives one answer for every sample image.
    """
    with needs_extra("train"):
        from kcnn.export import export

    goal = goal or Goal()
    metadata = export(
        run,
        out,
        precision=precision,
        target=target,
        form=form,
        **vars(goal),
        good=good,
        false_rejects=false_rejects,
        unfamiliar=unfamiliar,
        embedding=embedding,
        sidecar=sidecar,
        overwrite=overwrite,
        force=force,
    )
    record = metadata.export
    for kind, times in record.get("median_ms", {}).items():
        for name, milliseconds in times.items():
            kept = "  kept" if (kind, name) == (precision, record["form"]) else ""
            print(f"{kind}  {name:<17}{milliseconds:8.3f} ms{kept}")
    check = record["check"]
    if precision == "fp32":
        print(f"Log-probabilities are within {check['max_error']:.1g} of PyTorch's.")
    else:
        print(f"{check['right']} of {check['images']} sample images are right, and {check['right_in_fp32']} in fp32.")
    if rules := Decision(metadata, [UNFAMILIARITY] * ("unfamiliar" in record)).describe():
        print(rules)
    if not metadata.calibrated:
        print(UNCALIBRATED)
    if "unfamiliar" in record:
        print(f"The check for unfamiliar images was fitted to {record['unfamiliar']['images']} of the run's images.")
    size = out.stat().st_size / 1e6
    what = f"the {record['form']} form in {precision} for {record['target']}"
    print(printable(f"Wrote {out}, version {metadata.version}: {what}, {size:.2f} MB."))
