"""The settings as run.json records them, and the check that a resumed run has the same ones."""

import hashlib
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from kcnn.errors import KcnnError
from kcnn.settings import TrainSettings
from kcnn.trainer.auto.planning import OPEN
from kcnn.trainer.data import Corpus, Data
from kcnn.trainer.request import Request
from kcnn.trainer.runs.run import Run

MAY_CHANGE = ("device", "data", "unlabeled", "more_labels", "images", "empty", "tuned")
"""A resumed run may have other values for these. Files may move, because their content is compared instead."""


def recorded(request: Request, data: Data, corpus: Corpus) -> dict[str, Any]:
    """Return the user's settings as JSON values, with the place of the data and a hash of its images and labels."""
    values = {field.name: getattr(request.settings, field.name) for field in fields(TrainSettings)}
    values["arch"] = "auto" if request.chooses_network else request.arch
    values["kernel"] = [*request.kernels] or request.settings.kernel
    values["data"] = Path(data) if isinstance(data, Path | str) else None
    values["data_hash"] = hashlib.sha256(corpus.digest.encode() + corpus.targets.tobytes()).hexdigest()
    settings: dict[str, Any] = json.loads(json.dumps(values, default=lambda path: str(path.absolute())))
    return settings


def check_unchanged(run: Run, settings: dict[str, Any], labels: tuple[str, ...]) -> None:
    """Refuse to resume `run` with other data or flags. A flag that is not given keeps the value that it came to."""
    changes = [
        "the images or labels" if name == "data_hash" else f"--{name.replace('_', '-')} (it was {was})"
        for name, value in settings.items()
        if name not in MAY_CHANGE and (was := ({"good": []} | run.settings).get(name, value)) != value
        if value is not None or name not in OPEN
    ]
    if run.labels != labels:
        changes.append("the names of the classes")
    if changes:
        changed = ", ".join(changes)
        raise KcnnError(f"{run.folder} cannot resume, since these changed: {changed}. Or start anew with --overwrite.")
