"""Settings and paths as a report shows them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kcnn.files import relative_path


def settings_as_text(settings: dict[str, Any], shown: Callable[[str], str]) -> dict[str, str]:
    """Return the settings that have a value, as text, with `shown` applied to each of a value's items."""
    return {
        name: ", ".join(shown(str(each)) for each in (value if isinstance(value, list | tuple) else [value]))
        for name, value in settings.items()
        if value not in (None, [])
    }


def without_absolute_path(text: str, folder: Path) -> str:
    """Make a path in `text` relative to the run folder, since a report is shared. A prefix such as `hf:` stays."""
    found = re.fullmatch(r"((?:[a-z]{2,}:)*)(.*)", text, re.DOTALL)
    assert found
    prefix, path = found[1], Path(found[2])
    return prefix + relative_path(path, folder) if path.is_absolute() else text
