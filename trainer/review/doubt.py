"""Estimating how likely each label is to be wrong, from predictions that used neither the label nor its group.

The model is that a share ε = `NOISE_RATE` of the labels were swapped for another class at random. If p is the predicted
probability of an image's label, the likelihood of seeing that label is (1 - ε) p + ε (1 - p) / (classes - 1). The doubt
is the second term's share of this sum.

Scales and weights are fitted by the same likelihood, which is robust to wrong labels.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.data.targets import Indices, evenly
from kcnn.trainer.head import ridge
from kcnn.trainer.priors import regression
from kcnn.trainer.priors.store import Rows

NOISE_RATE = 0.05
DISTRUST = 5.0
"""A surely wrong label gets this much extra noise variance, so that it stops supporting similar images' labels."""
LEAST_NOISE = 1e-3
"""This much noise keeps the kernel matrix invertible in float32, even if a rare class has copies."""
ROUNDS = 3
SCALES = tuple(2 ** (k / 4) for k in range(-8, 25))
SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)
MOST_SCALED = 4000


def log_odds(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the log-odds [n] that each label in `targets` is wrong, given the left-out logits [n, classes]."""
    right, wrong = _joint_log_probabilities(logits, targets)
    return wrong - right


def balanced_noise(targets: Tensor) -> Tensor:
    """Return a noise variance [n] for each label, under which every class counts the same in a ridge regression."""
    sizes = targets.bincount()
    return (regression.NOISE * sizes[targets] / sizes.median()).clamp(min=LEAST_NOISE)


def kernel_logits(factors: Sequence[Rows], targets: Indices, classes: int, units: Indices) -> Tensor:
    """Return the kernels' logits [labelled rows, classes], each from a fit to the labels of the other groups only."""
    labelled = np.flatnonzero(targets >= 0)
    fitted = np.sort(evenly(targets, max(regression.MOST_FITTED, 2 * classes)))
    weights, truth = regression.weigh(factors, targets), torch.tensor(targets[fitted])

    def features(rows: Indices) -> Tensor:
        parts = [weight**0.5 * torch.tensor(factor[rows, 0]) for weight, factor in zip(weights, factors, strict=True)]
        return torch.cat([*parts, torch.ones(len(rows), 1)], 1)

    u, y, noise = features(fitted), F.one_hot(truth, classes) - 1 / classes, balanced_noise(truth)
    gram, doubt = u @ u.T, torch.zeros(len(y))
    for _ in range(ROUNDS):
        distrusted = noise + DISTRUST * doubt
        coefficients, outputs = ridge.solve(gram, y, distrusted, units[fitted])
        scale = best_scale(outputs, truth)
        doubt = log_odds(scale * outputs, truth).sigmoid()

    direction = u.T @ coefficients
    logits = torch.cat([features(part) @ direction for part in np.array_split(labelled, len(labelled) // 4096 + 1)])
    logits[np.searchsorted(labelled, fitted)] = outputs
    # With too many labels to fit, an image outside the fit may have its group inside. Remove that group's effect.
    others = np.setdiff1d(labelled[np.isin(units[labelled], units[fitted])], fitted)
    if len(others):
        reach = ridge.inverse(gram, distrusted) @ u
        for unit in np.unique(units[others]):
            own, rows = np.flatnonzero(units[fitted] == unit), others[units[others] == unit]
            logits[np.searchsorted(labelled, rows)] -= features(rows) @ reach[own].T @ (y[own] - outputs[own])
    return scale * logits


def best_scale(outputs: Tensor, targets: Tensor) -> float:
    """Return the factor that turns `outputs` [n, classes] into the logits that best explain the labels."""
    outputs, targets = _sample(outputs), _sample(targets)
    return min(SCALES, key=lambda scale: _loss(scale * outputs, targets))


def blend_logits(kernel: Tensor, network: Tensor, targets: Tensor) -> Tensor:
    """Return the weighted sum of two sets of logits for the same images that best explains the labels."""
    first, second, targets = _sample(kernel), _sample(network), _sample(targets)
    a, b = min(itertools.product(SHARES, SHARES), key=lambda w: _loss(w[0] * first + w[1] * second, targets))
    return a * kernel + b * network if a or b else kernel


def _joint_log_probabilities(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log-probabilities that each label is seen and is right, and that it is seen and is wrong."""
    logs, classes = logits.log_softmax(1), logits.shape[1]
    own, others = logs.gather(1, targets[:, None])[:, 0], logs.scatter(1, targets[:, None], -math.inf).logsumexp(1)
    return own + math.log(1 - NOISE_RATE), others + math.log(NOISE_RATE / (classes - 1))


def _loss(logits: Tensor, targets: Tensor) -> float:
    """Return the labels' class-balanced negative log-likelihood, if each is wrong with probability `NOISE_RATE`."""
    return -float((torch.logaddexp(*_joint_log_probabilities(logits, targets)) / targets.bincount()[targets]).sum())


def _sample(values: Tensor) -> Tensor:
    """Return at most `MOST_SCALED` evenly spaced rows."""
    return values[:: math.ceil(len(values) / MOST_SCALED)]
