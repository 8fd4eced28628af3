"""Finding and reading the data that a finished run was trained on."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from kcnn.datasets import DataSettings
from kcnn.errors import KcnnError
from kcnn.text import some
from kcnn.trainer.data import Corpus, prepare
from kcnn.trainer.data.sources import Data
from kcnn.trainer.runs import places
from kcnn.trainer.runs.run import Run

log = logging.getLogger(__name__)


def reopen(run: Run, data: Data | None = None, unlabeled: Sequence[Path] = (), **changes: Any) -> Corpus:
    """Return the run's images as they are now. `data`, `unlabeled` and the `changes` override the run's settings."""
    source, settings = data_of(run, data, unlabeled, **changes)
    seed, recipe = run.settings["seed"], run.recipe
    corpus, _ = prepare(
        source, settings, seed=seed, default_size=lambda h, w: (h, w), recipe=recipe, hold_out=False, good=run.good
    )
    if not data and not set(corpus.labels) & set(run.labels):
        raise KcnnError(
            f"{source} has the classes {some(corpus.labels)}, and {run.folder} has none of them. "
            "If the run's data has moved, give --data."
        )
    return corpus


def data_of(
    run: Run, data: Data | None = None, unlabeled: Sequence[Path] = (), **changes: Any
) -> tuple[Data, DataSettings]:
    """Return the run's data set and its `DataSettings`, as they can be found now.

    `data`, `unlabeled` and each of `changes` that is not None replace the run's own values. `region` and `bands` cannot
    change, and raise KcnnError. Further images or labels that no longer exist are left out with a warning.
    """
    if fixed := [f"--{name}" for name in ("region", "bands") if name in changes]:
        raise KcnnError(f"{run.folder} is a run, and reads images as it was trained to. Leave out {some(fixed)}.")
    if not data:
        data = run.settings["data"]
        if data is None:
            raise KcnnError(f"{run.folder} was trained on a list of images, not on a path. Give them again as `data`.")
        if not Path(data).exists():
            raise KcnnError(f"{run.folder} was trained on {data}, which does not exist. If it moved, give --data.")
    given = {name: value for name, value in changes.items() if value is not None}
    if given.get("group_pattern"):
        given = {"group_column": None, "group_by_subfolder": False} | given
    values = places.with_paths(run.settings, lambda path: relocated(run, path, data)) | given
    settings = DataSettings(**{f.name: values[f.name] for f in fields(DataSettings) if f.name in values})

    def present(flag: str, paths: Sequence[Path]) -> tuple[Path, ...]:
        for path in paths:
            if not path.exists():
                log.warning("%s was trained with %s %s, which does not exist. It is left out.", run.folder, flag, path)
        return tuple(path for path in paths if path.exists())

    images = present("--images", [settings.images] if settings.images else [])
    return data, replace(
        settings,
        images=images[0] if images else None,
        unlabeled=tuple(unlabeled) or present("--unlabeled", settings.unlabeled),
        more_labels=present("--more-labels", settings.more_labels),
    )


def relocated(run: Run, path: Path | str, data: Data | None = None) -> Path:
    """Return the present place of a path that the run recorded, either absolute or relative to the run folder.

    `data` is the new place of the run's data set. Files in or near the old place are assumed to have moved with it.
    """
    old, text = run.settings.get("data"), os.fspath(path)
    found = run.find(text)
    if old and isinstance(data, Path | str):
        with suppress(ValueError):  # On Windows, `relpath` fails for a path on another drive.
            moved = os.path.normpath(Path(data).absolute() / os.path.relpath(found, old))
            if os.access(moved, os.F_OK):
                return Path(moved)
    return found
