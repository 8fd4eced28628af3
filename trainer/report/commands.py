"""Writing `kcnn` commands that the user can paste into a shell."""

import os
import shlex
import subprocess
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any

from kcnn.files import relative_path
from kcnn.settings import TrainSettings
from kcnn.trainer.auto.planning import OPEN
from kcnn.trainer.runs.run import Run


def command(*words: object) -> str:
    """Return a command, quoted for this system's shell. Paths are made relative, since a report may be shared."""
    texts = ["kcnn", *(str(_nearby(word) if isinstance(word, Path) else word) for word in words)]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)


def train_again(run: Run, **changes: Any) -> str:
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
    return command(*words)


def _nearby(path: Path) -> str:
    """Return the path relative to the current folder, in a form that cannot be taken for a flag."""
    near = relative_path(path, Path.cwd())
    return f"./{near}" if near.startswith("-") else near
