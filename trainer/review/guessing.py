"""The teacher's guesses from the labels so far: a ridge regression that is quick enough to refit at every label."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.data.targets import Indices, evenly
from kcnn.trainer.head import ridge
from kcnn.trainer.priors import regression
from kcnn.trainer.review import doubt

MOST_FITTED = 1200
"""The time of a fit grows with the cube of this."""
LEAST_SCALE = 8.0
"""With a label or two a class, the left-out answers are all wrong, and would make every guess a toss-up."""


@dataclass(frozen=True)
class Head:
    weights: Tensor
    """[d, classes]"""
    bias: Tensor

    def scores(self, points: Tensor) -> Tensor:
        """[n, classes]: the probabilities. A class with no label gets 0."""
        return (points @ self.weights + self.bias).softmax(1)


def fit_head(points: Tensor, targets: Indices, classes: int, units: Indices) -> Head | None:
    """From the rows of `points` [m, d] whose target is not -1. None until two classes have labels."""
    rows = evenly(targets, max(MOST_FITTED, classes))
    present, numbers = np.unique(targets[rows], return_inverse=True)
    if len(present) < 2:
        return None
    u, truth = points[rows].float(), torch.tensor(numbers)
    sizes = truth.bincount()
    noise = (regression.NOISE * sizes[truth] / sizes.median()).clamp(min=doubt.LEAST_NOISE)
    a, left_out = ridge.solve(u @ u.T + 1, F.one_hot(truth) - 1 / len(present), noise, units[rows])
    a = a.new_zeros(len(a), classes).index_copy_(
        1, torch.tensor(present), a * max(LEAST_SCALE, doubt.best_scale(left_out, truth))
    )
    return Head(u.T @ a, a.sum(0) + torch.full([classes], -torch.inf).index_fill_(0, torch.tensor(present), 0))
