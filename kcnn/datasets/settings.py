"""The user's choices about a data set. The command line's flags and their help come from these classes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from kcnn.errors import KcnnError
from kcnn.images.geometry import Box, region_box
from kcnn.parts.settings import PartSettings
from kcnn.recipe import MAX_SIDE, Fit, Region


@dataclass(frozen=True, kw_only=True)
class Layout(PartSettings):
    """Where a data set keeps its paths, labels and groups."""

    path_column: str | None = None
    """The table's column of image paths. By default one named path, file, filename, image or the like."""
    label_column: str | None = None
    """The table's column of labels. By default one named label, class or category."""
    group_column: str | None = None
    """The table's column that names each image's camera, lot or person. By default one named group."""
    group_by_subfolder: bool = False
    """Take each image's group from its subfolder, as in CLASS/GROUP/image.jpg."""
    group_pattern: str | None = None
    """Take each image's group from its file name: what this regular expression matches, or the parts in its brackets.
    '(.*)_' makes one group of part7_1.jpg and part7_2.jpg. With a / in it, it sees the folders too."""
    images: Path | None = None
    """The folder in which to find the images that a table lists. By default the table's own."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.images is not None:  # Settings loaded from JSON hold text.
            object.__setattr__(self, "images", Path(self.images))
        if self.group_pattern is not None:
            try:
                re.compile(self.group_pattern)
            except re.error as error:
                raise KcnnError(f"--group-pattern {self.group_pattern!r} is no regular expression: {error}.") from error
            if self.group_by_subfolder or self.group_column:
                raise KcnnError("Give one of --group-pattern, --group-column and --group-by-subfolder.")

    @property
    def names_a_column(self) -> bool:
        return bool(self.path_column or self.label_column or self.group_column)

    @property
    def watched(self) -> str | None:
        """The --region in which parts are sought, if there is one."""
        return None

    def view_in(self, width: int, height: int) -> Box:
        """Return the box in which parts are sought, in a frame of this size."""
        if not self.watched:
            return 0, 0, width, height
        (left, top, right, bottom), in_pixels = parse_region(self.watched)
        if in_pixels and (right > width or bottom > height):
            raise KcnnError(f"--region {self.watched} reaches outside the frames, which are {width}x{height}.")
        shares = (
            (left / width, top / height, right / width, bottom / height) if in_pixels else (left, top, right, bottom)
        )
        return region_box(shares, width, height)


@dataclass(frozen=True, kw_only=True)
class DataSettings(Layout):
    """Which images training uses, and how they become the model's input."""

    unlabeled: tuple[Path, ...] = ()
    """More images, whose labels are ignored: a folder, a table or MNIST-style IDX files. May be repeated."""
    more_labels: tuple[Path, ...] = ()
    """Another table or folder of labelled images, whose labels win over earlier ones. May be repeated."""
    size: str | None = None
    """The input's size in pixels: one number for a square, or WIDTHxHEIGHT. By default the network chooses."""
    channels: int | None = None
    """1 for grey or 3 for colour. By default 1 if every image is grey."""
    fit: Fit = "stretch"
    """For an image of another shape than the input: stretch it, crop its middle, or pad it with white."""
    region: str | None = None
    """Use only this part of each image: LEFT,TOP,RIGHT,BOTTOM in pixels, or in per cent as in 25%,0%,75%,50%."""
    bands: str | None = None
    """For files with several pages, planes or extra channels: the one band to use, or three for red, green and blue,
    as in 2 or 4,1,2. They are counted from 1."""
    skip_unreadable: bool = False
    """Train without the files that cannot be read, rather than stop."""
    labels_per_class: int | None = None
    """Keep this many labels a class, chosen at random by --seed, and use the other images unlabelled."""
    validation: float | None = None
    """The share of labelled images to hold out; 0 for none. By default only a val split is held out, and without one
    cross-validation measures the accuracy. With --folds 0 or the paper's recipe, 10% of 150 labels or more are."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("unlabeled", "more_labels"):  # Settings loaded from JSON hold lists of text.
            paths = getattr(self, name)
            object.__setattr__(self, name, tuple(map(Path, [paths] if isinstance(paths, str | Path) else paths)))
        if self.channels not in (None, 1, 3):
            raise KcnnError(f"--channels is {self.channels}. Give 1 for grey or 3 for colour.")
        if self.fit not in get_args(Fit):
            raise KcnnError(f"--fit is {self.fit!r}. Give one of {', '.join(get_args(Fit))}.")
        if self.labels_per_class is not None and self.labels_per_class < 1:
            raise KcnnError(f"--labels-per-class is {self.labels_per_class}. Give 1 or more.")
        if self.validation is not None and not 0 <= self.validation < 1:
            raise KcnnError(f"--validation is {self.validation}. Give a share from 0 to under 1, such as 0.2.")
        if self.size is not None:
            parse_size(self.size)
        if self.region is not None:
            parse_region(self.region)
        if self.bands is not None:  # A Python caller may pass numbers.
            object.__setattr__(self, "bands", ",".join(map(str, parse_bands(self.bands))))

    @property
    def watched(self) -> str | None:
        return self.region


def parse_bands(text: object) -> tuple[int, ...]:
    """Parse "2" or "4,1,2" into band numbers. None gives an empty tuple."""
    if text is None:
        return ()
    numbers = re.split(r"\s*,\s*|\s+", str(text).strip("[](), "))
    if len(numbers) in (1, 3) and all(re.fullmatch(r"[1-9][0-9]{0,3}", number) for number in numbers):
        return tuple(map(int, numbers))
    raise KcnnError(f"--bands is {text!r}. Give one band, as in 2, or three, as in 4,1,2. The first band is 1.")


def parse_size(text: str) -> tuple[int, int]:
    """Parse "64" or "WIDTHxHEIGHT" into (height, width)."""
    if match := re.fullmatch(r"(\d{1,9})(?:\s*[x×]\s*(\d{1,9}))?", str(text).strip().lower()):
        size = int(match[2] or match[1]), int(match[1])
        if all(1 <= side <= MAX_SIDE for side in size):
            return size
    raise KcnnError(f"--size is {text!r}. Give one side, as in 64, or WIDTHxHEIGHT, as in 96x64; 1 to {MAX_SIDE} each.")


def parse_region(text: str) -> tuple[Region, bool]:
    """Parse a region's four edges, and return whether they are in pixels rather than shares of the image's sides."""
    edges = [edge.strip() for edge in text.split(",")]
    in_pixels = "%" not in text
    if len(edges) == 4 and all(re.fullmatch(r"\d+" if in_pixels else r"\d+(\.\d+)?%|0", edge) for edge in edges):
        left, top, right, bottom = (float(edge.removesuffix("%")) / (1 if in_pixels else 100) for edge in edges)
        if left < right and top < bottom and (in_pixels or max(right, bottom) <= 1):
            return (left, top, right, bottom), in_pixels
    raise KcnnError(
        f"--region is {text!r}. Give its edges as LEFT,TOP,RIGHT,BOTTOM from the top left corner: "
        "in pixels, as in 100,50,420,290, or in per cent, as in 25%,0%,75%,50%."
    )


def region_text(region: Region | None) -> str | None:
    """Return a recipe's region in the form that --region takes."""
    return region and ",".join(f"{100 * edge:.6f}%" for edge in region)
