"""The words of the commands that go on from a run. `kcnn.shell.command` writes them for a shell."""

from dataclasses import fields
from itertools import chain, count
from pathlib import Path
from typing import Any

from kcnn.settings import TrainSettings
from kcnn.trainer.auto.planning import OPEN
from kcnn.trainer.runs.run import Run

Words = tuple[object, ...]


def free_name(run: Run, stem: str, extension: str) -> str:
    """Return a file's name that is free here and beside the run."""
    names = chain([f"{stem}.{extension}"], (f"{stem}-{n}.{extension}" for n in count(2)))
    places = Path(), run.home.absolute().parent
    return next(name for name in names if not any((place / name).exists() for place in places))


def export_words(run: Run, stem: str = "model") -> Words:
    """Return the command that exports the run to a new file."""
    return "export", run.home, "--out", free_name(run, stem, "onnx")


def train_again(run: Run, **changes: Any) -> Words:
    """Return the command that trains into a new folder with the run's flags and these `changes`.

    A flag that the user left to its default is left out, so that the new run chooses its value again.
    """
    left_open = run.metrics.get("left_open", OPEN)
    asked = {name: value for name, value in run.settings.items() if name not in left_open} | changes
    folder = run.home.absolute()
    out = next(path for n in count(2) if not (path := folder.with_name(f"{folder.name}-{n}")).exists())
    words: list[object] = ["train", Path(asked["data"]) if asked["data"] else "DATA", "--out", out]
    for field in fields(TrainSettings):
        value, flag = asked.get(field.name), field.name.replace("_", "-")
        values = tuple(value) if isinstance(value, list | tuple) else (value,)
        if value is None or field.default in (value, values):
            continue
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            for each in values:
                words += [f"--{flag}", Path(each) if "Path" in str(field.type) else each]
    return tuple(words)
