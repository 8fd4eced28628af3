"""Writing `kcnn` commands that the user can paste into a shell."""

import os
import shlex
import subprocess
from pathlib import Path

from kcnn.files import relative_path


def command(*words: object, folder: Path | None = None) -> str:
    """Return a command to run in `folder`, or else in the current folder, quoted for this system's shell.

    Paths are made relative, since a report may be shared.
    """
    texts = ["kcnn", *(_nearby(word, folder or Path.cwd()) if isinstance(word, Path) else str(word) for word in words)]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)


def flag(name: str, value: str) -> tuple[str, ...]:
    """Return the words for a flag whose value is the user's text, which may itself look like a flag."""
    return (f"--{name}={value}",) if value.startswith("-") else (f"--{name}", value)


def _nearby(path: Path, folder: Path) -> str:
    """Return the path relative to `folder`, in a form that cannot be taken for a flag."""
    near = relative_path(path, folder)
    return f"./{near}" if near.startswith("-") else near
