"""Muon (Jordan et al. 2024) for convolution filters: momentum, with each update made nearly orthogonal.

`torch.optim.Muon` takes only matrices, and works in bf16, which most CPUs emulate slowly.
"""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return nearly UVᵀ, where matrix = USVᵀ. Four Newton-Schulz steps bring the larger singular values close to 1."""
    tall = len(matrix) > matrix.shape[1]
    x: Tensor = (matrix.T if tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                gradient = weight.grad.flatten(1)
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(gradient))
                update = orthogonalise(gradient.lerp(velocity.lerp_(gradient, 1 - MOMENTUM), MOMENTUM))
                scale = 0.3 * max(update.shape) ** 0.5  # This matches Adam's updates, so one rate serves both.
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape) * (group["lr"] * scale))
