"""The value that the data stage gives to the later stages."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kcnn.trainer.data.corpus import Corpus
from kcnn.trainer.data.targets import Indices


@dataclass(frozen=True)
class Dataset:
    """The decoded images of one run."""

    corpus: Corpus
    """The images to train on, labelled and unlabelled."""
    held_out: Corpus
    pool_limit: int = 0
    """The number of unlabelled images that `sampled` kept, or 0 if the corpus has them all."""

    def sampled(self, pool_limit: int) -> Self:
        """Return the data set with every label and at most `pool_limit` unlabelled images. 0 means no limit.

        The sample is chosen by the images' hashes, so adding images changes little of it, and the cache still serves.
        """
        targets = self.corpus.targets
        pool = np.flatnonzero(targets < 0)
        if not 0 < pool_limit < len(pool):
            return self
        kept = pool[np.argsort(self.corpus.hashes[pool], kind="stable")[:pool_limit]]
        corpus = self.corpus.subset(np.sort(np.r_[np.flatnonzero(targets >= 0), kept]))
        return replace(self, corpus=corpus, pool_limit=pool_limit)

    def with_units(self, units: Indices) -> Self:
        """Return the data set with these group numbers [m] for its training images."""
        return replace(self, corpus=self.corpus.with_units(units))

    def at(self, height: int, width: int, channels: int) -> Self:
        """Return the same images, decoded for a network with this input."""
        corpus, held_out = (images.at(height, width, channels) for images in (self.corpus, self.held_out))
        return replace(self, corpus=corpus, held_out=held_out)
