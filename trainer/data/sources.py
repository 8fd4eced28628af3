"""Gathering one list of images from the data set, --more-labels and --unlabeled."""

import functools
import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from kcnn.datasets import DataSettings, Example, read_dataset
from kcnn.datasets.clips import expand_example, has_given_group
from kcnn.datasets.example import Split, combine_chosen, identity, path_order
from kcnn.datasets.labels import CellError, text_of, unify_spellings
from kcnn.datasets.reading import with_pattern_groups
from kcnn.errors import KcnnError
from kcnn.images.sources import Frame, path_of
from kcnn.text import counted, lines, some, tidy

log = logging.getLogger(__name__)


Pair = tuple[Path | str | NDArray[Any], str | int | None]
"""An image's path or array, and its label."""
Data = Path | str | Iterable[Example | Pair | Path | str]


def gather(data: Data, settings: DataSettings) -> list[Example]:
    """Return each image that takes part in training or validation, once, in the order of the paths."""
    if isinstance(data, Path | str):
        examples, places = _read_main(Path(data), settings), [Path(data), *settings.unlabeled]
    else:
        items = data.items() if isinstance(data, Mapping) else data
        examples = [image for each in starmap(_example, enumerate(items)) for image in expand_example(each, settings)]
        examples, places = with_pattern_groups(examples, settings.group_pattern), [*settings.unlabeled]
    examples = unify_spellings(examples, ())
    for path in settings.more_labels:
        known = {example.label for example in examples if example.label}
        examples += unify_spellings(read_dataset(path, settings, strict=False, places=places), known)
    for path in settings.unlabeled:
        examples += read_dataset(path, settings, labelled=False, strict=False)
    examples = _merge(examples)
    _report_groups(examples)

    unused = ("test",) if settings.validation is None else ("test", "val")
    for split in unused:
        if count := sum(example.split == split for example in examples):
            log.info("The %s split (%s) takes no part in training.", split, counted(count))
    return [example for example in examples if example.split not in unused]


def _example(number: int, item: Any) -> Example:
    """Convert item `number` of a user's list: an `Example`, a pair of an image and its label, or a path alone."""
    if isinstance(item, Example):
        example = item
    elif isinstance(item, str | os.PathLike):
        example = Example("", Path(item))
    elif isinstance(item, tuple | list | np.ndarray) and len(item) == 2:
        example = Example("", item[0], item[1])
    else:
        raise KcnnError(f"Item {number} of the data is {repr(item)[:80]}. Give pairs such as ('a.jpg', 'cat').")
    source: Any = example.source
    label: Any = example.label
    if isinstance(source, str | os.PathLike):
        source = Path(source)
    elif not isinstance(source, np.ndarray | Frame):
        raise KcnnError(f"Item {number} of the data has a {type(source).__name__} for its image. Give a path or array.")
    try:
        label = label.tolist() if hasattr(label, "tolist") else label  # This unwraps NumPy's and PyTorch's numbers.
        # pandas writes a missing value as <NA>.
        label, group = (None if str(v) == "<NA>" else tidy(text_of(v)) for v in (label, example.group))
    except CellError as error:
        raise KcnnError(f"Item {number} of the data: {error}") from error
    name = str(example.name or path_of(source) or f"item {number:07}")
    return replace(example, name=name, source=source, label=label, group=group)


def _read_main(path: Path, settings: DataSettings) -> list[Example]:
    """Read the data set at `path`. A subfolder that is also given as --unlabeled is not a class."""
    pools = {pool.absolute().name for pool in settings.unlabeled if pool.absolute().parent.resolve() == path.resolve()}
    examples = read_dataset(path, settings)
    return [replace(example, label=None) if example.label in pools else example for example in examples]


def _merge(examples: list[Example]) -> list[Example]:
    """Return one entry for each file, sorted by path. The last label wins, and a val or test split wins over train."""
    real_folder = functools.cache(os.path.realpath)
    merged: dict[str, Example] = {}
    relabelled = []
    for number, example in enumerate(examples):
        source, key = example.source, identity(example, real_folder)
        earlier = merged.get(key)
        if earlier and isinstance(source, np.ndarray) and not np.array_equal(source, np.asarray(earlier.source)):
            key += f"\0{number:012}"  # These are different arrays with the same name.
        elif earlier:
            if earlier.label and example.label and earlier.label != example.label:
                relabelled.append(f"{earlier.name} ({earlier.label}, then {example.label})")
            example = replace(
                earlier,
                label=example.label or earlier.label,
                group=earlier.group or example.group,
                # Correcting a label does not change how its image was chosen for labelling.
                chosen=earlier.chosen
                if earlier.label and example.label
                else combine_chosen(earlier.chosen, example.chosen),
                split=max(earlier.split, example.split, key=get_args(Split).index),
            )
        merged[key] = example
    if relabelled:
        log.warning("The same file is under different labels, of which the last counts:%s", lines(relabelled))
    return [merged[key] for key in sorted(merged, key=path_order)]


def _report_groups(examples: list[Example]) -> None:
    """Warn of images that have no group while others do, and of groups in both the train and the test split."""
    trained = {example.group for example in examples if example.group and example.split == "train"}
    if not trained:
        return
    loose = [example.name for example in examples if not example.group]
    if loose and any(map(has_given_group, examples)):
        log.warning("In no group, and so free to fall on either side of the split: %s", some(loose, 3))
    if shared := sorted(trained & {example.group for example in examples if example.split == "test"}):
        log.warning("These groups are in both the train and the test split, which flatters a test: %s", some(shared))
