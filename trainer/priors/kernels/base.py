"""What every kernel is: features of an image, and a way to compare them."""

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
    """Features that can be computed for any image, and so for an augmented view."""

    key: object
    """With the data's digest, it identifies the features."""
    shape: tuple[int, int, int]
    """The height, width and channels of the images that it takes."""
    function: Callable[[Tensor], Tensor]
    """Float pixels [batch, H, W, C], from 0 to 255, to features [batch, d]."""
    batch: int
    centred: bool = False
    """Whether similarity is measured from the data's mean, since all images share much of the features."""
    blocks: tuple[int, ...] = ()
    """If given, the widths of the parts of a feature vector. Each is standardised to count the same."""
    stored: Callable[[NDArray[np.uint8]], Tensor] | None = None
    """`function` for the corpus's own images, where it keeps a cache of its own."""


@dataclass(frozen=True)
class Given:
    """Features that exist only for the corpus's own images."""

    key: object | None
    """None if nothing identifies them, so that they cannot be cached."""
    rows: Rows
    similarity: Similarity | None = None
    """In place of the kernel's `comparison`."""


@dataclass(frozen=True)
class Kernel:
    """A subclass gives `extractor`, or else `features`."""

    name: str
    """As `--kernel` gives it."""
    comparison: Comparison = "linear"
    model: str = ""
    """The ID or the folder of the pretrained model that gives the features, if one does."""

    @property
    def pretrained(self) -> bool:
        return bool(self.model)

    @property
    def favour(self) -> float:
        """How much of a mix it is expected to earn before any label is seen, over an ordinary kernel's share."""
        return 1.0

    def features(self, corpus: Corpus, held_out: Corpus, device: torch.device) -> Extractor | Given:
        return self.extractor(corpus, device)

    def extractor(self, corpus: Corpus, device: torch.device) -> Extractor:
        raise NotImplementedError

    def regions(self, corpus: Corpus, device: torch.device) -> Rows | None:
        """A target for each part of each image, [m, d, rows, columns], if the kernel has any worth learning."""
        return None


def grey(pixels: Tensor) -> Tensor:
    """[batch, H, W] from 0 to 1, of images with one channel."""
    return pixels[..., 0] / 255


def planes(pixels: Tensor) -> Tensor:
    """[batch, C, H, W] from 0 to 1."""
    return pixels.permute(0, 3, 1, 2) / 255


def opponents(x: Tensor) -> Tensor:
    """Planes [batch, C, H, W] as lightness, red against green, and yellow against blue. Grey ones stay as they are."""
    if x.shape[1] == 1:
        return x
    red, green, blue = x.unbind(1)
    return torch.stack([x.mean(1), red - green, (red + green) / 2 - blue], 1)
