"""Descriptors made of gradient orientations: dense SIFT, and one histogram vector for a whole image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.data import Corpus
from kcnn.trainer.geometry import scaled
from kcnn.trainer.priors.kernels import base

ANGLES = 8
STRONG = 0.02
"""A SIFT descriptor shorter than this is not stretched to unit length, or flat regions would become noise."""


class Hog(base.Kernel):
    def extractor(self, corpus: Corpus, device: torch.device) -> base.Extractor:
        shape = (*scaled((corpus.recipe.height, corpus.recipe.width), 64 * 64, least_side=8), 1)
        return base.Extractor("hog", shape, lambda images: histograms(base.grey(images)), 64, centred=True)


def _tents(side: int, cell: int, device: torch.device) -> Tensor:
    """Return each pixel's weight in each cell, as [cells, side]. A weight falls linearly from the cell's centre."""
    centres = (torch.arange(side // cell, device=device) + 0.5) * cell - 0.5
    return (1 - (torch.arange(side, device=device) - centres[:, None]).abs() / cell).clamp(min=0) / cell


def orientation_cells(grey: Tensor, cell: int) -> Tensor:
    """Return the gradient's strength by direction, [batch, 8, H / cell, W / cell], for grey planes from 0 to 1."""
    batch, height, width = grey.shape
    padded = F.pad(grey, [1, 1, 1, 1], mode="replicate")
    across, down = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    strength = (across * across + down * down).sqrt()[:, None]
    angle = (torch.atan2(down, across) * (ANGLES / (2 * math.pi)) + ANGLES)[:, None]
    lower = angle.long()
    upper_share = (angle - lower) * strength
    planes = grey.new_zeros(batch, ANGLES, height, width)
    planes.scatter_(1, lower & (ANGLES - 1), strength - upper_share).scatter_(
        1, (lower + 1) & (ANGLES - 1), upper_share
    )
    return _tents(height, cell, grey.device) @ (planes @ _tents(width, cell, grey.device).T)


def dense_sift(grey: Tensor) -> Tensor:
    """Return SIFT descriptors [batch, rows, columns, 128] of 16-pixel patches every 8 pixels."""
    cells = orientation_cells(grey, 4).permute(0, 2, 3, 1).contiguous()
    descriptors = cells.unfold(1, 4, 2).unfold(2, 4, 2).permute(0, 1, 2, 4, 5, 3).flatten(3)
    descriptors = F.normalize(descriptors, dim=3, eps=STRONG)
    length: Tensor = torch.linalg.vector_norm(descriptors, dim=3, keepdim=True)
    return F.normalize(descriptors.clamp(max=0.2), dim=3) * length


def histograms(grey: Tensor) -> Tensor:
    """Return HOG features [batch, d]: the square roots of the cells of a grid about 8 cells high, at unit length."""
    return F.normalize(orientation_cells(grey, max(2, round(min(grey.shape[1:]) / 8))).flatten(1).sqrt())
