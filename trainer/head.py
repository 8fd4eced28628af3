"""The last step of training: with the features fixed, solving for β on the labelled images as they are."""

import numpy as np
import torch
from torch import Tensor

from kcnn.trainer.batches import Batches
from kcnn.trainer.fitting import features_of
from kcnn.trainer.network import Network
from kcnn.trainer.objective import hinge

MANY_CLASSES = 20
PENALTY = 0.5
"""λ, for features centred and scaled to a mean length of 1: an SVM's usual C = 1."""
MOST_LABELS = 20_000
ITERATIONS = 60


def refit(network: Network, batches: Batches) -> None:
    """Minimise L1 over β, if there are many classes.

    A batch then holds few of any one class, and the steps leave β short of what the features allow. With few classes
    the steps do better than this would, since they also see augmented and self-labelled images.
    """
    if network.beta.out_features < MANY_CLASSES:
        return
    drawn = batches.labelled.take(0, min(len(batches.labelled.rows), MOST_LABELS))
    rows, counts = np.unique(drawn, return_counts=True)
    phi = features_of(network, batches.pixels.array, rows)
    targets, weights = (torch.tensor(values, device=phi.device) for values in (batches.targets[rows], counts))
    weight, bias = solve(phi, targets, weights, network.beta.out_features)
    with torch.no_grad():
        network.beta.weight.copy_(weight)
        network.beta.bias.copy_(bias)


def solve(phi: Tensor, targets: Tensor, weights: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """β₁ [classes, q] and β₀ [classes] for phi [n, q], whose rows count `weights` times."""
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
