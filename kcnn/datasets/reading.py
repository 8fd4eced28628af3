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


def read_dataset(path: Path | str, layout: Layout | None = None, *, labelled: bool = True) -> list[Example]:
    """List a folder of class folders, a CSV or IDX files. No image file is decoded yet.

    With `labelled=False` no labels are needed, and any that are there are ignored.
    """
    path, layout = Path(path), layout or Layout()
    if not path.exists():
        raise KcnnError(f"{path} does not exist. {_KINDS}")
    if files := find_idx(path):
        examples = [example for file in files for example in read_idx(file, labelled)]
    elif path.is_dir():
        examples = read_folder(path, layout, labelled)
    elif is_image(path):
        raise KcnnError(f"{path} is one image, not a data set. {_KINDS}")
    else:
        examples = read_csv(path, layout, labelled)
    if not examples:
        raise KcnnError(f"{path} has no images. {_KINDS}")
    return examples
