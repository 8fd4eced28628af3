"""Guessing classes from the labels so far, by a ridge regression that is quick enough to refit after every label."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.data.targets import Indices, evenly
from kcnn.trainer.head import ridge
from kcnn.trainer.review import doubt

MOST_FITTED = 1200
"""A fit uses at most this many labels, because its time grows with the cube of their number."""
LEAST_SCALE = 8.0
"""The minimum scale of the logits. With a label or two a class, the fitted scale would make all scores equal."""


@dataclass(frozen=True)
class Head:
    """A linear classifier, with weights [d, classes] and a bias [classes]."""

    weights: Tensor
    bias: Tensor

    def scores(self, points: Tensor) -> Tensor:
        """Return the class probabilities [n, classes] of `points` [n, d]. A class with no label gets 0."""
        return (points @ self.weights + self.bias).softmax(1)


def fit_head(points: Tensor, targets: Indices, classes: int, units: Indices) -> Head | None:
    """Fit a classifier to the labelled rows of `points` [m, d]. Return None until two classes have labels."""
    rows = evenly(targets, max(MOST_FITTED, classes))
    present, numbers = np.unique(targets[rows], return_inverse=True)
    if len(present) < 2:
        return None
    u, truth = points[rows].float(), torch.tensor(numbers)
    y, noise = F.one_hot(truth) - 1 / len(present), doubt.balanced_noise(truth)
    fitted, left_out = ridge.solve(u @ u.T + 1, y, noise, units[rows])
    a, absent = u.new_zeros(len(u), classes), torch.full([classes], -torch.inf)
    a[:, present], absent[present] = fitted * max(LEAST_SCALE, doubt.best_scale(left_out, truth)), 0
    return Head(u.T @ a, a.sum(0) + absent)
