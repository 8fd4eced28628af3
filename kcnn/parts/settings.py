"""The user's choices about `--parts`, which `predict`, `suggest`, `label` and `train` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kcnn.errors import KcnnError


@dataclass(frozen=True, kw_only=True)
class PartSettings:
    """Whether a video is cut into the parts that pass, and what it shows when none does."""

    parts: bool = False
    """Take one image of each part that passes in a clip, or in an unlabelled folder of numbered frames."""
    empty: Path | None = None
    """With --parts, an image, a clip or a CLIP#frame=N of the scene with no part in it. By default the first frame."""

    def __post_init__(self) -> None:
        if self.empty is not None:  # Settings loaded from JSON hold text.
            object.__setattr__(self, "empty", Path(self.empty))
        if self.empty and not self.parts:
            raise KcnnError("--empty goes with --parts.")


@dataclass(frozen=True, kw_only=True)
class StationSettings(PartSettings):
    """How `kcnn predict` gives one verdict for each part."""

    parts: bool = False
    """Print one row for each part that passes in a clip, in front of a camera, or in a folder of numbered frames."""
    cut_out: Annotated[bool | None, Parameter(negative="--no-cut-out")] = None
    """With --parts, show the model each part cut out of its frame, or with --no-cut-out the whole frame. By default it
    sees whole frames if it was trained on images of their shape."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cut_out is not None and not self.parts:
            raise KcnnError("--cut-out and --no-cut-out go with --parts.")
