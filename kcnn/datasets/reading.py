"""Reading any data set: deciding whether it is a folder, a table, a clip or IDX files, and listing its examples."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kcnn.datasets.clips import expand_example
from kcnn.datasets.example import Example
from kcnn.datasets.folders import list_data, note_left_out, read_folder
from kcnn.datasets.idx import find_idx, read_idx
from kcnn.datasets.label_files import is_label_file, is_sheet, read_shards, with_label_files
from kcnn.datasets.settings import Layout
from kcnn.datasets.table_reading import read_table
from kcnn.errors import KcnnError
from kcnn.images.formats import is_image
from kcnn.text import counted, some, tidy
from kcnn.video.files import is_clip

log = logging.getLogger(__name__)

_ADVICE = "Give a folder of class folders, a table of images and labels (CSV, JSON or Parquet), or IDX files."
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet")


def read_dataset(
    path: Path | str,
    layout: Layout | None = None,
    *,
    labelled: bool = True,
    strict: bool = True,
    places: Sequence[Path] = (),
) -> list[Example]:
    """Return the examples in a folder of images, a table, a clip or IDX files.

    With `labelled=False` no labels are needed, and any that are there are ignored. Pass `strict=False` when `layout`
    was given for another data set: a table that lacks the layout's columns may then use the usual names. `places` are
    more folders in which to look for the moved images of a table that kcnn wrote.
    """
    path, layout = Path(path), layout or Layout()
    if not path.exists():
        raise KcnnError(f"{path} does not exist. {_ADVICE}")
    if layout.images and not layout.images.is_dir():
        raise KcnnError(f"--images is {layout.images}, which is not a folder. Give the folder that holds the images.")
    if files := find_idx(path):
        examples = [example for file in files for example in read_idx(file, labelled)]
    elif path.is_dir():
        examples = _read_directory(path, layout, labelled, strict)
    elif is_clip(path):
        examples = [*expand_example(Example(str(path), path), layout)]
    elif is_image(path):
        raise KcnnError(f"{path} is one image, not a data set. {_ADVICE}")
    else:
        examples = read_table(path, layout, labelled, strict, places)
    if not examples:
        parts = "Check that its first frame shows no part, or give an image of the empty scene with --empty."
        raise KcnnError(f"{path} shows no whole part. {parts}" if layout.parts else f"{path} has no images. {_ADVICE}")
    return with_pattern_groups(examples, layout.group_pattern, strict)


def _read_directory(root: Path, layout: Layout, labelled: bool, strict: bool) -> list[Example]:
    """Read a folder, whose labels come from its class folders, from label files in it, or from Parquet shards."""
    images, others = list_data(root)
    examples = read_folder(root, images, layout, labelled)
    tables = [file for file in others if is_label_file(file) and (labelled or not images)]
    shards = [file for file in others if file.suffix.lower() == ".parquet" and not is_label_file(file)]
    has_own_images = len({example.label for example in examples} - {None}) > 1 if labelled else bool(images)
    if labelled and not (tables or has_own_images):  # `kcnn label` may have saved its labels in the folder.
        tables = [file for file in others if file.parent == root and is_sheet(file)]
    if shards and not tables and not has_own_images:
        inside = read_shards(root, shards, layout, labelled, strict)
        if unlisted := sorted({example.name for example in examples} - {example.name for example in inside}):
            log.warning("Left out %s that no Parquet file lists: %s", counted(len(unlisted)), some(unlisted))
        return inside

    note_left_out([file for file in others if not is_label_file(file) and not is_sheet(file)])
    if tables and labelled:
        examples = with_label_files(examples, tables, layout, strict)
    elif strict and (layout.names_a_column or layout.images):
        raise KcnnError(
            f"{root} is a folder, and --images and the column flags are for a table. Give the CSV file itself."
        )
    elif labelled and (unused := [str(file) for file in others if file.suffix.lower() in _TABLE_SUFFIXES]):
        log.warning("The folders' names are the classes. If the labels are in %s, give that file.", some(unused, 3))
    if strict and examples and layout.group_by_subfolder and not any(example.group for example in examples):
        raise KcnnError(f"--group-by-subfolder needs CLASS/GROUP/image, and {root} has no such subfolders.")
    loose = [example.name for example in examples if example.label is None]
    if labelled and 0 < len(loose) < len(examples):
        reason = "Given no label" if tables else "In no class folder"
        log.warning("%s, and so unlabelled: %s (%s)", reason, counted(len(loose)), some(loose))
    return examples


def with_pattern_groups(examples: Sequence[Example], pattern: str | None, strict: bool = True) -> list[Example]:
    """Put each example in the group that `pattern` finds in its name, and leave the other examples as they are.

    With `strict`, a pattern that fits no name is refused.
    """
    if not pattern or not examples:
        return list(examples)
    expression, has_folders = re.compile(pattern), "/" in pattern.replace("[^/]", "")
    groups = []
    for example in examples:
        path = Path(example.name)
        match = expression.search(path.as_posix() if has_folders else path.name)
        groups.append(match and tidy(" ".join(match.groups("") or [match[0]])))
    if strict and not any(groups):
        names = some([Path(example.name).name for example in examples], 3)
        raise KcnnError(f"--group-pattern {pattern} fits none of the file names, such as {names}.")
    if strict:
        log.info("--group-pattern makes %s.", counted(len(set(groups) - {None}), "group"))
    return [replace(e, group=group) if group else e for e, group in zip(examples, groups, strict=True)]
