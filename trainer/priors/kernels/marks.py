"""A kernel on the strongest spot and line in an image, wherever they lie. It suits pits, cracks and scratches."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.data import Corpus
from kcnn.trainer.geometry import scaled
from kcnn.trainer.priors.kernels.base import Extractor, Kernel, opponents, planes

SCALES = ((1, 0.3, 0.8), (1, 0.8, 2.0), (2, 0.8, 2.0), (4, 0.8, 2.0))
"""Each scale has the factor by which the image is shrunk, and the widths of a narrow and a wide Gaussian."""
REACH = 4
ANGLES = 8
FLOOR = 1e-3
LEAST_SIDE = 16


@dataclass(frozen=True, kw_only=True)
class Marks(Kernel):
    side: int
    """The kernel sees the images with at most the area of a square with this side."""

    def shape(self, corpus: Corpus) -> tuple[int, int, int]:
        return *scaled(corpus.native_size, self.side**2, LEAST_SIDE, multiple=16), corpus.recipe.channels

    def extractor(self, corpus: Corpus, device: torch.device) -> Extractor:
        filters, shape = [mark_filters(*spreads).to(device) for _, *spreads in SCALES], self.shape(corpus)
        width = 8 * len(SCALES) * shape[2]
        return Extractor("marks", shape, lambda images: peaks(planes(images), filters), 4, blocks=(width,))


def mark_filters(*spreads: float) -> Tensor:
    """Return difference-of-Gaussian filters [1 + ANGLES, 1, side, side]: one for a spot, and one for each line."""
    steps = torch.arange(-REACH, REACH + 1.0)
    angles = torch.arange(ANGLES)[:, None, None] * math.pi / ANGLES
    radius = steps**2 + steps[:, None] ** 2
    across = torch.cat([radius[None], (steps * angles.sin() + steps[:, None] * angles.cos()) ** 2])
    narrow, wide = ((-across / (2 * spread**2)).exp() * (radius <= REACH**2 + 1) for spread in spreads)
    return (narrow / narrow.sum((1, 2), keepdim=True) - wide / wide.sum((1, 2), keepdim=True))[:, None]


def peaks(x: Tensor, filters: list[Tensor]) -> Tensor:
    """Return the strongest light and dark spot and line at each scale and in each opponent colour of planes `x`.

    Each gives two features: the logarithm of its response, and that of its ratio to the image's usual response.
    """
    batch, x, features = len(x), opponents(x).flatten(0, 1)[:, None], []
    for (shrink, *_), bank in zip(SCALES, filters, strict=True):
        responses = F.conv2d(F.pad(F.avg_pool2d(x, shrink), [REACH] * 4, mode="replicate"), bank).flatten(2)
        strongest = torch.stack([responses.amax(2), -responses.amin(2)], 1).relu() + FLOOR
        usual = torch.linalg.vector_norm(responses, dim=2)[:, None] / responses.shape[2] ** 0.5 + FLOOR
        both = torch.cat([strongest, strongest / usual], 1).log()
        spots, lines = both[:, :, 0], both[:, :, 1:].amax(2)
        features.append(torch.cat([spots, lines], 1).view(batch, -1))
    return torch.cat(features, 1)
