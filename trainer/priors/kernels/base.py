"""The base class of kernels. A kernel is some features of an image, and a way to compare them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer.data import Corpus
from kcnn.trainer.priors.similarities import Similarity
from kcnn.trainer.priors.store import Rows

Comparison = Literal["linear", "rbf", "intersection", "graph"]


@dataclass(frozen=True)
class Extractor:
    """A function that computes features for any image, and so for an augmented view too."""

    key: object
    """The key and the data's digest together identify the features in the cache."""
    shape: tuple[int, int, int]
    """The height, width and channels of the images that the function takes."""
    function: Callable[[Tensor], Tensor]
    """The function maps float pixels [batch, H, W, C], from 0 to 255, to features [batch, d]."""
    batch: int
    centred: bool = False
    """Whether the data's mean is subtracted first, for features that all images largely share."""
    blocks: tuple[int, ...] = ()
    """The widths of the parts of a feature vector, if each part is to be standardised and count the same."""
    stored: Callable[[NDArray[np.uint8]], Tensor] | None = None
    """A version of `function` for the corpus's own images, if the extractor keeps a cache of its own."""


@dataclass(frozen=True)
class Given:
    """Features that exist only for the corpus's own images."""

    key: object | None
    """The key identifies the features in the cache. With None they are not cached."""
    rows: Rows
    similarity: Similarity | None = None
    """If there is a similarity here, it takes the place of the kernel's `comparison`."""


@dataclass(frozen=True)
class Kernel:
    """A measure of how alike two images are. A subclass defines `extractor`, or else `features`."""

    name: str
    """The kernel's name, as `--kernel` gives it."""
    comparison: Comparison = "linear"
    model: str = ""
    """The ID or the folder of the pretrained model that gives the features, if one does."""

    @property
    def pretrained(self) -> bool:
        return bool(self.model)

    @property
    def favour(self) -> float:
        """The kernel's expected weight in a mix before any label is seen, relative to an ordinary kernel's."""
        return 1.0

    def features(self, corpus: Corpus, held_out: Corpus, device: torch.device) -> Extractor | Given:
        """Return a function that computes the features, or the features themselves."""
        return self.extractor(corpus, device)

    def extractor(self, corpus: Corpus, device: torch.device) -> Extractor:
        raise NotImplementedError

    def regions(self, corpus: Corpus, device: torch.device) -> Rows | None:
        """Return a target [m, d, rows, columns] for each region of each image, if the kernel has any worth learning."""
        return None


def grey(pixels: Tensor) -> Tensor:
    """Convert images [batch, H, W, 1] to planes [batch, H, W], from 0 to 1."""
    return pixels[..., 0] / 255


def planes(pixels: Tensor) -> Tensor:
    """Convert images [batch, H, W, C] to planes [batch, C, H, W], from 0 to 1."""
    return pixels.permute(0, 3, 1, 2) / 255


def opponents(x: Tensor) -> Tensor:
    """Convert RGB planes to lightness, red against green, and yellow against blue. Grey planes stay as they are."""
    if x.shape[1] == 1:
        return x
    red, green, blue = x.unbind(1)
    return torch.stack([x.mean(1), red - green, (red + green) / 2 - blue], 1)
