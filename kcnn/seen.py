"""What a model keeps of its training images, for `kcnn eval` to leave them out. No image can be rebuilt from it."""

import base64
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from kcnn import likeness
from kcnn.errors import KcnnError

Match = Literal["copy", "look-alike"]
_HASH_BYTES = 6
"""Two of a million images each then share a hash by chance once in 300 such sets."""


@dataclass(frozen=True, eq=False)
class Seen:
    hashes: frozenset[bytes]
    """The start of the hash of every training image's pixels."""
    signatures: likeness.Bytes
    """A `likeness.record` of some of them."""

    @classmethod
    def of(cls, hashes: NDArray[np.uint64], signatures: likeness.Bytes) -> Self:
        return cls(frozenset(value.to_bytes(8)[:_HASH_BYTES] for value in hashes.tolist()), signatures)

    def to_text(self) -> str:
        parts = b"".join(sorted(self.hashes)), self.signatures.tobytes()
        return " ".join(base64.b64encode(part).decode() for part in parts)

    @classmethod
    def from_text(cls, text: str, name: str) -> Self:
        try:
            hashes, signatures = (base64.b64decode(part, validate=True) for part in text.split(" "))
            rows = np.frombuffer(signatures, np.uint8).reshape(-1, likeness.BYTES + 1)
        except ValueError as error:
            raise KcnnError(f"{name} has damaged metadata (kcnn.trained_on: {error}). Export it again.") from error
        return cls(frozenset(hashes[at : at + _HASH_BYTES] for at in range(0, len(hashes), _HASH_BYTES)), rows)

    def matches(self, pixels: NDArray[np.uint8]) -> list[Match | None]:
        """For each of the model's inputs [count, H, W, C], what it is to a training image."""
        alike = likeness.alike(likeness.signatures(pixels), self.signatures)
        copies = (likeness.pixel_hash(image)[:_HASH_BYTES] in self.hashes for image in pixels)
        return ["copy" if copy else "look-alike" if like else None for copy, like in zip(copies, alike, strict=True)]
