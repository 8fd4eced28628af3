"""Settings and paths as a report shows them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cyclopts

from kcnn.files import relative_path
from kcnn.settings import TrainSettings


def given_flags(asked: TrainSettings, recorded: dict[str, Any], shown: Callable[[str], str]) -> list[tuple[str, str]]:
    """Return each flag that was `asked` for, as it would be typed with its `recorded` value, and the flag's help."""
    app, usual, rows = cyclopts.App(default_command=TrainSettings), TrainSettings(), []
    for argument in app.assemble_argument_collection(parse_docstring=True):
        name, flag = argument.field_info.name, argument.name
        if getattr(asked, name) == getattr(usual, name):
            continue
        if isinstance(value := recorded[name], bool):
            typed = flag if value else flag.replace("--", "--no-")
        else:
            typed = " ".join(f"{flag} {shown(str(each))}" for each in (value if isinstance(value, list) else [value]))
        rows.append((typed, argument.parameter.help or ""))
    return rows


def without_absolute_path(text: str, folder: Path) -> str:
    """Make a path in `text` relative to the run folder, since a report is shared. A prefix such as `hf:` stays."""
    found = re.fullmatch(r"((?:[a-z]{2,}:)*)(.*)", text, re.DOTALL)
    assert found
    prefix, path = found[1], Path(found[2])
    return prefix + relative_path(path, folder) if path.is_absolute() else text
