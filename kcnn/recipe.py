"""The preprocessing settings that turn a file into a model's input. They are saved with runs and exported models."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, get_args

Fit = Literal["stretch", "crop", "pad"]
Region = tuple[float, float, float, float]
Levels = tuple[float, float]
Bands = tuple[int, ...] | None
MAX_SIDE = 4096
MAX_BAND = 9999
BATCH_PIXELS = 2**22
"""A network needs up to about 150 bytes for each pixel of a batch, so a batch of large frames is cut to this many."""


def batch_limit(height: int, width: int) -> int:
    """Return the most images of this size that a network should run at once."""
    return max(1, BATCH_PIXELS // (height * width))


@dataclass(frozen=True)
class Recipe:
    """How an image is decoded, cropped and resized. docs/images.md gives the steps in full.

    A field with only one possible value is stored to tell other runtimes what to do.
    """

    height: int
    width: int
    channels: int = 3
    """The number of channels: 3 for RGB, or 1 for grey, which is 0.299 R + 0.587 G + 0.114 B."""
    fit: Fit = "stretch"
    region: Region | None = None
    """The left, top, right and bottom of the part that is used, as shares of the upright image's sides."""
    levels: Levels | None = None
    """The values that become 0 and 255 in an image of over 8 bits. None for the whole range of its type."""
    background: tuple[int, int, int] = (255, 255, 255)
    """The colour that fills transparent pixels and padding."""
    jpeg_reduction: int = 8
    """A JPEG may be decoded at 1/2, 1/4 or 1/8 of its size, down to 1 / this, if no side then needs enlarging."""
    orientation: Literal["exif"] = "exif"
    colour_space: Literal["srgb"] = "srgb"
    resample: Literal["bilinear-antialias"] = "bilinear-antialias"
    bands: Bands = ()
    """Which one or three of a file's channels to use, counted from 1 through all its pages.

    If the tuple is empty, a file with extra pages or channels is refused. None marks a recipe that was stored without
    this field, whose model was trained on each file's first page.
    """

    def __post_init__(self) -> None:
        left, top, right, bottom = self.region or (0, 0, 1, 1)
        black, white = self.levels or (0, 1)
        valid = {
            "height": _is_int_in(self.height, 1, MAX_SIDE),
            "width": _is_int_in(self.width, 1, MAX_SIDE),
            "channels": _is_int_in(self.channels, 1, 3) and self.channels != 2,
            "fit": self.fit in get_args(Fit),
            "region": 0 <= left < right <= 1 and 0 <= top < bottom <= 1,
            "levels": -math.inf < black < white < math.inf,
            "background": len(self.background) == 3 and all(_is_int_in(value, 0, 255) for value in self.background),
            "jpeg_reduction": self.jpeg_reduction in (1, 2, 4, 8),
            "orientation": self.orientation == "exif",
            "colour_space": self.colour_space == "srgb",
            "resample": self.resample == "bilinear-antialias",
            "bands": not self.bands
            or (len(self.bands) in (1, 3) and all(_is_int_in(n, 1, MAX_BAND) for n in self.bands)),
        }
        for name, is_valid in valid.items():
            if not is_valid:
                raise ValueError(f"a recipe's {name} cannot be {getattr(self, name)!r}")

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if (key, value) != ("bands", None)}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Rebuild the result of `to_dict`. Raises TypeError or ValueError if a field is unknown or invalid."""
        fields = {key: tuple(value) if isinstance(value, list) else value for key, value in dict(fields).items()}
        fields.setdefault("bands", None)
        return cls(**fields)


def _is_int_in(value: object, least: int, most: int) -> bool:
    return isinstance(value, int) and least <= value <= most
