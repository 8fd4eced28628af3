"""Write a model's labels and recipe to a JSON file beside it, for runtimes that cannot read ONNX metadata."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from kcnn.files import atomic
from kcnn.metadata import FORMAT_VERSION, Metadata

_KEYS = {"format_version", "labels", "recipe", "threshold", "sha256"}
"""A sidecar of any format version has these keys."""
_MOST_BYTES = 2**24


def sidecar_of(model: Path) -> Path:
    """Return the path of a model's sidecar. The suffix is appended, so run.onnx does not claim a run's run.json."""
    return model.with_name(f"{model.name}.json")


def is_sidecar(path: Path) -> bool:
    """Return whether `path` is a sidecar that kcnn wrote."""
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:
        return False
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return False
    return isinstance(fields, dict) and fields.keys() >= _KEYS


def write_sidecar(model: Path, metadata: Metadata) -> None:
    """Write the sidecar of the model file `model`, with that file's hash."""
    fields = {
        "format_version": FORMAT_VERSION,
        "labels": metadata.labels,
        "recipe": metadata.recipe.to_dict(),
        "threshold": metadata.threshold,
        "reject": metadata.reject and asdict(metadata.reject),
        **({"false_rejects": metadata.false_rejects} if metadata.false_rejects else {}),
        **({"frame_size": metadata.frame_size} if metadata.frame_size else {}),
        "calibrated": metadata.calibrated,
        "version": metadata.version,
        "sha256": hashlib.sha256(model.read_bytes()).hexdigest(),
    }
    with atomic(sidecar_of(model)) as path:
        path.write_text(json.dumps(fields, indent=2) + "\n", encoding="ascii")
