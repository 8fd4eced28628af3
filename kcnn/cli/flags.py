"""Flags that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kcnn.parts.settings import PartSettings
from kcnn.thresholds import Goal


@dataclass(frozen=True, kw_only=True)
class PileSettings(PartSettings):
    """The fields of `DataSettings` that `kcnn label` and `kcnn suggest` offer."""

    unlabeled: tuple[Path, ...] = ()
    """Further images to label. For a run, they stand in place of its own. May be repeated."""
    more_labels: tuple[Path, ...] = ()
    """A table or class folders of images that have labels already. May be repeated."""
    group_pattern: str | None = None
    """Take each image's group from its file name, as `kcnn train` does."""
    group_by_subfolder: bool = False
    """Take each image's group from its subfolder."""
    region: str | None = None
    """Use only this part of each image of a pile, as `kcnn train` does."""
    bands: str | None = None
    """The band, or three, to use of a pile's files that have several, as `kcnn train` does."""


PileFlags = Annotated[PileSettings | None, Parameter(name="*")]
GoalFlags = Annotated[Goal | None, Parameter(name="*")]
