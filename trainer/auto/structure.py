"""What the labelled images say about the task: whether positions matter, and whether reflections keep a label.

Both are read from the cheap patch and colour kernels, so the answers do not depend on `--kernel`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.augment import REFLECTIONS, warp
from kcnn.trainer.data import Corpus
from kcnn.trainer.data.targets import Indices
from kcnn.trainer.head import ridge
from kcnn.trainer.networks.architecture import Pooling
from kcnn.trainer.priors import reduction, regression
from kcnn.trainer.priors.kernels import patches
from kcnn.trainer.priors.kernels.base import planes
from kcnn.trainer.priors.kernels.colour import colour_histograms

MOST_LABELS = 600
LEAST_SIDE = 16
"""A smaller image is hardly larger than a patch, so it has no positions to average over."""
POOLINGS: tuple[patches.Pooling, ...] = ("grid", "average", "max")
GRID_SHARE = 0.5
"""Positions are kept if the labels give the patches on a grid this much of the weight."""
LIMITS = ((0.75, 0.4), (0.83, 0.0), (0.83, 0.0))
"""For each reflection: the share of the kernels' evidence for the labels that it must leave, and how far it may move a
class that it puts on another's side. A class that the kernels hardly know is moved there by chance."""
SIGNIFICANT = 3.0
"""Standard errors, by which a reflection must move one class towards another to be refused for that."""


@dataclass(frozen=True)
class Structure:
    pooling: Pooling = "grid"
    symmetries: tuple[str, ...] = ()
    """Names from `REFLECTIONS` that were shown to keep the labels."""
    unrefuted: tuple[str, ...] = ()
    """Those, or all of them where these kernels cannot tell the classes apart, and so can show nothing."""


@dataclass(frozen=True)
class Sample:
    """Some labelled images, as the patch and colour kernels see them."""

    rows: Indices
    targets: Indices
    pixels: Tensor
    bank: dict[str, Tensor]

    @classmethod
    def of(cls, corpus: Corpus, most: int) -> Self:
        rows = np.sort(regression.several_of_each(corpus.targets, most))
        images = corpus.resized(*patches.patch_shape(corpus))[rows]
        return cls(rows, corpus.targets[rows], torch.tensor(images), patches.learn_filters(images, torch.device("cpu")))

    def features(self, pixels: Tensor) -> list[Tensor]:
        """The patches under each of `POOLINGS`, then the colours."""
        maps = (patches.responses(planes(batch), **self.bank) for batch in pixels.split(8))
        pooled = ([patches.pool(each, pooling) for pooling in POOLINGS] for each in maps)
        colours = torch.cat([colour_histograms(planes(batch)) for batch in pixels.split(32)])
        return [*(torch.cat(parts) for parts in zip(*pooled, strict=True)), colours]

    @cached_property
    def raw(self) -> list[Tensor]:
        return self.features(self.pixels)

    @property
    def factors(self) -> list[Tensor]:
        return [reduction.reduce(x, **reduction.fit_reduction(x, (x.shape[1],))) for x in self.raw]


@torch.no_grad()
def examine(corpus: Corpus) -> Structure:
    if min(corpus.native_size) < LEAST_SIDE:
        return Structure()
    sample = Sample.of(corpus, MOST_LABELS)
    pixels, targets, raw, units = sample.pixels, sample.targets, sample.raw, corpus.units[sample.rows]
    weights = regression.weigh([u[:, None].numpy() for u in sample.factors], targets, units)
    if weights[0] > GRID_SHARE:
        return Structure()

    scales = [1 / x.std(0, correction=0).add(x.std() * reduction.FLOOR + 1e-9) for x in raw]

    def embedded(parts: list[Tensor]) -> Tensor:
        """Not reduced: directions that were fitted to these few images would favour them over their reflections."""
        sides = zip(weights, parts, raw, scales, strict=True)
        return torch.cat([w**0.5 * F.normalize((x - known.mean(0)) * scale) for w, x, known, scale in sides], 1)

    u, symmetries = embedded(raw), list[str]()
    before = _outputs(u, u, targets, units)
    evidence = before[np.arange(len(targets)), targets]
    if evidence.mean() <= 2 * evidence.std() / len(evidence) ** 0.5:
        return Structure("average", unrefuted=tuple(REFLECTIONS))
    for (name, matrix), limits in zip(REFLECTIONS.items(), LIMITS, strict=True):
        reflected = embedded(sample.features(warp(pixels, torch.tensor(matrix).expand(len(pixels), 3, 3))))
        if not _keeps_labels(before, _outputs(u, reflected, targets, units), targets, *limits):
            # These kernels hardly notice a photo that is upside down. Only images with no upright pass all three.
            return Structure("average", tuple(symmetries[:1]), tuple(symmetries[:1]))
        symmetries.append(name)
    return Structure("average", tuple(symmetries), tuple(symmetries))


def _outputs(u: Tensor, shown: Tensor, targets: np.ndarray, units: np.ndarray) -> np.ndarray:
    """[n, classes]: ridge regression's outputs for `shown[i]`, fitted on `u` without image i's group."""
    hot = F.one_hot(torch.tensor(targets)).float()
    gram, noise, y = u @ u.T, torch.full([len(u)], regression.NOISE), hot - hot.mean(0)
    (a, left_out), cross = ridge.solve(gram, y, noise, units), shown @ u.T
    own_group = cross @ ridge.inverse(gram, noise) * torch.tensor(units[:, None] == units)
    return np.asarray(cross @ a - own_group @ (y - left_out))


def _keeps_labels(before: np.ndarray, after: np.ndarray, targets: np.ndarray, least: float, most_moved: float) -> bool:
    evidence, left = (outputs[np.arange(len(targets)), targets] for outputs in (before, after))
    for label in np.unique(targets):
        was, now = before[targets == label], after[targets == label]
        if (rival := now.mean(0).argmax()) != label:
            shift = (was[:, label] - was[:, rival]) - (now[:, label] - now[:, rival])
            if shift.mean() > max(most_moved, SIGNIFICANT * shift.std() / len(shift) ** 0.5):
                return False
    return bool(left.mean() >= least * evidence.mean())
