"""Decide whether export may replace a file, and what the new model keeps of the old one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from shlex import quote
from typing import Self

import onnx
from google.protobuf.message import DecodeError

from kcnn.decision import Decision
from kcnn.errors import KcnnError
from kcnn.export.sidecar import is_sidecar, sidecar_of
from kcnn.metadata import EMBEDDING, ExportOptions, Metadata, ThresholdTarget
from kcnn.text import some
from kcnn.thresholds import Goal, class_index
from kcnn.trainer.runs.run import Run

log = logging.getLogger(__name__)


def check_writable(out: Path, overwrite: bool, sidecar: bool) -> None:
    """Raise KcnnError if exporting would replace anything but a model or kcnn's sidecar, or needs `overwrite`."""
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
class PreviousModel:
    """The model that an export replaces. Without such a model, the fields keep their defaults."""

    path: Path
    labels: tuple[str, ...] = ()
    options: ExportOptions = field(default_factory=ExportOptions)
    has_embedding: bool = False
    false_rejects: float | None = None
    precision: str = "fp32"

    @classmethod
    def at(cls, path: Path) -> Self:
        """Read the model at `path`, if there is one. Warn of a file that cannot be read as a kcnn model."""
        if not path.exists():
            return cls(path)
        if (found := _read(path)) is None:
            log.warning("%s cannot be read as a kcnn model, so none of its targets are kept.", path)
            return cls(path)
        old, outputs = found
        options = old.export_options
        if options is None:  # Format version 1 kept the threshold, and not what it was chosen for.
            usable = old.threshold and old.threshold <= 1
            options = ExportOptions(uncertain=ThresholdTarget(threshold=old.threshold) if usable else None)
        precision = (old.export or {}).get("precision", "fp32")
        return cls(path, old.labels, options, EMBEDDING in outputs, old.false_rejects, precision)

    def choose_thresholds(
        self, metadata: Metadata, goal: Goal, good: Sequence[str], run: Run, checks_familiarity: bool
    ) -> tuple[Metadata, ExportOptions]:
        """Return `metadata` with its thresholds set, and the targets that they were chosen for.

        Each target comes from `goal`, or else from the previous model, or else from the run's training. If there are
        `good` classes, every other class is rejected.
        """
        options, trained_for = self.options, run.settings.get("target_precision")
        if run.good:
            if {metadata.labels[class_index(name, metadata.labels)] for name in good} - set(run.good):
                raise KcnnError("A run with --good passes no other class. To pass one more, train with --good for it.")
            bad = [label for label in metadata.labels if label not in (good or run.good)]
            goal.check_for_inspector()
            goal = replace(goal, reject=(*goal.reject, *bad))
        elif good:
            goal = _rejecting_all_but(good, goal, metadata.labels)
        if options.reject and not good:
            self._refuse_to_pass_more(options.reject, goal, metadata.labels)
        rescaled = run.good and metadata.false_rejects != self.false_rejects
        if rescaled and options.reject and options.reject.target_recall is None:
            options = replace(options, reject=None)  # That threshold was for another scale of scores.
        if goal.flags or (trained_for and options.from_training):
            options = replace(options, uncertain=None, from_training=False)
        if goal.rejects and options.reject:
            if not goal.bad_classes:  # A recall alone applies to the same classes.
                goal = replace(goal, reject=options.reject.reject or ())
            if goal.recall is None and goal.threshold is None:  # Classes alone get the same recall or threshold.
                options = replace(options, reject=replace(options.reject, reject=goal.bad_classes))
                goal = replace(goal, reject=())
            else:
                options = replace(options, reject=None)
        for kept in filter(None, (options.uncertain, options.reject)):
            metadata = self._keep(kept, metadata, checks_familiarity)
        metadata = goal.apply(metadata, checks_familiarity)

        if goal.flags:
            target = ThresholdTarget(threshold=goal.threshold, target_precision=goal.target_precision)
            options = replace(options, uncertain=target)
        elif not options.uncertain and trained_for and metadata.threshold is not None:
            options = replace(options, uncertain=ThresholdTarget(target_precision=trained_for), from_training=True)
        if goal.rejects and metadata.reject:
            threshold = metadata.reject.threshold if goal.recall is None else None
            options = replace(options, reject=ThresholdTarget(metadata.reject.classes, goal.recall, threshold))
        if (metadata.threshold or 0) > 1:
            metadata = _retry_training_target(metadata, trained_for)
        self._warn_of_changed_labels(metadata.labels)
        return metadata, options

    def _refuse_to_pass_more(self, target: ThresholdTarget, goal: Goal, labels: tuple[str, ...]) -> None:
        """Raise KcnnError if the new model would pass a class that the previous model rejected, or did not have."""
        was_bad = target.reject or ()
        bad = {labels[class_index(name, labels)] for name in goal.bad_classes} or set(was_bad)
        passed = [label for label in labels if label in self.labels and label not in was_bad and label not in bad]
        if undecided := [label for label in labels if label not in bad and label not in passed]:
            rejecting = _repeated("--reject", [label for label in labels if label not in passed])
            raise KcnnError(
                f"The new model would pass {some([*map(repr, undecided)])}, which {self.path} does not pass. "
                f"Say which side {'each' if undecided[1:] else 'that'} class is on. To reject, give {rejecting}. "
                f"To pass, give {_repeated('--good', passed + undecided)}."
            )

    def _keep(self, target: ThresholdTarget, metadata: Metadata, checks_familiarity: bool) -> Metadata:
        """Return `metadata` with a threshold that meets one of the previous model's targets, or raise KcnnError."""
        try:
            metadata = Goal(**target.to_dict()).apply(metadata, checks_familiarity)
        except KcnnError as error:
            raise KcnnError(
                f"{self.path} was exported with {_as_flags(target)}, which this run cannot keep. {error} "
                "To export with no target, choose another --out."
            ) from error
        log.info("Keeping %s from %s.", _as_flags(target), self.path)
        return metadata

    def _warn_of_changed_labels(self, labels: tuple[str, ...]) -> None:
        """Warn if the new model's classes differ from the previous model's, or are in another order."""
        if self.labels and labels != self.labels:
            added, lost = ([x for x in a if x not in b] for a, b in ((labels, self.labels), (self.labels, labels)))
            changes = [f"{word} {some(names)}" for word, names in (("adds", added), ("drops", lost)) if names]
            log.warning("This changes the classes of %s: it %s.", self.path, " and ".join(changes) or "reorders them")


def _rejecting_all_but(good: Sequence[str], goal: Goal, labels: tuple[str, ...]) -> Goal:
    """Return `goal` with every class that is not `good` as a class to reject."""
    if goal.bad_classes:
        raise KcnnError("--good rejects every other class. Leave out --reject, and give a target recall as a number.")
    columns = {class_index(name, labels) for name in good}
    if len(columns) == len(labels):
        raise KcnnError(
            "--good names every class, which leaves none to reject. For no such rule, choose another --out."
        )
    return replace(goal, reject=[label for column, label in enumerate(labels) if column not in columns])


def _retry_training_target(metadata: Metadata, precision: float | None) -> Metadata:
    """Replace a threshold that flags every image by one that gives training's target `precision`, or raise KcnnError.

    Training stores such a threshold when it misses its target. The error gives the reason, and a reachable target.
    """
    try:
        if precision:
            return Goal(target_precision=precision).apply(metadata)
    except KcnnError as error:
        raise KcnnError(f"The run's --target-precision would flag every image. {error}") from error
    raise KcnnError(f"{Decision(metadata).describe()} Give --target-precision or --threshold.")


def _as_flags(target: ThresholdTarget) -> str:
    """Return the command-line flags that ask for `target`."""
    values = ((name, value if isinstance(value, tuple) else [value]) for name, value in target.to_dict().items())
    return " ".join(_repeated(f"--{name.replace('_', '-')}", items) for name, items in values)


def _repeated(flag: str, values: Sequence[object]) -> str:
    """Return the flag once for each value, as it would be typed in a shell."""
    return " ".join(f"{flag} {quote(str(value))}" for value in values)


def _read(path: Path) -> tuple[Metadata, list[str]] | None:
    """Return a kcnn model's metadata and the names of its outputs, or None if the file is no such model."""
    try:
        model = onnx.load_from_string(path.read_bytes() if path.is_file() else b"")
        metadata = Metadata.from_props({entry.key: entry.value for entry in model.metadata_props}, str(path))
    except (DecodeError, KcnnError):
        return None
    return metadata, [output.name for output in model.graph.output]
