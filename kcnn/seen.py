"""A model's record of its training images, so that `kcnn eval` can leave them out. No image can be rebuilt from it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from kcnn import likeness
from kcnn.errors import KcnnError

Match = Literal["copy", "look-alike", "unlabelled look-alike"]
"""The last kind is like a training image whose class is not recorded."""
_HASH_BYTES = 6
"""With hashes of this length, two sets of a million images have a chance collision once in 300 comparisons."""


@dataclass(frozen=True, eq=False)
class Seen:
    """The hashes and signatures by which a model recognises the images that it was trained on."""

    hashes: frozenset[bytes]
    """The first bytes of the pixel hash of every training image."""
    signatures: likeness.Bytes
    """A `likeness.record` of a sample of the training images."""

    @classmethod
    def of(cls, hashes: NDArray[np.uint64], signatures: likeness.Bytes) -> Self:
        """Build the record from the training images' 8-byte pixel hashes and a `likeness.record`."""
        return cls(frozenset(value.to_bytes(8)[:_HASH_BYTES] for value in hashes.tolist()), signatures)

    def to_text(self) -> str:
        """Return the record as text for the model's metadata: the hashes and the signatures, each in base64."""
        parts = b"".join(sorted(self.hashes)), self.signatures.tobytes()
        return " ".join(base64.b64encode(part).decode() for part in parts)

    @classmethod
    def from_text(cls, text: str, name: str) -> Self:
        """Rebuild the result of `to_text`. `name` is what the error calls the model, if the text is damaged."""
        try:
            hashes, signatures = (base64.b64decode(part, validate=True) for part in text.split(" "))
            rows = np.frombuffer(signatures, np.uint8).reshape(-1, likeness.BYTES + 1)
        except ValueError as error:
            raise KcnnError(f"{name} has damaged metadata (kcnn.trained_on: {error}). Export it again.") from error
        return cls(frozenset(hashes[at : at + _HASH_BYTES] for at in range(0, len(hashes), _HASH_BYTES)), rows)

    def matches(self, pixels: NDArray[np.uint8], targets: Sequence[int], known: Sequence[int]) -> list[Match | None]:
        """Say whether each model input in [count, H, W, C] is a copy or a look-alike of a training image.

        `targets` are the inputs' classes, and `known` are those of the first signatures, whose images had labels. An
        input of another class than its twin, such as a good part's frame with a defect in it, matches nothing.
        """
        found: list[Match | None] = []
        twins = likeness.twins(likeness.signatures(pixels), self.signatures).tolist()
        for image, target, twin in zip(pixels, targets, twins, strict=True):
            if 0 <= twin < len(known) and known[twin] != target:
                found.append(None)
            elif likeness.pixel_hash(image)[:_HASH_BYTES] in self.hashes:
                found.append("copy")
            else:
                found.append(None if twin < 0 else "look-alike" if twin < len(known) else "unlabelled look-alike")
        return found
