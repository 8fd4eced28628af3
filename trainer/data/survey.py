"""Choosing the preprocessing recipe that suits a list of images."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kcnn.datasets import DataSettings
from kcnn.datasets.settings import parse_region, parse_size
from kcnn.errors import ImageError, KcnnError
from kcnn.images import load_image
from kcnn.images.batches import try_each
from kcnn.images.describing import Description, describe
from kcnn.images.levels import choose_levels, usual_range
from kcnn.images.shapes import Size, common_size, is_wrong_size
from kcnn.recipe import Bands, Recipe, Region
from kcnn.text import counted
from kcnn.trainer.data.store import Store

log = logging.getLogger(__name__)

# These are the fields of a `Description`. An unreadable image has a height of 0.
_FIELDS = np.dtype([("height", "i8"), ("width", "i8"), ("grey", "?"), ("animated", "?"), ("span", "f8", 4)])
_GREY_TOLERANCE = 3
_FULL_DEPTH = 2**14
"""An image whose values reach this level is taken to use the whole 16-bit range."""


class Survey:
    """A table of what the images' headers say, with the range of values of each image that has more than 8 bits."""

    def __init__(self, store: Store, bands: Bands = ()) -> None:
        self.store, self.bands = store, bands
        self.table = store.cached(f"survey of bands {bands}", self._describe, lambda table: table["height"].all())
        self.readable = self.table[self.table["height"] > 0]

    def _describe(self) -> NDArray[Any]:
        results = try_each(lambda source: describe(source, self.bands), self.store.sources, "Reading headers")
        return np.array(
            [tuple(Description(0, 0, False) if isinstance(row, ImageError) else row) for row in results], _FIELDS
        )

    def native_size(self, region: Region | None) -> tuple[int, int]:
        """Return the median height and width of the images, or of their `region`, in pixels."""
        left, top, right, bottom = region or (0, 0, 1, 1)
        height, width = (np.median(self.readable[side]) if len(self.readable) else 1 for side in ("height", "width"))
        return max(1, round(height * (bottom - top))), max(1, round(width * (right - left)))

    def frame_size(self, labelled: NDArray[np.bool_], recipe: Recipe) -> Size | None:
        """Return the typical width and height of the `labelled` images, if most have one shape."""
        rows = self.table[labelled]
        return common_size(np.column_stack([rows["width"], rows["height"]]), recipe)

    def of_wrong_size(self, frame_size: Size, recipe: Recipe) -> list[int]:
        """Return the rows of the images that a model of such frames would flag as `wrong_size`."""
        sizes = enumerate(self.table[["width", "height"]].tolist())
        return [row for row, size in sizes if size[1] and is_wrong_size(size, frame_size, recipe)]

    def recipe(
        self,
        settings: DataSettings,
        default_size: Callable[[int, int], tuple[int, int]],
        default_channels: int | None,
        inspects: bool = False,
    ) -> Recipe:
        """Return the recipe that the settings ask for. The defaults and the images decide what the settings omit.

        A recipe that `inspects` good parts keeps room for what only a defect will show: colour, and further values.
        """
        region = self._region(settings.region) if settings.region and len(self.readable) else None
        height, width = parse_size(settings.size) if settings.size else default_size(*self.native_size(region))
        recipe = Recipe(int(height), int(width), 3, settings.fit, region, self._levels(inspects), bands=self.bands)
        if animated := np.count_nonzero(self.table["animated"]):
            log.warning("Only the first frame is used of each animation (%s).", counted(int(animated), "file"))
        channels = settings.channels or (3 if inspects and not self.readable["grey"].all() else default_channels)
        if channels is None:
            name = f"grey in bands {self.bands} of {len(self.readable)}"
            grey = self.store.cached(name, lambda: np.array(self._all_grey(recipe.levels)))
            channels = 1 if grey else 3
        return replace(recipe, channels=channels)

    def _region(self, text: str) -> Region:
        """Return --region as fractions of the sides, so that it is the same part of a scaled copy."""
        (left, top, right, bottom), in_pixels = parse_region(text)
        if not in_pixels:
            return left, top, right, bottom
        sizes = np.unique(self.readable[["width", "height"]]).tolist()
        if len(sizes) > 1:
            raise KcnnError(
                f"--region is in pixels, but the images have {len(sizes):,} sizes, such as {sizes[0][0]}x{sizes[0][1]} "
                f"and {sizes[-1][0]}x{sizes[-1][1]}. Give it in per cent, as in 25%,0%,75%,50%."
            )
        width, height = sizes[0]
        if right > width or bottom > height:
            raise KcnnError(f"--region {text} reaches outside the images, which are {width}x{height}.")
        return left / width, top / height, right / width, bottom / height

    def _levels(self, inspects: bool) -> tuple[float, float] | None:
        """Return the values that become black and white in images of over 8 bits, or None if none need scaling."""
        spans = self.readable["span"][~np.isnan(self.readable["span"][:, 0])]
        if not len(spans):
            return None
        low, high = usual_range(spans)
        if 2 * len(spans) <= len(self.readable) and low >= 0 and _FULL_DEPTH <= high < 2**16:
            return None  # Among ordinary images, a 16-bit photo is read as a viewer shows it.
        black, white = choose_levels(low, high)
        if inspects and black:  # Levels that start at 0 cover the camera's whole range already.
            black, white = black - (high - low) / 2, white + (high - low) / 2
        log.info("Images of over 8 bits hold %g to %g: %g will be black and %g white.", low, high, black, white)
        if clipped := np.count_nonzero((spans[:, 0] < black) | (spans[:, 1] > white)):
            log.info("Values far outside that range are clipped, in %s.", counted(int(clipped)))
        return black, white

    def _all_grey(self, levels: tuple[float, float] | None) -> bool:
        """Return whether every image is grey. Grey pictures are often saved as RGB, so this checks the pixels."""
        for row in np.flatnonzero(~self.table["grey"]).tolist():
            with suppress(ImageError):
                pixels = load_image(self.store.sources[row], Recipe(128, 128, levels=levels, bands=self.bands))
                if np.ptp(pixels.transpose(2, 0, 1).copy(), axis=0).max() > _GREY_TOLERANCE:
                    return False
        return True
