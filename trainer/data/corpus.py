"""The decoded images of one side of a split."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kcnn.datasets import Example
from kcnn.errors import KcnnError
from kcnn.recipe import Recipe
from kcnn.trainer.cache.space import scratch
from kcnn.trainer.data.store import Decoded, Store, digest_of


@dataclass(frozen=True, eq=False)
class Corpus:
    """A corpus is a list of m decoded images with their labels: a run's training images, or its held-out ones.

    A row is an image's position in that list. A unit is a group of rows that no split or fold may separate.
    """

    examples: list[Example] = field(repr=False)
    """The images in the order of their paths, so that labelling an image does not move any row."""
    labels: tuple[str, ...]
    targets: NDArray[np.int64] = field(repr=False)
    """The index [m] in `labels` of each row's label, or -1 for an unlabelled image."""
    recipe: Recipe
    native_size: tuple[int, int]
    """The median height and width of the images before resizing, or of their --region if there is one."""
    frame_size: tuple[int, int] | None
    """The typical width and height of the whole images, if most have one shape."""
    _store: Store = field(repr=False)
    _decoded: Decoded = field(repr=False)
    _rows: NDArray[np.int64] = field(repr=False)
    """The position [m] of each row in `_store` and `_decoded`, which may hold other images too."""
    _units: Callable[[], NDArray[np.int64]] = field(repr=False)
    _resized: dict[tuple[int, int, int], NDArray[np.uint8]] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def label_count(self) -> int:
        """The number of images that have a label."""
        return int((self.targets >= 0).sum())

    @property
    def class_sizes(self) -> NDArray[np.int64]:
        """The number of labels [classes] that each class has."""
        return np.bincount(self.targets[self.targets >= 0], minlength=len(self.labels))

    @cached_property
    def pixels(self) -> NDArray[np.uint8]:
        """The images [m, H, W, C], as a read-only memory map."""
        decoded = self._decoded
        if lost := [cause for row, cause in decoded.failures.items() if row in self._rows]:
            raise KcnnError(f"An image that was read before cannot be read now. {lost[0]}")
        if len(self) in (0, len(decoded.pixels)):
            return decoded.pixels[: len(self)]
        step = max(1, 2**24 // decoded.pixels[0].size)
        return scratch(decoded.pixels[self._rows[start : start + step]] for start in range(0, len(self), step))

    @cached_property
    def units(self) -> NDArray[np.int64]:
        """Each row's group number [m]. Copies, look-alikes and the images of one named group share a number."""
        return self._units()[self._rows]

    @property
    def hashes(self) -> NDArray[np.uint64]:
        """The hash [m] of each row's pixels."""
        return self._decoded.hashes[self._rows]

    @cached_property
    def digest(self) -> str:
        """A hash of the images' content and order, and of the recipe. Labels and paths have no part in it."""
        # The hashes already depend on the bands, and released runs recorded their digest without the bands.
        return digest_of(hashlib.sha256(self.hashes.tobytes()).hexdigest(), replace(self.recipe, bands=None).to_dict())

    def resized(self, height: int, width: int, channels: int) -> NDArray[np.uint8]:
        """Return the pixels at another size, decoded from their sources with the same fit, region and levels."""
        if (shape := (height, width, channels)) not in self._resized:
            self._resized[shape] = self.at(*shape).pixels
        return self._resized[shape]

    def with_units(self, units: NDArray[np.int64]) -> "Corpus":
        """Return the corpus with these group numbers [m]."""
        placed = np.full(len(self._decoded.hashes), -1)
        placed[self._rows] = units
        return replace(self, _units=lambda: placed)

    def subset(self, rows: NDArray[np.int64]) -> "Corpus":
        """Return a corpus of only these rows. The other images are then never decoded at another size."""
        examples, units = [self.examples[row] for row in rows], self.units[rows]
        store = Store([example.source for example in examples])
        some = replace(self, examples=examples, targets=self.targets[rows], _rows=np.arange(len(rows)))
        return replace(some, _store=store, _decoded=store.decode(self.recipe), _units=lambda: units)

    def at(self, height: int, width: int, channels: int) -> "Corpus":
        """Return the corpus with its images decoded at another size."""
        recipe = replace(self.recipe, height=height, width=width, channels=channels)
        return self if recipe == self.recipe else replace(self, recipe=recipe, _decoded=self._store.decode(recipe))
