"""Kernels on small patches that are common in the user's own images, found without labels (Coates and Ng 2012)."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer.data import Corpus
from kcnn.trainer.geometry import scaled
from kcnn.trainer.priors.kernels.base import Extractor, Kernel, planes
from kcnn.trainer.priors.store import cached

Pooling = Literal["average", "max", "grid"]

SIDE = 5
AREA = 32 * 32
"""The images are shrunk to this many pixels before patches are taken from them."""
FILTERS_A_CHANNEL = 64
GRID = 4
SAMPLED_IMAGES, SAMPLED_PATCHES = 300, 30_000
NOISE = 1e-3
"""This is added to a patch's variance, so that normalising does not amplify the noise in a flat patch."""
WHITENING_FLOOR = 0.1


@dataclass(frozen=True, kw_only=True)
class Patches(Kernel):
    pooling: Pooling
    """Whether each filter's responses are averaged, reduced to their maximum, or averaged in each cell of a grid."""

    def extractor(self, corpus: Corpus, device: torch.device) -> Extractor:
        shape = patch_shape(corpus)
        key = (corpus.at(*shape).digest, "patches")
        bank = cache(lambda: cached(key, lambda: learn_filters(corpus.resized(*shape), device), device))
        width = 2 * FILTERS_A_CHANNEL * shape[2] * (GRID * GRID if self.pooling == "grid" else 1)

        def features(images: Tensor) -> Tensor:
            return pool(responses(planes(images), **bank()), self.pooling)

        return Extractor(("patches", self.pooling), shape, features, 8, blocks=(width,))


def patch_shape(corpus: Corpus) -> tuple[int, int, int]:
    """Return the height, width and channels of the images that patches are taken from."""
    return *scaled((corpus.recipe.height, corpus.recipe.width), AREA, least_side=SIDE + GRID), corpus.recipe.channels


def learn_filters(images: NDArray[np.uint8], device: torch.device) -> dict[str, Tensor]:
    """Learn filters by spherical k-means on whitened patches. The whitening is folded into the filters and the bias."""
    random = np.random.default_rng(0)
    x = planes(torch.tensor(images[np.sort(random.permutation(len(images))[:SAMPLED_IMAGES])], device=device))
    patches = F.unfold(x, SIDE, stride=2).transpose(1, 2).flatten(0, 1)
    patches = patches[random.integers(len(patches), size=SAMPLED_PATCHES)]
    patches = patches - patches.mean(1, keepdim=True)
    patches = patches / (patches.square().mean(1, keepdim=True) + NOISE).sqrt()
    mean = patches.mean(0)
    values, vectors = torch.linalg.eigh(patches.T.cov())
    whitening = vectors / (values + WHITENING_FLOOR).sqrt() @ vectors.T
    white = (patches - mean) @ whitening

    centres = F.normalize(white[: FILTERS_A_CHANNEL * x.shape[1]])
    for _ in range(10):
        matches = white @ centres.T
        nearest = matches.abs().argmax(1)
        centres = F.normalize(centres.index_add(0, nearest, matches.gather(1, nearest[:, None]) * white))
    filters = centres @ whitening
    return {
        "filters": (filters - filters.mean(1, keepdim=True)).view(len(filters), -1, SIDE, SIDE),
        "bias": -filters @ mean,
        "threshold": (white @ centres.T).std(),
    }


def responses(x: Tensor, filters: Tensor, bias: Tensor, threshold: Tensor) -> tuple[Tensor, Tensor]:
    """Return by how much each patch of x [batch, C, H, W] matches each filter, and its negative, past the threshold."""
    mean, square = (F.avg_pool2d(power.mean(1, keepdim=True), SIDE, 1) for power in (x, x.square()))
    y = F.conv2d(x.contiguous(memory_format=torch.channels_last), filters)
    y = y.mul_((square - mean.square() + NOISE).rsqrt()).add_(bias[:, None, None])
    return (y - threshold).relu_(), y.neg_().sub_(threshold).relu_()


def pool(maps: tuple[Tensor, Tensor], pooling: Pooling) -> Tensor:
    """Pool both sets of response maps over their positions, and return features [batch, d]."""
    if pooling == "max":
        return torch.cat([F.adaptive_max_pool2d(part, 1).flatten(1) for part in maps], 1)
    cells = GRID if pooling == "grid" else 1
    return torch.cat([F.adaptive_avg_pool2d(part, cells).flatten(1) for part in maps], 1).sqrt()
