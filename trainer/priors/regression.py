"""Classifying with kernels alone: Gaussian process regression on the labels, over a mix of kernels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.data.targets import Indices, class_weights, evenly
from kcnn.trainer.head import ridge
from kcnn.trainer.priors.store import Rows

NOISE = 0.1
"""This is the variance of a label's noise, where the kernel's own variance is 1."""
PULL = 3.0
"""This strength draws the weights towards the kernels' favours. It matters with dozens of labels, not with hundreds."""
ROUNDS = 25
MOST_WEIGHED = 1000
MOST_FITTED = 3200
A_CLASS = 5
"""However many classes there are, at least this many labels of a class are used together."""


@dataclass(frozen=True)
class Classifier:
    """A fitted classifier. Its probabilities are softmax(Σ uₖ @ coefficientsₖ + bias), over the kernels' factors uₖ."""

    coefficients: tuple[Tensor, ...]
    bias: Tensor
    accuracy: float
    """The mean class accuracy on the labelled images, leaving out each group in turn."""

    def logits(self, factors: Sequence[Rows], rows: Indices) -> Tensor:
        """Return the logits [rows, classes], on the CPU."""
        parts = [
            sum((torch.tensor(u[part, 0]) @ c for u, c in zip(factors, self.coefficients, strict=True)), self.bias)
            for part in np.array_split(rows, len(rows) // 4096 + 1)
        ]
        return torch.cat(parts)


def fitted_rows(targets: Indices) -> Indices:
    """Return the labelled rows that a regression is fitted on. A fit's time grows with the cube of their number."""
    return evenly(
        targets, max(MOST_FITTED, min(A_CLASS * (int(targets.max()) + 1), 3 * MOST_FITTED), targets.max() + 1)
    )


def several_of_each(targets: Indices, most: int) -> Indices:
    """Return up to `most` labelled rows, from only as many classes as can each have `A_CLASS` of them.

    A class with a single label says nothing about which images a kernel should find alike.
    """
    classes = np.random.default_rng(0).permutation(np.unique(targets[targets >= 0]))[: most // A_CLASS]
    return evenly(np.where(np.isin(targets, classes), targets, -1), most)


def weigh(
    factors: Sequence[Rows], targets: Indices, units: Indices | None = None, favours: Sequence[float] = ()
) -> list[float]:
    """Return the kernels' weights, which sum to 1, that maximise the marginal likelihood of the labels.

    With G the mix plus noise, Y the labels and A = G⁻¹Y, the likelihood is stationary where tr(AᵀKₖA) is in proportion
    to tr(G⁻¹Kₖ). Each round multiplies a weight by that ratio. The likelihood is smooth, unlike a count of right
    answers, and so it chooses well from few labels.
    """
    if units is not None:  # Each group gives one image, or the kernel that best finds copies would win.
        firsts = np.unique(np.stack([units, targets]), axis=1, return_index=True)[1]
        targets = np.where(np.isin(np.arange(len(targets)), firsts), targets, -1)
    rows = several_of_each(targets, MOST_WEIGHED)
    hot = torch.tensor(targets[rows, None] == np.unique(targets[rows])).float()
    if len(factors) == 1 or hot.shape[1] == 1:
        return [1 / len(factors)] * len(factors)
    # The identity stands for what no kernel explains. Without it, the kernel most like noise would take that part.
    grams = [u @ u.T for u in (torch.tensor(factor[rows, 0]) for factor in factors)]
    stack = torch.stack([*grams, torch.eye(len(rows))]).flatten(1)
    pulls = PULL * torch.tensor([*(favours or [1.0] * len(factors)), 1.0])
    y, free, weights = hot - hot.mean(0), hot.shape[1] - 1, F.normalize(pulls, p=1, dim=0)
    for _ in range(ROUNDS):
        inverse = ridge.inverse((weights @ stack).view(len(y), -1), torch.full([len(y)], NOISE / 2))
        a = inverse @ y
        explained = stack @ (a @ a.T).flatten() * (len(y) * free) / (a * y).sum()
        weights = (weights * explained + pulls) / (free * stack @ inverse.flatten() + pulls.sum())
        weights /= weights.sum()
    return (weights[:-1] / weights[:-1].sum()).tolist()


def fit_classifier(
    factors: Sequence[Rows], weights: Sequence[float], targets: Indices, classes: int, units: Indices | None = None
) -> Classifier:
    """Fit a ridge regression to the labels, on the weighted sum of the kernels that have these factors."""
    rows = fitted_rows(targets)
    labelled, hot = [torch.tensor(factor[rows, 0]) for factor in factors], torch.eye(classes)[targets[rows]]
    gram = sum((weight * u @ u.T for weight, u in zip(weights, labelled, strict=True)), torch.zeros(1, 1))
    fitted = ridge.classify(gram, hot, rows if units is None else units[rows], NOISE, balanced=True)
    right = (fitted.left_out.argmax(1).numpy() == targets[rows]) @ class_weights(targets[rows])
    coefficients = tuple(weight * u.T @ fitted.coefficients for weight, u in zip(weights, labelled, strict=True))
    return Classifier(coefficients, fitted.bias, min(float(right), 1.0))
