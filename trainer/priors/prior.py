"""The prior that training uses: a target u for each image, and the teacher's classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer.data.targets import Indices
from kcnn.trainer.priors import regression
from kcnn.trainer.priors.reduction import leading_directions
from kcnn.trainer.priors.store import Rows

MOST_SAMPLED = 10_000


@dataclass(frozen=True)
class Viewer:
    """What a kernel needs to compute a target for any augmented view of an image."""

    images: NDArray[np.uint8]
    """The images [m, H, W, C], at the size that the kernel takes."""
    embed: Callable[[Tensor], Tensor]
    """This function maps such images, as floats, to their rows of U."""


@dataclass(frozen=True)
class KernelFactor:
    """One kernel's columns of U, with the kernel's weight in the prior."""

    name: str
    factor: Rows
    """The factor is [m, views, p]. Its rows have unit length, or are means of such rows."""
    weight: float = 1.0
    viewer: Viewer | None = None
    """With a viewer, targets are computed for the views of each batch, and are not read from `factor`."""
    favour: float = 1.0


@dataclass(frozen=True)
class ViewClassifier:
    """The teacher's classifier on the training device, which labels augmented views as they are drawn."""

    coefficients: tuple[Tensor, ...]
    bias: Tensor
    tuned_answers: Tensor | None
    """The tuned networks' logits [m, classes], which have the share `weight` in the result."""
    weight: float

    def to(self, device: torch.device) -> Self:
        tuned_answers = None if self.tuned_answers is None else self.tuned_answers.to(device)
        return type(self)(
            tuple(c.to(device) for c in self.coefficients), self.bias.to(device), tuned_answers, self.weight
        )

    def label(self, factors: Sequence[Tensor], tuned_answers: Tensor | None) -> Tensor:
        """Return class probabilities [batch, classes], from each kernel's rows of U and the batch's tuned logits."""
        logits = sum((u @ c for u, c in zip(factors, self.coefficients, strict=True)), self.bias)
        return (logits if tuned_answers is None else logits.lerp(tuned_answers, self.weight)).softmax(1)


@dataclass(frozen=True)
class TunedAnswers:
    """The answers of a network that was trained on the labels in `targets` alone, with no kernel."""

    targets: Indices
    logits: Tensor
    """The logits [m, classes] are valid only for the rows that have no label in `targets`."""


@dataclass(frozen=True)
class Prior:
    """A weighted sum of kernels, Σ, whose weights sum to 1. So U is the kernels' factors side by side."""

    parts: tuple[KernelFactor, ...] = ()
    units: Indices | None = None
    """Each image's group number [m]. A group is left out together, and by default each image is its own group."""
    projection: Rows | None = None
    """With a projection [columns of U, p], a target is a row of U times the projection, scaled to unit length."""
    tuned_answers: tuple[TunedAnswers, ...] = ()
    tuned_weight: float = 0.0
    """The share of the tuned networks' answers in the teacher's logits."""
    regions: Rows | None = None
    """A target for each region of each image, as [m, directions, rows, columns]."""
    strangeness: Rows | None = None
    """With --good, the teacher's map [m, rows, columns] of each image. A typical good part's highest value is 1."""
    _classifiers: dict[bytes, regression.Classifier] = field(default_factory=dict, init=False, compare=False)

    @property
    def p(self) -> int:
        """The width of a target u."""
        if self.projection is not None:
            return int(self.projection.shape[1])
        return sum(part.factor.shape[2] for part in self.parts)

    @property
    def views(self) -> int:
        return max((part.factor.shape[1] for part in self.parts), default=1)

    def u(self, rows: Indices) -> Tensor:
        """Return the targets [rows, p] for these images, without augmentation."""
        u = torch.cat([part.weight**0.5 * torch.tensor(part.factor[rows, 0]) for part in self.parts], 1)
        return u if self.projection is None else F.normalize(u @ torch.tensor(self.projection))

    def condensed(self, directions: int) -> Self:
        """Return the prior with only Σ's leading eigenvectors. A small network would only memorise the other ones."""
        if self.p <= directions:
            return self
        u = self.u(np.sort(np.random.default_rng(0).permutation(len(self.parts[0].factor))[:MOST_SAMPLED]))
        return replace(self, projection=leading_directions(u, directions).numpy())

    def logits(self, targets: Indices, classes: int, rows: Indices) -> Tensor:
        """Return the teacher's logits [rows, classes]. The kernels are weighed and fitted on `targets` alone."""
        logits = self._classifier(targets, classes).logits([part.factor for part in self.parts], rows)
        tuned_answers = self._tuned_logits(targets)
        return logits if tuned_answers is None else logits.lerp(tuned_answers[rows], self.tuned_weight)

    def probabilities(self, targets: Indices, classes: int) -> NDArray[np.float32]:
        """Return [m, classes] with each image's label as a one-hot row, or else the teacher's probabilities for it."""
        probabilities: NDArray[np.float32] = (targets[:, None] == np.arange(classes)).astype(np.float32)
        if len(pool := np.flatnonzero(targets == -1)):
            probabilities[pool] = self.logits(targets, classes, pool).softmax(1).numpy()
        return probabilities

    def view_classifier(self, targets: Indices, classes: int) -> ViewClassifier:
        classifier = self._classifier(targets, classes)
        return ViewClassifier(classifier.coefficients, classifier.bias, self._tuned_logits(targets), self.tuned_weight)

    def _classifier(self, targets: Indices, classes: int) -> regression.Classifier:
        """Return the kernels' classifier for these labels, which is fitted only once."""
        if (key := targets.clip(min=-1).tobytes()) not in self._classifiers:
            factors = [part.factor for part in self.parts]
            weights = regression.weigh(factors, targets, self.units, [part.favour for part in self.parts])
            self._classifiers[key] = regression.fit_classifier(factors, weights, targets, classes, self.units)
        return self._classifiers[key]

    def _tuned_logits(self, targets: Indices) -> Tensor | None:
        """Return the mean logits of the tuned networks that saw no label outside `targets`, if there are any."""
        allowed = [each.logits for each in self.tuned_answers if (targets[each.targets >= 0] >= 0).all()]
        return torch.stack(allowed).mean(0) if allowed else None
