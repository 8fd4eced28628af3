"""One entry of a data set, and the rules for comparing, sorting and merging entries."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

from kcnn.images.sources import Source, path_of, split_frame
from kcnn.text import natural_key

Split = Literal["train", "val", "test"]


@dataclass(frozen=True, slots=True)
class Example:
    """One image of a data set, with its label if it has one."""

    name: str
    """The path as it is shown to the user."""
    source: Source = field(compare=False)
    label: str | None = None
    """The image's class, or None for an unlabelled image."""
    group: str | None = None
    """A camera, lot or person, whose images stay on one side of a split."""
    split: Split = "train"
    chosen: str | None = None
    """How kcnn picked the image to be labelled, from a table's `chosen` column. None if the user picked it."""


def identity(example: Example, real_folder: Callable[[str], str] = os.path.realpath) -> str:
    """Return one spelling of the image's path: links to folders are resolved, and a link to a file is not.

    For many images, pass one `functools.cache(os.path.realpath)`, so that each folder is resolved once.
    """
    folder, separator, name = str(path_of(example.source) or example.name).rpartition(os.sep)
    return real_folder(folder + separator) + os.sep + name


def path_order(path: str) -> str:
    """Return a key that sorts paths by name, and a clip's frames by number, so that a clip is decoded in one pass."""
    file, place = split_frame(path) if "#" in path else (path, None)
    return path if place is None else f"{file}#frame={place.number:09}{place.box or ''}"


def combine_chosen(*chosen: str | None) -> str | None:
    """Return how an image was chosen, given several steps of choosing. It is "random" only if every step was."""
    return min(filter(None, chosen), key=lambda how: how == "random", default=None)


def combine_splits(*splits: Split) -> Split:
    """Return the split of an image that two sources place differently: test wins over val, and val over train."""
    return max(splits, key=get_args(Split).index)


def in_order(labels: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct labels in natural order, with 2 before 10."""
    return tuple(sorted(set(labels), key=natural_key))
