"""Moving a classifier's boundaries so that it does not favour the classes that have more labels.

Weighting the labels is not enough, because a classifier can fit a few labels exactly at any weight. It then ranks new
images well, yet gives most of a rare class to a common one. Only images that it has not seen show how far it leans.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

UNEVEN = 2
"""Offsets apply only if a class has over this many times another's labels. At this ratio they gained nothing."""
PENALTY = 0.1
"""This weight pulls the offsets towards 0, so that a few images cannot make them huge."""


def effective_count(sizes: NDArray[np.floating] | NDArray[np.integer]) -> float:
    """Return how many images, in classes of equal size, measure a mean over classes as well as these `sizes` do."""
    return float(len(sizes) ** 2 / (1 / sizes).sum())


def offsets(logits: Tensor, wanted: Tensor, counts: NDArray[np.integer]) -> Tensor:
    """Return what to add to each class's logit [classes], so that every class counts the same.

    `logits` [n, classes] are for images that the classifier has not seen, and `wanted` holds their true probabilities.
    `counts` [classes] are the labels that it learnt from. A class's offset is t·log(most labels / its labels), as in
    logit adjustment (Menon et al. 2021). The one number t ≥ 0 minimises the mean over classes of the log loss.
    """
    z, p = logits.double().numpy(), wanted.double().numpy()
    sizes = p.sum(0)
    measured = (sizes >= 0.5) & (counts > 0)
    if measured.sum() < 2 or counts[measured].max() <= UNEVEN * counts[measured].min():
        return logits.new_zeros(len(counts))
    # A class that was not measured moves no further than the measured ones do.
    rarity = np.log(counts[measured].max() / counts.clip(counts[measured].min(), counts[measured].max()))
    z, p, sizes = z[:, measured], p[:, measured], sizes[measured]
    spread = (z - z.mean(1, keepdims=True)).std(0).mean() + 1e-9
    weights = p / sizes / len(sizes) * effective_count(sizes)

    def loss(x: NDArray[np.float64]) -> float:
        log_scale, t = x
        log_scores = log_softmax(np.exp(log_scale) * (z / spread + t * rarity[measured]), 1)
        return float(log_scale**2 / 2 + PENALTY * t**2 / 2 - (weights * log_scores).sum())

    _, t = minimize(loss, np.zeros(2), bounds=[(-5, 5), (0, None)]).x
    return torch.tensor(spread * t * rarity, dtype=logits.dtype)
