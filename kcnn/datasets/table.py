"""A table of images and labels, whichever kind of file it came from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kcnn.errors import KcnnError
from kcnn.images.formats import SUFFIXES
from kcnn.images.sources import split_frame
from kcnn.text import tidy
from kcnn.video.files import CLIP_SUFFIXES

Row = tuple[int, Sequence[Any]]
"""A row's number in the file, and one cell for each column."""


@dataclass(frozen=True)
class Table:
    """The header and the unparsed cells of a CSV, JSON or Parquet file."""

    path: Path
    header: Sequence[str]
    rows: Sequence[Row]
    unit: str = "line"
    """The word for what the row numbers count, for error messages."""
    marked: Mapping[str, str] = field(default_factory=dict)
    """The columns that the file itself marks as holding the "path" or the "label"."""
    quoted: bool = False
    """Whether the format encloses cells in double quotes, so that a stray quote can join rows."""

    def error(self, number: int, problem: str) -> KcnnError:
        return KcnnError(f"{self.path}, {self.unit} {number}: {problem}")


class Verbatim(str):
    """A cell that is known to be text, even if it looks like a list."""


def column_key(name: str) -> str:
    """Return a column's name in the form that is compared, which ignores case, spaces and separators."""
    return re.sub(r"[\s_\-#]", "", tidy(name) or "").casefold()


def is_url(cell: str) -> bool:
    return re.match(r"\s*[a-zA-Z][a-zA-Z0-9+-]+://", cell) is not None


def names_image(cell: str) -> bool:
    """Return whether the cell ends in the suffix of an image or a clip, or in a frame's number."""
    suffix = "." + cell.strip().rpartition(".")[2].lower()
    return split_frame(cell.strip())[1] is not None or ("." in cell and (suffix in SUFFIXES or suffix in CLIP_SUFFIXES))
