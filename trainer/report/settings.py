"""Settings and paths as a report shows them."""

import re
from functools import partial
from pathlib import Path

import cyclopts

from kcnn.files import relative_path
from kcnn.settings import TrainSettings
from kcnn.trainer.runs.run import Run


def given_flags(asked: TrainSettings, run: Run) -> list[tuple[str, str]]:
    """Return each flag that was `asked` for, as it would be typed in the folder that holds the run, and its help."""
    shown = partial(without_absolute_path, folder=run.home.absolute().parent)
    app, usual, rows = cyclopts.App(default_command=TrainSettings), TrainSettings(), []
    for argument in app.assemble_argument_collection(parse_docstring=True):
        name, flag = argument.field_info.name, argument.name
        if getattr(asked, name) == getattr(usual, name):
            continue
        if isinstance(value := run.settings[name], bool):
            typed = flag if value else flag.replace("--", "--no-")
        else:
            typed = " ".join(f"{flag} {shown(str(each))}" for each in (value if isinstance(value, list) else [value]))
        rows.append((typed, argument.parameter.help or ""))
    return rows


def without_absolute_path(text: str, folder: Path) -> str:
    """Make a path in `text` relative to `folder`, since a report is shared. A prefix such as `hf:` stays."""
    found = re.fullmatch(r"((?:[a-z]{2,}:)*)(.*)", text, re.DOTALL)
    assert found
    prefix, path = found[1], Path(found[2])
    return prefix + relative_path(path, folder) if path.is_absolute() else text
