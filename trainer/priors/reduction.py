"""Standardising features of many kinds and scales, and reducing them to their leading directions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.devices import seeded

DIRECTIONS = 128
SAMPLED = 2000
FLOOR = 0.2
"""This share of the mean deviation is added to each feature's, so that a nearly constant feature is not amplified."""
FLATTENING = 0.3
"""Each direction is divided by this power of its singular value. A power of 1 would whiten the features."""


def fit_reduction(sample: Tensor, blocks: tuple[int, ...]) -> dict[str, Tensor]:
    """Return the `mean` and `projection` for `reduce`, from features [count, d] in blocks of the widths `blocks`."""
    mean, deviation = sample.mean(0), sample.std(0, correction=0)
    scale = torch.cat([1 / (part + FLOOR * part.mean() + 1e-9) / len(part) ** 0.5 for part in deviation.split(blocks)])
    unit = F.normalize((sample - mean) * scale)
    directions = DIRECTIONS * min(len(blocks), 2)
    with seeded(0):  # A GPU would find another basis.
        _, values, vectors = torch.svd_lowrank(unit.cpu(), q=min(directions + 16, *unit.shape), niter=2)
    flattened = vectors * values.clamp(min=1e-2 * float(values[0]) + 1e-9) ** -FLATTENING
    return {"mean": mean, "projection": scale[:, None] * flattened[:, :directions].to(scale.device)}


def reduce(features: Tensor, mean: Tensor, projection: Tensor) -> Tensor:
    """Centre and project the features, and scale each row to unit length."""
    return F.normalize((features - mean) @ projection)


def leading_directions(x: Tensor, count: int) -> Tensor:
    """Return the `count` leading eigenvectors [d, count] of xᵀx. Their signs are the same in every process."""
    vectors = torch.linalg.eigh(x.T @ x).eigenvectors[:, -count:]
    directions: Tensor = vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()
    return directions.contiguous()
