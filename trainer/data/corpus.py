"""The images of one side of a split, decoded."""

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
    examples: list[Example] = field(repr=False)
    """In the order of their paths, whichever of them have labels."""
    labels: tuple[str, ...]
    targets: NDArray[np.int64] = field(repr=False)
    """[m]: the index of each row's label, or -1."""
    recipe: Recipe
    native_size: tuple[int, int]
    """The median height and width of the images (of their region, where there is one) before resizing."""
    _store: Store = field(repr=False)
    _decoded: Decoded = field(repr=False)
    _rows: NDArray[np.int64] = field(repr=False)
    _units: Callable[[], NDArray[np.int64]] = field(repr=False)
    _resized: dict[Recipe, NDArray[np.uint8]] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def label_count(self) -> int:
        """How many of the images have a label."""
        return int((self.targets >= 0).sum())

    @cached_property
    def pixels(self) -> NDArray[np.uint8]:
        """[m, H, W, C], a read-only memory map."""
        return self._select(self._decoded)

    @cached_property
    def units(self) -> NDArray[np.int64]:
        """[m]: a number that copies, near copies and the images of one group have in common."""
        return self._units()[self._rows]

    @property
    def hashes(self) -> NDArray[np.uint64]:
        """[m], of each row's pixels."""
        return self._decoded.hashes[self._rows]

    @cached_property
    def digest(self) -> str:
        """A hash of the images' content and order, and of the recipe. Labels and paths have no part in it."""
        return self.digest_at(self.recipe.height, self.recipe.width, self.recipe.channels)

    def digest_at(self, height: int, width: int, channels: int) -> str:
        """The same for `resized`, so that networks of any input size share what is computed from it."""
        recipe = replace(self.recipe, height=height, width=width, channels=channels)
        hashes = self.hashes_at(height, width, channels)
        # The hashes answer for the bands, and a released run recorded its digest without them.
        return digest_of(hashlib.sha256(hashes.tobytes()).hexdigest(), replace(recipe, bands=None).to_dict())

    def hashes_at(self, height: int, width: int, channels: int) -> NDArray[np.uint64]:
        """[m], of each row of `resized`."""
        recipe = replace(self.recipe, height=height, width=width, channels=channels)
        return (self._decoded if recipe == self.recipe else self._store.decode(recipe)).hashes[self._rows]

    def resized(self, height: int, width: int, channels: int) -> NDArray[np.uint8]:
        """The same rows at another size, decoded from their sources with the same fit, region and levels."""
        recipe = replace(self.recipe, height=height, width=width, channels=channels)
        if recipe not in self._resized:
            self._resized[recipe] = self.pixels if recipe == self.recipe else self._select(self._store.decode(recipe))
        return self._resized[recipe]

    def with_units(self, units: NDArray[np.int64]) -> "Corpus":
        placed = np.full(len(self._decoded.hashes), -1)
        placed[self._rows] = units
        return replace(self, _units=lambda: placed)

    def only(self, rows: NDArray[np.int64]) -> "Corpus":
        """These rows, so that the others are never decoded at another size."""
        examples, units = [self.examples[row] for row in rows], self.units[rows]
        store = Store([example.source for example in examples])
        some = replace(self, examples=examples, targets=self.targets[rows], _rows=np.arange(len(rows)))
        return replace(some, _store=store, _decoded=store.decode(self.recipe), _units=lambda: units)

    def at(self, height: int, width: int, channels: int) -> "Corpus":
        """The same rows for a network with another input."""
        recipe = replace(self.recipe, height=height, width=width, channels=channels)
        return self if recipe == self.recipe else replace(self, recipe=recipe, _decoded=self._store.decode(recipe))

    def _select(self, decoded: Decoded) -> NDArray[np.uint8]:
        if lost := [cause for row, cause in decoded.failures.items() if row in self._rows]:
            raise KcnnError(f"An image that was read before cannot be read now. {lost[0]}")
        if len(self) in (0, len(decoded.pixels)):
            return decoded.pixels[: len(self)]
        step = max(1, 2**24 // decoded.pixels[0].size)
        return scratch(decoded.pixels[self._rows[start : start + step]] for start in range(0, len(self), step))
