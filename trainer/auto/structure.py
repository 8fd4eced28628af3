"""What the labelled images say about the task: whether positions matter, and whether reflections keep a label.

Both answers come from the cheap patch and colour kernels, so they do not depend on `--kernel`.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.augment import REFLECTIONS, warp
from kcnn.trainer.data import Corpus
from kcnn.trainer.head import ridge
from kcnn.trainer.networks.architecture import Pooling
from kcnn.trainer.priors import reduction, regression
from kcnn.trainer.priors.kernels import patches
from kcnn.trainer.priors.kernels.base import planes
from kcnn.trainer.priors.kernels.colour import colour_histograms
from kcnn.trainer.priors.store import cached

MOST_LABELS = 600
LEAST_SIDE = 16
"""A smaller image is hardly larger than a patch, so it has no positions to average over."""
POOLINGS: tuple[patches.Pooling, ...] = ("grid", "average", "max")
GRID_SHARE = 0.5
"""Positions matter if the kernel that pools patches on a grid gets this share of the weight."""
LIMITS = ((0.75, 0.4), (0.83, 0.0), (0.83, 0.0))
"""Each reflection has the two limits of `_keeps_labels`. A class that the kernels hardly know may move by chance."""
SIGNIFICANT = 3.0
"""A reflection is refused for moving one class towards another only if it does so by this many standard errors."""


@dataclass(frozen=True)
class Structure:
    pooling: Pooling = "grid"
    symmetries: tuple[str, ...] = ()
    """The names from `REFLECTIONS` that were shown to keep the labels."""
    unrefuted: tuple[str, ...] = ()
    """The same names, or every reflection if these kernels cannot tell the classes apart, and so can refute none."""


@torch.no_grad()
def examine(corpus: Corpus) -> Structure:
    """Find out from the labelled images whether positions matter, and which reflections keep a label."""
    if min(corpus.native_size) < LEAST_SIDE:
        return Structure()
    rows = np.sort(regression.several_of_each(corpus.targets, MOST_LABELS))
    images, targets, units = (
        corpus.resized(*patches.patch_shape(corpus))[rows],
        corpus.targets[rows],
        corpus.units[rows],
    )
    pixels, cpu = torch.tensor(images), torch.device("cpu")
    key = ("labelled patches", images.shape, hashlib.sha256(images.tobytes()).hexdigest())
    bank = cached(key, lambda: patches.learn_filters(images, cpu), cpu)
    raw = _features(pixels, bank)
    factors = [reduction.reduce(x, **reduction.fit_reduction(x, (x.shape[1],)))[:, None].numpy() for x in raw]
    weights = regression.weigh(factors, targets, units)
    if weights[0] > GRID_SHARE:
        return Structure()

    scales = [1 / x.std(0, correction=0).add(x.std() * reduction.FLOOR + 1e-9) for x in raw]

    def embedded(parts: list[Tensor]) -> Tensor:
        """Join the features unreduced. A reduction fitted to these images would favour them over their reflections."""
        sides = zip(weights, parts, raw, scales, strict=True)
        return torch.cat([w**0.5 * F.normalize((x - known.mean(0)) * scale) for w, x, known, scale in sides], 1)

    u, symmetries = embedded(raw), list[str]()
    predict = _left_out_regression(u, targets, units)
    before = predict(u)
    evidence = before[np.arange(len(targets)), targets]
    if evidence.mean() <= 2 * evidence.std() / len(evidence) ** 0.5:
        return Structure("average", unrefuted=tuple(REFLECTIONS))
    for (name, matrix), limits in zip(REFLECTIONS.items(), LIMITS, strict=True):
        reflected = embedded(_features(warp(pixels, torch.tensor(matrix).expand(len(pixels), 3, 3)), bank))
        if not _keeps_labels(before, predict(reflected), targets, *limits):
            # These kernels hardly notice a photo that is upside down, so only a set that passes all three keeps that.
            return Structure("average", tuple(symmetries[:1]), tuple(symmetries[:1]))
        symmetries.append(name)
    return Structure("average", tuple(symmetries), tuple(symmetries))


def _features(pixels: Tensor, bank: dict[str, Tensor]) -> list[Tensor]:
    """Return the responses to the patch filters `bank` under each of `POOLINGS`, and then the colour histograms."""
    maps = (patches.responses(planes(batch), **bank) for batch in pixels.split(8))
    pooled = ([patches.pool(each, pooling) for pooling in POOLINGS] for each in maps)
    colours = torch.cat([colour_histograms(planes(batch)) for batch in pixels.split(32)])
    return [*(torch.cat(parts) for parts in zip(*pooled, strict=True)), colours]


def _left_out_regression(u: Tensor, targets: np.ndarray, units: np.ndarray) -> Callable[[Tensor], np.ndarray]:
    """Fit a ridge regression on `u`, and return a function that gives its outputs [n, classes] for other features.

    Row i of those features is a changed copy of image i, so its output comes from a fit without image i's group.
    """
    hot = F.one_hot(torch.tensor(targets)).float()
    gram, noise, y = u @ u.T, torch.full([len(u)], regression.NOISE), hot - hot.mean(0)
    (coefficients, left_out), inverse = ridge.solve(gram, y, noise, units), ridge.inverse(gram, noise)

    def predict(features: Tensor) -> np.ndarray:
        cross = features @ u.T
        own_group = cross @ inverse * torch.tensor(units[:, None] == units)
        return np.asarray(cross @ coefficients - own_group @ (y - left_out))

    return predict


def _keeps_labels(before: np.ndarray, after: np.ndarray, targets: np.ndarray, least: float, most_moved: float) -> bool:
    """Return whether a reflection keeps the labels, from the regression's outputs before and after it.

    The reflection must leave the share `least` of the evidence for the true classes. It must not move any class onto
    another's side by more than `most_moved`.
    """
    evidence, left = (outputs[np.arange(len(targets)), targets] for outputs in (before, after))
    for label in np.unique(targets):
        was, now = before[targets == label], after[targets == label]
        if (rival := now.mean(0).argmax()) != label:
            shift = (was[:, label] - was[:, rival]) - (now[:, label] - now[:, rival])
            if shift.mean() > max(most_moved, SIGNIFICANT * shift.std() / len(shift) ** 0.5):
                return False
    return bool(left.mean() >= least * evidence.mean())
