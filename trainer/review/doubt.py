"""How likely each label is to be wrong, judged by answers that were given without it or its look-alikes.

The model is that a share `NOISE_RATE` of the labels were swapped for another class at random. If p is the probability
of an image's label, that label is then seen with the likelihood (1 - ε) p + ε (1 - p) / (classes - 1), and the second
term's part in this is the doubt.

Scales and weights are fitted by the same likelihood, which wrong labels cannot blunt.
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
"""The variance that is added to a label which is surely wrong, so that it stops vouching for its like."""
LEAST_NOISE = 1e-3
"""Keeps the matrix invertible in float32, where a rare class has copies."""
ROUNDS = 3
SCALES = tuple(2 ** (k / 4) for k in range(-8, 25))
SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)
MOST_SCALED = 4000


def log_odds(logits: Tensor, targets: Tensor) -> Tensor:
    """[n]: of each label being wrong."""
    right, wrong = _joint(logits, targets)
    return wrong - right


def kernel_logits(factors: Sequence[Rows], targets: Indices, classes: int, units: Indices) -> Tensor:
    """[labelled rows, classes]: the kernels' answer for each labelled image, from the labels of other `units` alone."""
    labelled = np.flatnonzero(targets >= 0)
    fitted = np.sort(evenly(targets, max(regression.MOST_FITTED, 2 * classes)))
    weights, truth = regression.weigh(factors, targets), torch.tensor(targets[fitted])

    def features(rows: Indices) -> Tensor:
        parts = [weight**0.5 * torch.tensor(factor[rows, 0]) for weight, factor in zip(weights, factors, strict=True)]
        return torch.cat([*parts, torch.ones(len(rows), 1)], 1)

    u, y, sizes = features(fitted), F.one_hot(truth, classes) - 1 / classes, truth.bincount()[truth]
    noise = (regression.NOISE * sizes / truth.bincount().median()).clamp(min=LEAST_NOISE)  # Each class counts the same.
    gram, doubt = u @ u.T, torch.zeros(len(y))
    for _ in range(ROUNDS):
        distrusted = noise + DISTRUST * doubt
        coefficients, outputs = ridge.solve(gram, y, distrusted, units[fitted])
        scale = best_scale(outputs, truth)
        doubt = log_odds(scale * outputs, truth).sigmoid()

    direction = u.T @ coefficients
    logits = torch.cat([features(part) @ direction for part in np.array_split(labelled, len(labelled) // 4096 + 1)])
    logits[np.searchsorted(labelled, fitted)] = outputs
    # Where there are too many labels to fit, one that was passed over may have a look-alike that was not.
    others = np.setdiff1d(labelled[np.isin(units[labelled], units[fitted])], fitted)
    if len(others):
        reach = ridge.inverse(gram, distrusted) @ u
        for unit in np.unique(units[others]):
            own, rows = np.flatnonzero(units[fitted] == unit), others[units[others] == unit]
            logits[np.searchsorted(labelled, rows)] -= features(rows) @ reach[own].T @ (y[own] - outputs[own])
    return scale * logits


def best_scale(outputs: Tensor, targets: Tensor) -> float:
    outputs, targets = _sample(outputs), _sample(targets)
    return min(SCALES, key=lambda scale: _loss(scale * outputs, targets))


def combined(kernel: Tensor, network: Tensor, targets: Tensor) -> Tensor:
    """The sum of two sets of logits for the same images, each at the share that best explains the labels."""
    first, second, targets = _sample(kernel), _sample(network), _sample(targets)
    a, b = min(itertools.product(SHARES, SHARES), key=lambda w: _loss(w[0] * first + w[1] * second, targets))
    return a * kernel + b * network if a or b else kernel


def _joint(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probabilities that each label is seen and is right, and that it is seen and is wrong."""
    logs, classes = logits.log_softmax(1), logits.shape[1]
    own, others = logs.gather(1, targets[:, None])[:, 0], logs.scatter(1, targets[:, None], -math.inf).logsumexp(1)
    return own + math.log(1 - NOISE_RATE), others + math.log(NOISE_RATE / (classes - 1))


def _loss(logits: Tensor, targets: Tensor) -> float:
    """Each class counts the same."""
    return -float((torch.logaddexp(*_joint(logits, targets)) / targets.bincount()[targets]).sum())


def _sample(values: Tensor) -> Tensor:
    return values[:: math.ceil(len(values) / MOST_SCALED)]
