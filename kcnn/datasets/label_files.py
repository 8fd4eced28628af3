"""Folders whose labels are in files: Hugging Face's `metadata.csv` or Parquet, Roboflow's CSV and CVAT's XML."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kcnn.datasets.columns import ONE_HOT_FILE, ColumnError
from kcnn.datasets.example import Example, combine_splits
from kcnn.datasets.labels import unify_spellings
from kcnn.datasets.settings import Layout
from kcnn.datasets.splits import named_splits
from kcnn.datasets.table_reading import read_table
from kcnn.datasets.xml_files import CVAT_FILE
from kcnn.errors import KcnnError
from kcnn.images.sources import file_of
from kcnn.text import counted, some

log = logging.getLogger(__name__)

_LABEL_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", ONE_HOT_FILE, CVAT_FILE)


def is_label_file(path: Path) -> bool:
    return path.name.lower() in _LABEL_FILES


def is_sheet(path: Path) -> bool:
    """Return whether the file is a table that kcnn wrote, judging by its header."""
    if path.suffix.lower() != ".csv" or not path.is_file():
        return False
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        return {"path", "label", "chosen", "content"} <= set(re.findall(r"\w+", file.readline(2**14)))
    return False


def with_label_files(examples: list[Example], files: Sequence[Path], layout: Layout, strict: bool) -> list[Example]:
    """Return a folder's examples with the labels from its label `files`, in place of the subfolders' names."""
    listed: list[Example] = []
    for file in files:
        try:
            listed += read_table(file, replace(layout, group_by_subfolder=False), True, strict)
        except ColumnError as error:  # The file may hold only captions, while the folders give the classes.
            if len({example.label for example in examples} - {None}) < 2 or (strict and layout.names_a_column):
                raise
            log.warning("%s Until then it is not used, and the folders' names are the classes.", error)
    if not listed:
        return examples

    own = {example.name: example for example in examples}
    listed = unify_spellings(listed, {example.label for example in examples if example.label})
    pairs = {(own[row.name].label, row.label) for row in listed if row.label and row.name in own}
    same_classes = _name_the_same_classes(pairs)
    if same_classes and (stale := [row.name for row in listed if _file_is_missing(row)]):
        log.warning("Left out %s whose file is gone: %s", counted(len(stale), "row"), some(stale))
        listed = [row for row in listed if not _file_is_missing(row)]
    message = "%s agrees with the folders, whose names are the classes." if same_classes else "The labels come from %s."
    log.info(message, some([str(file) for file in files]))

    merged = []
    for row in listed:
        found = own.get(row.name, row)
        split = combine_splits(found.split, row.split)
        label, group = (found if same_classes else row).label, row.group or found.group
        merged.append(replace(row, label=label, group=group, split=split))
    labels, names = {row.label for row in listed}, {row.name for row in listed}
    rest = [example for example in examples if example.name not in names]
    return merged + [e if same_classes or e.label in labels else replace(e, label=None) for e in rest]


def _file_is_missing(example: Example) -> bool:
    file = file_of(example.source)
    return file is not None and not file.exists()


def _name_the_same_classes(pairs: set[tuple[str | None, str]]) -> bool:
    """Return whether each (folder, label) pair agrees, or the labels merely number folders such as `cat` and `dog`."""
    folders, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
    numbered = all(folder and not re.search(r"\d", folder) and label.isdigit() for folder, label in pairs)
    one_to_one = len(folders) == len(labels) == len(pairs) > 1
    return bool(pairs) and (all(folder == label for folder, label in pairs) or (numbered and one_to_one))


def read_shards(root: Path, shards: Sequence[Path], layout: Layout, labelled: bool, strict: bool) -> list[Example]:
    """Read Parquet shards. A shard's split is in its name, as in `train-00000-of-00002.parquet`, or in its folder's."""
    in_folder = named_splits((shard.parent.name for shard in shards if shard.parent != root), exactly=True)
    names = {shard: shard.parent.name if shard.parent.name in in_folder else shard.stem for shard in shards}
    homes = {shard.parent.parent if shard.parent.name in in_folder else shard.parent for shard in shards}
    if len(homes) > 1:
        folders = some(sorted(map(str, homes)))
        raise KcnnError(
            f"{root} has Parquet files in several folders, which may be different data sets: {folders}. Give one."
        )
    splits = named_splits(names.values())
    if splits and (others := [str(shard) for shard in shards if names[shard] not in splits]):
        log.warning("These files name no split, and are taken as part of the train split: %s", some(others))
    return [
        replace(example, split=combine_splits(example.split, splits.get(names[shard], "train")))
        for shard in shards
        for example in read_table(shard, layout, labelled, strict)
    ]
