"""A table of images and labels, whichever kind of file it came from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kcnn.datasets.clips import clip_suffixes
from kcnn.errors import KcnnError
from kcnn.images.formats import SUFFIXES
from kcnn.images.sources import split_frame
from kcnn.text import tidy

Row = tuple[int, Sequence[Any]]
"""Its number in the file, and one cell for each column."""


@dataclass(frozen=True)
class Table:
    path: Path
    header: Sequence[str]
    rows: Sequence[Row]
    unit: str = "line"
    """What the rows' numbers count."""
    marked: Mapping[str, str] = field(default_factory=dict)
    """The column that the file itself marks as holding the "path" or the "label"."""
    quoted: bool = False
    """Whether double quotes enclose its cells, so that a stray one joins rows."""

    def error(self, number: int, problem: str) -> KcnnError:
        return KcnnError(f"{self.path}, {self.unit} {number}: {problem}")


class Verbatim(str):
    """A cell that is known to be text, even if it looks like a list."""


def key(name: str) -> str:
    """A column's name in the form in which it is compared."""
    return re.sub(r"[\s_\-#]", "", tidy(name) or "").casefold()


def is_url(cell: str) -> bool:
    return re.match(r"\s*[a-zA-Z][a-zA-Z0-9+-]+://", cell) is not None


def names_image(cell: str) -> bool:
    """Whether it has the suffix of an image or a clip."""
    suffix = "." + split_frame(cell.strip())[0].rpartition(".")[2].lower()
    return "." in cell and (suffix in SUFFIXES or suffix in clip_suffixes())
