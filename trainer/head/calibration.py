"""Calibrating a network's scores: the softmax temperature, and the threshold under which a prediction is uncertain."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor

from kcnn.errors import KcnnError
from kcnn.evidence import Evidence, Scored
from kcnn.thresholds import threshold_for_precision

log = logging.getLogger(__name__)

FLAG_EVERYTHING = 1.001
"""No score reaches this threshold."""


@dataclass(frozen=True)
class Answers:
    """A network's margins [count, classes] for labelled images that it was not trained on."""

    margins: Tensor
    targets: NDArray[np.int64]
    labels: tuple[str, ...]
    units: NDArray[np.int64] | None = None
    """Each image's group number. With None, each image is its own group."""

    def scored(self, temperature: float) -> Scored:
        """Return the class probabilities at this temperature, with the true classes and the groups."""
        units = np.arange(len(self.targets)) if self.units is None else self.units
        return Scored(torch.softmax(self.margins.double() / temperature, 1).numpy(), self.targets, units)


def fit_temperature(margins: Tensor, targets: Tensor) -> float:
    """Return the temperature T at which softmax(margins / T) has the least log loss.

    The targets are smoothed by one example's worth, as in Platt scaling, so T stays above 0 when every answer is right.
    """

    def loss(log_temperature: float) -> float:
        scaled = margins.double() / math.exp(log_temperature)
        return float(F.cross_entropy(scaled, targets, label_smoothing=1 / (len(targets) + 2)))

    return math.exp(minimize_scalar(loss, bounds=(-6, 4), method="bounded").x)


def evidence(held_out: Answers, temperature: float) -> Evidence:
    """Return the held-out results that a model stores, so that export can choose thresholds from them later."""
    tops = Evidence.of(*predictions(held_out.margins, temperature), held_out.targets, len(held_out.labels))
    return replace(tops, images=held_out.scored(temperature).kept())


def choose_threshold(held_out: Answers, temperature: float, precision: float | None) -> float | None:
    """Return the score above which predictions reach the target `precision`, or None if there is no target.

    If the held-out answers cannot show that any threshold reaches the target, warn and return `FLAG_EVERYTHING`.
    """
    if precision is None:
        return None
    try:
        return threshold_for_precision(evidence(held_out, temperature), precision)
    except KcnnError as error:
        log.warning(
            "%s So every prediction will be flagged. "
            "Give `kcnn export` another --target-precision, which needs no retraining.",
            error,
        )
        return FLAG_EVERYTHING


def predictions(margins: Tensor, temperature: float) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return each image's top score and top class."""
    scores, classes = torch.softmax(margins / temperature, 1).max(1)
    return scores.numpy(), classes.numpy()
