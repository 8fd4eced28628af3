"""Finding a run's data. The run records paths relative to itself, so that a project can be moved or copied."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any

from kcnn.files import relative_path

PATH_SETTINGS = ("data", "unlabeled", "more_labels", "images", "empty", "init", "tuned")
_LEVELS = 3
"""The project's folder is sought at most this many levels above the run."""
_COMPARED = 100


def with_paths(settings: dict[str, Any], change: Callable[[str], Path | str]) -> dict[str, Any]:
    """Return the settings with `change` applied to every path in them."""

    def changed(value: Any) -> Any:
        return [*map(changed, value)] if isinstance(value, list | tuple) else str(change(str(value)))

    return settings | {name: changed(settings[name]) for name in PATH_SETTINGS if settings.get(name)}


def recorded(settings: dict[str, Any], home: Path) -> dict[str, Any]:
    """Return the settings with every path made relative to the run's folder `home`."""
    return with_paths(settings, lambda path: relative_path(Path(path), home))


def find(path: str, home: Path, trained_in: str | None) -> Path:
    """Return where a recorded path leads from the run's folder `home`, or else from the folder that it trained in."""
    if Path(path).is_absolute() or PureWindowsPath(path).is_absolute():
        return _beside(path, home)
    places = [Path(os.path.normpath(start / path)) for start in (home.resolve(), Path(trained_in or home))]
    return next((place for place in places if os.access(place, os.F_OK)), places[0])


def _beside(recorded: str, home: Path) -> Path:
    """Find an absolute path of format 1 or 2 in a project that was moved or copied, by the end of that path."""
    old = Path(recorded)
    names = (old if old.is_absolute() else PureWindowsPath(recorded)).parts[1:]
    for start in range(len(names)):
        for folder in home.resolve().parents[:-1][:_LEVELS]:
            with suppress(OSError):
                new = folder.joinpath(*names[start:])
                if new.exists() and (not os.access(old, os.F_OK) or (_is_copy(new, old) and _has_left(home, old, new))):
                    return new
    return old


def _has_left(home: Path, old: Path, new: Path) -> bool:
    """Return whether the run is nearer to `new` than to `old`."""
    steps = [len(Path(relative_path(path, home)).parts) for path in (new, old)]
    return steps[0] < steps[1]


def _is_copy(new: Path, old: Path) -> bool:
    """Return whether most of the first files of `old` are in `new` too, with the same sizes."""
    files = [file.relative_to(old) for file in islice(_files(old), _COMPARED)]
    same = [(new / file).is_file() and (new / file).stat().st_size == (old / file).stat().st_size for file in files]
    return 2 * sum(same) > len(same)


def _files(path: Path) -> Iterator[Path]:
    return (file for file in ([path] if path.is_file() else path.rglob("*")) if file.is_file())
