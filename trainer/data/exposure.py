"""The record of the images that a run trained on. A run that starts from it must not be measured on those images."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from kcnn import likeness
from kcnn.trainer.data.corpus import Corpus
from kcnn.trainer.data.targets import Indices, Mask, labelled_first

MOST_SIGNATURES = 3000


@dataclass(frozen=True)
class Exposure:
    """A record by which the images that a run trained on can be recognised later."""

    hashes: Indices
    """The hashes of the images, and of the names of their groups."""
    signatures: likeness.Bytes
    """The `likeness.record` of a sample of the images, labelled ones first. It finds their near copies."""
    targets: Indices
    """The classes of the labelled images, whose signatures come first."""

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        """Return the record of a run that trains on `corpus`."""
        rows = labelled_first(corpus.targets)[:MOST_SIGNATURES]
        found = np.concatenate([likeness.signatures(corpus.pixels[part]) for part in np.array_split(rows, 16)])
        signatures = likeness.record(found, corpus.units[rows])
        return cls(_hashes(corpus), signatures, corpus.targets[rows[: corpus.label_count]])

    def joined(self, earlier: "Exposure") -> "Exposure":
        """Return the record of a run that started from a network with the record `earlier`."""
        others = earlier.signatures[~likeness.alike(earlier.signatures, self.signatures)][:MOST_SIGNATURES]
        return Exposure(np.union1d(self.hashes, earlier.hashes), np.r_[self.signatures, others], self.targets)

    def covers(self, corpus: Corpus) -> Mask:
        """Return for each image whether the run trained on that image, on a copy of it, or on its group."""
        direct = np.isin(corpus.hashes.view(np.int64), self.hashes) | np.isin(_group_hashes(corpus), self.hashes)
        return np.isin(corpus.units, corpus.units[direct])

    def share_in(self, corpus: Corpus) -> float:
        """Return the share of the run's images and groups that `corpus` holds too."""
        return float(np.isin(self.hashes, _hashes(corpus)).mean())

    def share_labelled_in(self, corpora: Iterable[Corpus], labelled: int) -> float:
        """Return the share of the run's `labelled` images that have a label in one of `corpora` too."""
        own: set[bytes] = set()
        for corpus in corpora:
            rows = np.flatnonzero(corpus.targets >= 0)
            for start in range(0, len(rows), 200):
                own.update(row.tobytes() for row in likeness.signatures(corpus.pixels[rows[start : start + 200]]))
        earlier = self.signatures[: min(labelled, MOST_SIGNATURES), : likeness.BYTES]
        return sum(row.tobytes() in own for row in earlier) / max(1, len(earlier))


def _hashes(corpus: Corpus) -> Indices:
    groups = _group_hashes(corpus)
    return np.unique(np.r_[corpus.hashes.view(np.int64), groups[groups != 0]])


def _group_hashes(corpus: Corpus) -> Indices:
    """Return a hash of the name of each image's group, or 0 for an image in no group."""
    names = (example.group.encode(errors="surrogatepass") if example.group else None for example in corpus.examples)
    return np.frombuffer(b"".join(hashlib.sha256(n).digest()[:8] if n else bytes(8) for n in names), np.int64)
