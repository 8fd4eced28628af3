"""Reading the tags of CVAT's own export, "CVAT for images", as a table."""

from pathlib import Path
from xml.etree import ElementTree

from kcnn.datasets.columns import ColumnError
from kcnn.datasets.splits import named_splits
from kcnn.datasets.table import Row, Table, Verbatim

CVAT_FILE = "annotations.xml"
_FRAME_SUFFIXES = ("", ".PNG", ".png", ".jpg")
"""The XML names a video's frames without their suffix."""


def read_cvat(path: Path, content: bytes) -> Table:
    """Return a row for each image, with its tags as the label. An image with no tag is unlabelled."""
    try:
        images = ElementTree.fromstring(content).findall("image[@name]")
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise ColumnError(f"{path} is not well-formed XML ({error}). Export it again.") from error
    if not any(image.find("tag") is not None for image in images):
        raise ColumnError(
            f"{path} has no tags for whole images, and kcnn does not learn from boxes or outlines. "
            'Tag the images in CVAT and export them as "CVAT for images", or give class folders or a CSV.'
        )
    splits = named_splits({image.get("subset", "") for image in images}, exactly=True)
    rows: list[Row] = []
    for number, image in enumerate(images, 1):
        name, subset = image.attrib["name"], image.get("subset", "")
        # A project's export has a folder for each subset, and a task's has none.
        places = (f"images/{subset}/{name}" if subset else "", f"images/{name}")
        files = (place + suffix for place in places if place for suffix in _FRAME_SUFFIXES)
        file = next((file for file in files if (path.parent / file).is_file()), name)
        tags = [*dict.fromkeys(Verbatim(tag.get("label", "")) for tag in image.findall("tag"))]
        rows.append((number, [file, tags, splits.get(subset, "")]))
    return Table(path, ["path", "label", "split"], rows, unit="image")
