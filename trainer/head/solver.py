"""The last step of training: with the features fixed, solving for the head β on the unaugmented labelled images."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from kcnn.trainer.head.losses import hinge

PENALTY = 0.5
"""This λ is an SVM's usual C = 1, for features that are centred and scaled to a mean length of 1."""
ITERATIONS = 60


def refit(beta: nn.Linear, phi: Tensor, targets: NDArray[np.int64], counts: NDArray[np.int64], always: bool) -> None:
    """Replace the head `beta` by the best one for the features `phi` [n, q], whose rows count `counts` times.

    A head from gradient steps is usually better, since the steps also saw augmented and unlabelled images. So unless
    `always` is set, the head is replaced only if its accuracy is nearer to chance than to the solved head's.
    """
    truth, weights = (torch.tensor(values, device=phi.device) for values in (targets, counts))
    sizes, chance = truth.bincount()[truth] * len(truth.unique()), 1 / beta.out_features

    def accuracy(margins: Tensor) -> float:
        return float(((margins.argmax(1) == truth) / sizes).sum())

    stepped = 0.0 if always else accuracy(beta(phi).detach())
    if stepped >= (1 + chance) / 2:
        return
    weight, bias = solve(phi, truth, weights, beta.out_features)
    if always or stepped < (accuracy(phi @ weight.T + bias) + chance) / 2:
        beta.load_state_dict({"weight": weight, "bias": bias})


def solve(phi: Tensor, targets: Tensor, weights: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Return the β₁ [classes, q] and β₀ [classes] that minimise L1 for phi [n, q], whose rows count `weights` times."""
    mean = phi.mean(0)
    scale = (phi - mean).norm(dim=1).mean().clamp(min=1e-6)
    x = (phi - mean) / scale
    weight = x.new_zeros(classes, x.shape[1], requires_grad=True)
    bias = x.new_full([classes], 2 / classes - 1, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=ITERATIONS, history_size=20, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        hinges = hinge(torch.addmm(bias, x, weight.T), targets)
        value: Tensor = (weights * hinges).sum() + PENALTY * weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return weight.detach() / scale, (bias - weight @ mean / scale).detach()
