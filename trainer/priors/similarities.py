"""Similarity functions. Each maps features a [i, d] and b [j, d] to the block of similarities [i, j]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

Similarity = Callable[[Tensor, Tensor], Tensor]


def linear(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.T


@dataclass(frozen=True)
class Gaussian:
    """The RBF kernel, exp(-‖a - b‖² / width)."""

    width: float

    @classmethod
    def fitted(cls, sample: Tensor) -> Self:
        """Return the kernel whose width is half the mean squared distance between the rows of `sample`."""
        return cls(float(sample.var(0, correction=0).sum()) or 1.0)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        norms: Tensor = torch.linalg.vector_norm(a, dim=1)[:, None] ** 2 + torch.linalg.vector_norm(b, dim=1) ** 2
        return norms.addmm_(a, b.T, alpha=-2).clamp_(min=0).div_(-self.width).exp_()


def intersection(a: Tensor, b: Tensor) -> Tensor:
    """Return the histogram intersection, Σₖ min(aₖ, bₖ).

    Counts take few distinct values, and most are zero. So min(value, b's bin) is worked out once for each (bin, value)
    that occurs in a, and a row of the result is a sum of rows of that table.
    """
    if len(b) == 1:
        return torch.minimum(a, b).sum(1, keepdim=True)
    rows, bins = a.nonzero(as_tuple=True)
    values, which = a[rows, bins].unique(return_inverse=True)
    pairs, entries = (bins * len(values) + which).unique(return_inverse=True)
    starts = torch.searchsorted(rows.contiguous(), torch.arange(len(a), device=a.device))
    pair_bins, pair_values = pairs // len(values), values[pairs % len(values), None]
    tables = (part.T.contiguous().index_select(0, pair_bins).clamp_(max=pair_values) for part in b.split(64))
    return torch.cat([F.embedding_bag(entries, table, starts, mode="sum") for table in tables], 1)


def named(name: str, sample: Tensor) -> Similarity:
    """Return `linear`, `intersection`, or `rbf` with a width that suits the features `sample`."""
    return Gaussian.fitted(sample) if name == "rbf" else {"linear": linear, "intersection": intersection}[name]
