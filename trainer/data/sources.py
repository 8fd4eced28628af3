"""One list of images out of the data set, the further labels and the unlabelled images."""

import functools
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kcnn.datasets import DataSettings, Example, Layout, read_dataset
from kcnn.datasets.example import counted, some
from kcnn.errors import KcnnError

log = logging.getLogger(__name__)

_RESERVE = ("train", "val", "test")


def gather(data: Path | str | Sequence[Example], settings: DataSettings) -> list[Example]:
    """Each image that takes part, once, in the order of the paths."""
    examples = _read_main(Path(data), settings) if isinstance(data, Path | str) else list(data)
    for path in settings.more_labels:
        examples += _read_further(path, settings, labelled=True)
    for path in settings.unlabeled:
        examples += _read_further(path, settings, labelled=False)
    examples = _merge(examples)

    unused = ("test",) if settings.validation is None else ("test", "val")
    for split in unused:
        if count := sum(example.split == split for example in examples):
            log.info("The %s split (%s) takes no part in training.", split, counted(count))
    return [example for example in examples if example.split not in unused]


def _read_main(path: Path, settings: DataSettings) -> list[Example]:
    """The data set. A folder in it that is given as unlabelled is not a class."""
    pools = {pool.absolute().name for pool in settings.unlabeled if pool.absolute().parent.resolve() == path.resolve()}
    examples = read_dataset(path, settings)
    return [replace(example, label=None) if example.label in pools else example for example in examples]


def _read_further(path: Path, settings: DataSettings, labelled: bool) -> list[Example]:
    """A further source may have the data set's columns, or the usual ones, as a file from `kcnn suggest` has."""
    try:
        return read_dataset(path, settings, labelled=labelled)
    except KcnnError:
        return read_dataset(path, Layout(), labelled=labelled)


def _merge(examples: list[Example]) -> list[Example]:
    """Join the entries of each file: the last label wins, and so does a val or test split."""
    real_folder = functools.cache(os.path.realpath)
    merged: dict[tuple[str, str], Example] = {}
    relabelled = []
    for example in examples:
        folder, name = os.path.split(example.source if isinstance(example.source, Path) else example.name)
        key = (real_folder(folder), name)
        if not isinstance(example.source, Path):  # Arrays with one name are one image only if they are equal.
            while key in merged and memoryview(merged[key].source) != memoryview(example.source):
                key = (key[0], key[1] + " ")
        if earlier := merged.get(key):
            if earlier.label and example.label and earlier.label != example.label:
                relabelled.append(f"{earlier.name} ({earlier.label}, then {example.label})")
            example = replace(
                earlier,
                label=example.label or earlier.label,
                group=earlier.group or example.group,
                split=max(earlier.split, example.split, key=_RESERVE.index),
            )
        merged[key] = example
    if relabelled:
        log.warning("Listed under two labels, of which the last counts: %s", some(relabelled))
    return [merged[key] for key in sorted(merged)]
