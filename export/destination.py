"""The file that export writes to: whether it may be replaced, and what the new model keeps of the old one."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import onnx
from google.protobuf.message import DecodeError

from kcnn.decision import Decision
from kcnn.errors import KcnnError
from kcnn.export.sidecar import is_sidecar, sidecar_of
from kcnn.metadata import EMBEDDING, Metadata
from kcnn.text import some
from kcnn.thresholds import Goal
from kcnn.trainer.runs.run import Run

Targets = dict[str, dict[str, Any]]
"""The fields of a `Goal` under "uncertain" and under "reject", where there is one."""

log = logging.getLogger(__name__)


def check_writable(out: Path, overwrite: bool, sidecar: bool) -> None:
    """Refuse to replace anything but a model, and a sidecar that kcnn wrote."""
    if out.is_dir():
        raise KcnnError(f"{out} is a folder. Give --out a file name, such as {out / 'model.onnx'}.")
    if out.exists() and out.suffix.lower() != ".onnx" and _read(out) is None:
        raise KcnnError(f"{out} exists, and is not a model. Choose another --out, such as model.onnx.")
    beside = sidecar_of(out)
    if sidecar and (beside.exists() or beside.is_symlink()) and not is_sidecar(beside):
        raise KcnnError(f"{beside} exists, and is not a sidecar that kcnn wrote. Choose another --out.")
    if not overwrite and (out.exists() or is_sidecar(beside)):
        raise KcnnError(f"{out if out.exists() else beside} exists. Choose another --out, or pass --overwrite.")


@dataclass(frozen=True)
class Replaced:
    """What the model that is being replaced was asked for. Empty if there is none."""

    path: Path
    labels: tuple[str, ...] = ()
    targets: Targets = field(default_factory=dict)
    from_training: bool = False
    """Its target for `uncertain` came from `kcnn train`, so a new run's own takes its place."""
    unfamiliar: bool | None = None
    embedding: bool = False

    @classmethod
    def at(cls, path: Path) -> Self:
        if not path.exists():
            return cls(path)
        if (found := _read(path)) is None:
            log.warning("%s cannot be read as a kcnn model, so none of its targets are kept.", path)
            return cls(path)
        old, outputs = found
        targets = old.export.get("targets")
        if targets is None:  # Format version 1 kept the threshold, and not what it was chosen for.
            targets = {"uncertain": {"threshold": old.threshold}} if old.threshold and old.threshold <= 1 else {}
        from_training = old.export.get("target_from_training", False)
        return cls(path, old.labels, targets, from_training, old.export.get("unfamiliar_asked"), EMBEDDING in outputs)

    def decide(self, metadata: Metadata, goal: Goal, run: Run) -> Metadata:
        """`metadata` with each rule from the goal, or else from the old file, or else from training."""
        targets: Targets = {}
        kept, from_training = dict(self.targets), False
        own = run.settings.get("target_precision")
        if goal.flags or (own and self.from_training):
            kept.pop("uncertain", None)
        if goal.rejects and (goal.reject or "=" in str(goal.target_recall)):
            kept.pop("reject", None)
        elif goal.rejects and "reject" in kept:  # A new recall for the same classes.
            goal = replace(goal, reject=kept.pop("reject")["reject"])
        for name, fields in kept.items():
            flags = " ".join(_flags(fields))
            try:
                metadata = Goal(**fields).apply(metadata)
            except KcnnError as error:
                raise KcnnError(
                    f"{self.path} was exported with {flags}, which this run cannot keep. {error} "
                    "To export with no target, choose another --out."
                ) from error
            log.info("Keeping %s from %s.", flags, self.path)
            targets[name], from_training = fields, from_training or (name == "uncertain" and self.from_training)

        metadata = goal.apply(metadata)
        if goal.flags:
            targets["uncertain"] = _given(threshold=goal.threshold, target_precision=goal.target_precision)
        elif "uncertain" not in targets and own and metadata.threshold is not None:
            targets["uncertain"], from_training = {"target_precision": own}, True
        if goal.rejects and metadata.reject:
            threshold = metadata.reject.threshold if goal.recall is None else None
            classes = list(metadata.reject.classes)
            targets["reject"] = _given(reject=classes, target_recall=goal.recall, threshold=threshold)
        if (metadata.threshold or 0) > 1:
            metadata = _refuse_to_flag_all(metadata, own)
        self._announce_labels(metadata.labels)
        return replace(metadata, export={"targets": targets, "target_from_training": from_training})

    def _announce_labels(self, labels: tuple[str, ...]) -> None:
        if self.labels and labels != self.labels:
            added, lost = ([x for x in a if x not in b] for a, b in ((labels, self.labels), (self.labels, labels)))
            changes = [f"{word} {some(names)}" for word, names in (("adds", added), ("drops", lost)) if names]
            log.warning("This changes the classes of %s: it %s.", self.path, " and ".join(changes) or "reorders them")


def _refuse_to_flag_all(metadata: Metadata, precision: float | None) -> Metadata:
    """Training could not show its target. Choosing the threshold again gives the reason, and what can be had."""
    try:
        if precision:
            return Goal(target_precision=precision).apply(metadata)
    except KcnnError as error:
        raise KcnnError(f"The run's --target-precision would flag every image. {error}") from error
    raise KcnnError(f"{Decision(metadata).describe()} Give --target-precision or --threshold.")


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _flags(fields: dict[str, Any]) -> list[str]:
    values = ((name, value if isinstance(value, list) else [value]) for name, value in fields.items())
    return [f"--{name.replace('_', '-')} {item}" for name, items in values for item in items]


def _read(path: Path) -> tuple[Metadata, list[str]] | None:
    """A kcnn model's metadata and the names of its outputs."""
    try:
        model = onnx.load_from_string(path.read_bytes() if path.is_file() else b"")
        metadata = Metadata.from_props({entry.key: entry.value for entry in model.metadata_props}, str(path))
    except (DecodeError, KcnnError):
        return None
    return metadata, [output.name for output in model.graph.output]
