"""Read and write an exported model's description of itself, which the ONNX file keeps in `metadata_props`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from kcnn.errors import KcnnError
from kcnn.evidence import Evidence
from kcnn.recipe import Recipe
from kcnn.rejecting import Reject

FORMAT_VERSION = 2
"""Version 1 has no reject rule, provenance or record of training images, and its checksum covers only the graph."""
INPUT_NAME = "image"
OUTPUT_NAME = "probabilities"
EMBEDDING = "embedding"
"""Only `export --embedding` adds this output [batch, features]."""
UNFAMILIARITY = "unfamiliarity"
"""Export adds this output [batch, 1] unless told not to. An image is unfamiliar if its value is over 1."""
DEFECT_MAP = "defect_map"
"""A model that was trained with `--good` has this output [batch, rows, columns]: each cell's log-odds of a defect."""
UNCALIBRATED = (
    "The model's scores were never calibrated on images that it had not seen, so they are not chances. "
    "Train with --folds of 2 or more to calibrate them."
)
MAX_THRESHOLD = 1.01
"""Training writes a threshold just over 1 to flag every prediction, and models of format version 1 may hold it."""


@dataclass(frozen=True)
class ThresholdTarget:
    """What one of a model's thresholds was chosen for. The fields are those of `kcnn.thresholds.Goal`."""

    reject: tuple[str, ...] | None = None
    target_recall: float | None = None
    threshold: float | None = None
    target_precision: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set."""
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class ExportOptions:
    """What a model's export was asked for. An export that replaces the model starts from these options."""

    uncertain: ThresholdTarget | None = None
    reject: ThresholdTarget | None = None
    from_training: bool = False
    """This is true if `kcnn train` set the target for `uncertain`. A new run's own target then replaces it."""
    unfamiliar: bool | None = None
    """This is true for `--unfamiliar`, false for `--no-unfamiliar`, and None if neither was given."""

    def to_dict(self) -> dict[str, Any]:
        """Return the options as the keys that a file stores inside `kcnn.export`."""
        targets = {"uncertain": self.uncertain, "reject": self.reject}
        return {
            "targets": {name: target.to_dict() for name, target in targets.items() if target},
            "target_from_training": self.from_training,
            "unfamiliar_asked": self.unfamiliar,
        }

    @classmethod
    def take_from(cls, record: dict[str, Any]) -> Self | None:
        """Remove the keys of `to_dict` from a stored `kcnn.export`, and return their options. Version 1 has none."""
        if (targets := record.pop("targets", None)) is None:
            return None
        _require(isinstance(targets, dict), "export's targets", targets, "an object")
        uncertain, reject = (_parse_target(targets.get(name)) for name in ("uncertain", "reject"))
        return cls(uncertain, reject, record.pop("target_from_training", False), record.pop("unfamiliar_asked", None))


@dataclass(frozen=True)
class Metadata:
    """Everything that a model file holds beside its graph. docs/runtimes.md lists the stored keys."""

    labels: tuple[str, ...]
    recipe: Recipe
    threshold: float | None = None
    """A prediction that scores under this is flagged for review."""
    export: dict[str, Any] = field(default_factory=dict)
    """This records what export chose and measured. Neither predicting nor a later export depends on it."""
    checksum: str | None = None
    """The checksum covers the graph, its weights and the rest of this metadata. A file need not have one."""
    evidence: Evidence | None = field(default=None, repr=False)
    """Thresholds are chosen on these scores of held-out images. This is None if the run's accuracy was not measured."""
    reject: Reject | None = None
    calibrated: bool = True
    """This is false if the scores were never fitted to images that the network had not seen."""
    provenance: dict[str, Any] = field(default_factory=dict)
    """This names the run and the data that the model came from, and gives the run's estimate of accuracy."""
    trained_on: str | None = field(default=None, repr=False)
    """`kcnn eval` recognises the training images by these encoded hashes and signatures."""
    export_options: ExportOptions | None = None
    """This is None for a model of format version 1, and for a run that has not been exported."""
    trained_classes: tuple[int, ...] = field(default=(), repr=False)
    """The first signatures in `trained_on` are those of labelled images of these classes."""
    false_rejects: float | None = None
    """Only a model that was trained with `--good` has this. It is set to reject this share of new good parts."""
    frame_size: tuple[int, int] | None = None
    """The typical width and height of the training images, if most had one shape, as a fixed camera's do."""

    @property
    def version(self) -> str | None:
        """Return a short name that changes whenever the model or its metadata does, such as `run2-1f9a92d0`."""
        return self.checksum and f"{self.provenance.get('run', 'model')}-{self.checksum[:8]}"

    def to_props(self) -> dict[str, str]:
        """Return the ONNX `metadata_props`: each key starts with `kcnn.`, and each value is JSON."""
        fields = {
            "format_version": FORMAT_VERSION,
            "labels": self.labels,
            "recipe": self.recipe.to_dict(),
            "threshold": self.threshold,
            "reject": asdict(self.reject) if self.reject else None,
            "calibrated": self.calibrated,
            "provenance": self.provenance,
            "export": self.export | (self.export_options.to_dict() if self.export_options else {}),
        }
        optional = {
            "checksum": self.checksum,
            "evidence": self.evidence and self.evidence.to_dict(),
            "trained_on": self.trained_on,
            "trained_classes": self.trained_classes or None,
            "false_rejects": self.false_rejects,
            "frame_size": self.frame_size,
        }
        fields |= {key: value for key, value in optional.items() if value is not None}
        return {f"kcnn.{key}": json.dumps(value) for key, value in fields.items()}

    @classmethod
    def from_props(cls, props: Mapping[str, str], name: str) -> Self:
        """Read the metadata of the model file `name`, or raise KcnnError to say why it cannot be used."""
        if "kcnn.format_version" not in props:
            raise KcnnError(f"{name} is an ONNX file, but not a kcnn model. Make one with `kcnn export`.")
        try:
            version = json.loads(props["kcnn.format_version"])
            _require(type(version) is int and version > 0, "format_version", version, "a positive whole number")
            if version > FORMAT_VERSION:
                raise KcnnError(
                    f"{name} has format version {version}, and this kcnn reads up to {FORMAT_VERSION}. Upgrade kcnn."
                )
            labels, recipe, threshold, export = (
                json.loads(props[f"kcnn.{key}"]) for key in ("labels", "recipe", "threshold", "export")
            )
            checksum, scores, rule, calibrated, provenance, trained_on = (
                json.loads(props.get(f"kcnn.{key}", "null"))
                for key in ("checksum", "evidence", "reject", "calibrated", "provenance", "trained_on")
            )
            texts = isinstance(labels, list) and all(isinstance(label, str) for label in labels)
            _require(texts and 0 < len(labels) == len(set(labels)), "labels", labels, "a list of different texts")
            in_range = type(threshold) in (int, float) and 0 <= threshold <= MAX_THRESHOLD
            _require(threshold is None or in_range, "threshold", threshold, "null or a number from 0 to 1")
            _require(isinstance(recipe, dict), "recipe", recipe, "an object")
            _require(isinstance(export, dict), "export", export, "an object")
            _require(checksum is None or isinstance(checksum, str), "checksum", checksum, "a text")
            _require(isinstance(calibrated, bool | None), "calibrated", calibrated, "true or false")
            _require(isinstance(provenance, dict | None), "provenance", provenance, "an object")
            _require(isinstance(trained_on, str | None), "trained_on", trained_on, "a text")
            classes = json.loads(props.get("kcnn.trained_classes", "[]"))
            _require(
                isinstance(classes, list) and {*classes} <= {*range(len(labels))}, "trained_classes", classes, "classes"
            )
            share = json.loads(props.get("kcnn.false_rejects", "null"))
            _require(
                share is None or (rule and type(share) is float and 0 < share < 1), "false_rejects", share, "a share"
            )
            size = json.loads(props.get("kcnn.frame_size", "null"))
            is_size = isinstance(size, list) and [type(side) is int and side > 0 for side in size] == [True, True]
            _require(size is None or is_size, "frame_size", size, "a width and a height")
            evidence = Evidence.from_dict(scores, len(labels))
            _require(scores is None or evidence is not None, "evidence", scores, "right and wrong scores by class")
            if calibrated is None:  # Version 1 lacks this key, and its files without a checksum never hold evidence.
                calibrated = evidence is not None or checksum is None
            options = ExportOptions.take_from(export)
            return cls(
                tuple(labels),
                Recipe.from_dict(recipe),
                threshold,
                export,
                checksum,
                evidence,
                _parse_reject(rule, labels),
                calibrated,
                provenance or {},
                trained_on,
                options,
                tuple(classes),
                share,
                size and tuple(size),
            )
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            cause = f"{error.args[0]} is missing" if isinstance(error, KeyError) else error
            raise KcnnError(f"{name} has damaged metadata ({cause}). Export it again.") from error


def _parse_target(fields: Any) -> ThresholdTarget | None:
    """Return a stored target, or None for null. Raise TypeError if `fields` is no target."""
    if fields is None:
        return None
    target = ThresholdTarget(**fields)
    return replace(target, reject=tuple(target.reject)) if target.reject else target


def _parse_reject(rule: Any, labels: list[str]) -> Reject | None:
    """Return a stored reject rule, or None for null. Raise ValueError if `rule` does not suit these labels."""
    if rule is None:
        return None
    classes, threshold = (rule.get(key) if isinstance(rule, dict) else None for key in ("classes", "threshold"))
    known = (
        isinstance(classes, list) and all(name in labels for name in classes) and 0 < len(classes) == len({*classes})
    )
    in_range = isinstance(threshold, int | float) and not isinstance(threshold, bool) and 0 <= threshold <= 1
    _require(known and in_range, "reject", rule, "null, or some of the labels and a threshold from 0 to 1")
    return Reject(tuple(rule["classes"]), rule["threshold"])


def _require(is_valid: bool, key: str, value: object, expected: str) -> None:
    """Unless `is_valid`, raise a ValueError that names the metadata key, its value and what was expected."""
    if not is_valid:
        raise ValueError(f"kcnn.{key} must be {expected}, not {json.dumps(value):.60}")
