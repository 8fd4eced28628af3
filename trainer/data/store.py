"""Decoding images through the cache. Each is cached by its file and the recipe, so only new images are decoded."""

import hashlib
import io
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kcnn import __version__
from kcnn.errors import ImageError, KcnnError
from kcnn.files import atomic
from kcnn.images import load_image
from kcnn.images.batches import try_each
from kcnn.images.sources import Source, stamp
from kcnn.recipe import Recipe
from kcnn.trainer.cache.records import NAME_BYTES, Records, records
from kcnn.trainer.cache.space import entry, scratch


def digest_of(*parts: object) -> str:
    """Return a short hash of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def pixel_hash(pixels: bytes) -> int:
    """Return a 64-bit hash of an image's pixels. It is never 0, which stands for an unreadable image."""
    return int.from_bytes(hashlib.blake2b(pixels, digest_size=8).digest()) or 1


@dataclass(frozen=True)
class Decoded:
    pixels: NDArray[np.uint8]
    """The images [m, H, W, C]. The row of an unreadable image is black."""
    hashes: NDArray[np.uint64]
    """The `pixel_hash` [m] of each row."""
    failures: dict[int, str]
    """The error message for each unreadable row."""


class Store:
    """Cached access to one list of images. A file that has changed in any way counts as a new file."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self._names = [hashlib.blake2b(stamp(source), digest_size=NAME_BYTES).digest() for source in sources]
        self._key = __version__, hashlib.sha256(b"".join(self._names)).hexdigest()
        self._decoded: dict[Recipe, Decoded] = {}

    def cached(
        self, name: str, compute: Callable[[], NDArray[Any]], is_whole: Callable[[NDArray[Any]], Any] = lambda _: True
    ) -> NDArray[Any]:
        """Return the array that is cached under `name` for this list of images. Compute and store it if missing.

        `is_whole` says whether every image of an array could be read. If not, the fault may have passed since.
        """
        with entry("images", (self._key, name), ".npy") as path:
            with suppress(OSError):
                stored = path.read_bytes()
                if len(stored) > 4 and zlib.crc32(stored[:-4]).to_bytes(4) == stored[-4:]:
                    array = np.asarray(np.load(io.BytesIO(stored)))
                    if is_whole(array):
                        return array
            np.save(buffer := io.BytesIO(), array := compute())
            with atomic(path) as temporary:
                temporary.write_bytes(buffer.getvalue() + zlib.crc32(buffer.getvalue()).to_bytes(4))
        return array

    def decode(self, recipe: Recipe) -> Decoded:
        """Return every image, preprocessed by `recipe`. Only the images that the cache lacks are decoded."""
        if recipe not in self._decoded:
            shape = (recipe.height, recipe.width, recipe.channels)
            with records("images", (__version__, recipe.to_dict()), np.uint8, shape) as known:
                self._decoded[recipe] = self._decode(recipe, known)
        return self._decoded[recipe]

    def _decode(self, recipe: Recipe, known: Records) -> Decoded:
        """Decode the images that the records `known` lack, add them, and return all the images."""
        hashes, failures = np.zeros(len(self.sources), np.uint64), {}
        # An unreadable image is tried again at each run, because a fault such as a network drive's may have passed.
        missing = [row for row, name in enumerate(self._names) if known.get(name) is None]
        images = try_each(lambda source: load_image(source, recipe), [self.sources[row] for row in missing], "Decoding")
        for row, image in zip(missing, images, strict=True):
            if isinstance(image, ImageError):
                failures[row] = str(image)
            else:
                known.put(self._names[row], image)

        def rows() -> Iterator[NDArray[np.uint8]]:
            for row, name in enumerate(self._names):
                if (pixels := known.get(name)) is None and row not in failures:
                    raise KcnnError("The cache lost an image that was just written to it. Check KCNN_CACHE's disk.")
                hashes[row] = 0 if pixels is None else pixel_hash(pixels.tobytes())
                yield np.zeros((1, *known.shape), np.uint8) if pixels is None else pixels[None]

        return Decoded(scratch(rows()), hashes, failures)
