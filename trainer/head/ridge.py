"""Kernel ridge regression, which also gives each row's answer from a fit that left out the row's whole group."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor

from kcnn.trainer.head import balancing

ABSENT_LOGIT = -30.0
"""A class with no labels gets this logit."""
DEFAULT_SCALE = 8.0
"""The regression's output times this is a logit, if each class has only one group and so no scale can be fitted."""


class Classification(NamedTuple):
    coefficients: Tensor
    """The logits of a new row are its similarities [n] to the fitted rows, times these [n, classes], plus `bias`."""
    bias: Tensor
    left_out: Tensor
    """Each fitted row's logits [n, classes], from the fit without its group."""


def inverse(gram: Tensor, noise: Tensor) -> Tensor:
    """Return G⁻¹, where G is the kernel matrix `gram` [n, n] with `noise` [n] added to its diagonal."""
    return torch.cholesky_inverse(torch.linalg.cholesky(gram + noise.diag()))


def solve(gram: Tensor, y: Tensor, noise: Tensor, units: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
    """Return the coefficients a = G⁻¹y, and each row's answer from a fit without its group. Both are [n, outputs].

    Rows with the same number in `units` [n] form a group g, whose left-out answers are y_g - (G⁻¹_gg)⁻¹ a_g.
    """
    g_inverse = inverse(gram, noise)
    a, left_out = g_inverse @ y, y.clone()
    order = np.argsort(units, kind="stable")
    _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):  # Groups of one size are solved together.
        rows = torch.from_numpy(order[starts[sizes == size, None] + np.arange(size)])
        left_out[rows] -= torch.linalg.solve(g_inverse[rows[:, :, None], rows[:, None, :]], a[rows])
    return a, left_out


def coefficients(gram: Tensor, y: Tensor, noise: Tensor) -> Tensor:
    """Return only the coefficients of `solve`, computed in double precision."""
    return torch.cholesky_solve(y.double(), torch.linalg.cholesky(gram.double() + noise.diag())).to(y.dtype)


def classify(
    gram: Tensor, wanted: Tensor, units: NDArray[np.int64], noise: float, balanced: bool = False
) -> Classification:
    """Fit a classifier to the class probabilities `wanted` [n, classes], with each class counting the same.

    The logits are scaled so that the left-out answers have the least log loss. A class with no rows is never predicted.
    If `balanced`, the bias also corrects the left-out answers' lean towards the common classes.
    """
    present = wanted.sum(0) >= 0.5
    p, totals = wanted[:, present], wanted.sum(0)[present]
    sizes = p @ totals
    # Adding 1 to the kernel gives the regression a bias.
    a, left_out = solve(gram + 1, p - 1 / p.shape[1], noise * sizes / totals.median(), units)
    # A class with one group says nothing about the scale, because no fit without that group can predict the class.
    groups = np.unique(np.stack([units, p.argmax(1).numpy()]), axis=1)[1]
    informative = torch.from_numpy(np.bincount(groups, minlength=p.shape[1]) > 1)[p.argmax(1)]

    shift = torch.zeros(p.shape[1])
    if balanced:
        shift = balancing.offsets(left_out[informative], p[informative], totals.round().long().numpy())
    left_out = left_out + shift

    def loss(log_scale: float) -> float:
        losses = F.cross_entropy(2**log_scale * left_out, p, reduction="none", label_smoothing=1 / len(p))
        return float((losses / sizes)[informative].sum())

    scale = 2 ** minimize_scalar(loss, bounds=(0, 6), options={"xatol": 0.03}).x if informative.any() else DEFAULT_SCALE

    def for_all_classes(values: Tensor, absent: float) -> Tensor:
        """Widen `values` to a column for every class, with the value `absent` for the classes that have no rows."""
        return values.new_full((len(values), len(present)), absent).index_copy_(1, present.nonzero()[:, 0], values)

    return Classification(
        for_all_classes(scale * a, 0),
        for_all_classes(scale * (a.sum(0) + shift)[None], ABSENT_LOGIT)[0],
        for_all_classes(scale * left_out, ABSENT_LOGIT),
    )
