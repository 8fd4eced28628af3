"""The networks of the latency table. Each run and export is kept, so a benchmark that was stopped goes on."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kcnn.export
from benchmarks.latency.report import NO_OUTSIDE_DATA
from benchmarks.splits import Split, digest
from kcnn.hardware import gpu_count
from kcnn.trainer import Run, train
from kcnn.trainer.networks import FAMILIES

NETWORKS: dict[str, dict[str, Any]] = {
    "paper-140": {"arch": "paper-140", "kernel": "spm", "plain": True, "steps": 1200, "folds": 0, "validation": 0},
    "no-pretrained": {"pretrained": False},
    "mobile-tiny": {"arch": "mobile-tiny"},
    "mobile": {"arch": "mobile"},
    "default": {},
}
"""The flags of `kcnn train` for each. `paper-140` has those of the paper's tables."""
EXPORTS: dict[str, dict[str, Any]] = {
    "plain": {"target": "cpu", "form": "plain"},
    "optimised": {"target": "cpu"},
    "int8": {"target": "cpu", "precision": "int8"},
    "CUDA": {"target": "cuda"},
    "CUDA fp16": {"target": "cuda", "precision": "fp16"},
}
"""The flags of `kcnn export` for each."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    variant: str
    device: str
    file: Path
    refusal: str | None
    """Why export wrote no file, if it did not."""


def trained(name: str, split: Split, folder: Path) -> Run:
    """Train on the split's labels and pool, without its test images, or go on with a run that was stopped."""
    out = folder / f"{name}-{digest([repr(NETWORKS[name]).encode()])}"
    if (out / "run.json").exists() and (run := Run.open(out, unfinished=True)).finished:
        return run
    log.info("Training %s in %s", name, out)
    return train(split.training(), out, resume=True, **NETWORKS[name])


def outside_data(run: Run) -> str:
    """Say what the run drew on beyond the split's images. The SVMs draw on nothing else."""
    taught = re.search(r"\b(hf|stages|strongest):", " ".join(run.metrics.get("prior", {}).get("weights", ())))
    if FAMILIES[run.architecture.family].pretrained:
        return "pretrained weights and teachers" if taught else "pretrained weights"
    return "a pretrained teacher" if taught else NO_OUTSIDE_DATA


def exports(run: Run, folder: Path) -> Iterator[Exported]:
    """Only the paper's networks gain much from export's rewrites, so only they are shown without them too."""
    code = sorted(Path(kcnn.export.__file__).parent.glob("*.py"))
    version = digest(path.read_bytes() for path in (run.folder / "run.json", run.path("weights"), *code))
    for variant, flags in EXPORTS.items():
        needless = variant == "plain" and run.architecture.family != "paper"
        if needless or (flags["target"] == "cuda" and not gpu_count()):
            continue
        file, refusal = folder / f"{version} {variant}.onnx", None
        try:
            if not file.exists():
                log.info("Exporting %s, %s", run.architecture, variant)
                kcnn.export.export(run, file, **flags)
        except kcnn.export.ParityError as error:
            refusal = str(error)
        yield Exported(variant, flags["target"], file, refusal)
