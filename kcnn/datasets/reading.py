"""Telling the kinds of data set apart."""

from pathlib import Path

from kcnn.datasets.example import Example
from kcnn.datasets.folders import read_folder
from kcnn.datasets.idx import find_idx, read_idx
from kcnn.datasets.settings import Layout
from kcnn.datasets.tables import read_csv
from kcnn.errors import KcnnError
from kcnn.images.formats import is_image

_KINDS = "Give a folder of class folders, a CSV of paths and labels, or a folder of IDX files."


def read_dataset(
    path: Path | str, layout: Layout | None = None, *, labelled: bool = True, strict: bool = True
) -> list[Example]:
    """List a folder of class folders, a CSV or IDX files. No image file is decoded yet.

    With `labelled=False` no labels are needed, and any that are there are ignored. With `strict=False` the
    `layout` is another data set's: a CSV that lacks its columns may have the usual ones.
    """
    path, layout = Path(path), layout or Layout()
    if not path.exists():
        raise KcnnError(f"{path} does not exist. {_KINDS}")
    if files := find_idx(path):
        examples = [example for file in files for example in read_idx(file, labelled)]
    elif path.is_dir():
        examples = read_folder(path, layout.group_by_subfolder, labelled)
        if strict and examples and layout.group_by_subfolder and not any(example.group for example in examples):
            raise KcnnError(f"--group-by-subfolder needs CLASS/GROUP/image, and {path} has no such subfolders.")
        if strict and (column := layout.path_column or layout.label_column or layout.group_column):
            raise KcnnError(f"{path} is a folder, and has no column {column!r}. Give the CSV file itself.")
    elif is_image(path):
        raise KcnnError(f"{path} is one image, not a data set. {_KINDS}")
    else:
        examples = read_csv(path, layout, labelled, strict)
    if not examples:
        raise KcnnError(f"{path} has no images. {_KINDS}")
    return examples
