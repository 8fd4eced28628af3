"""What training takes from the kernels: a target u for each view, and a classifier of their own."""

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
    """What a kernel needs to give a target for any view of an image."""

    images: NDArray[np.uint8]
    """[m, H, W, C], at the size that the kernel sees."""
    embed: Callable[[Tensor], Tensor]
    """From such images, as floats, to their rows of U."""


@dataclass(frozen=True)
class KernelFactor:
    name: str
    factor: Rows
    """[m, views, p], with rows of unit length, or means of such rows."""
    weight: float = 1.0
    viewer: Viewer | None = None
    """If given, targets are computed for the views at hand, and not read from `factor`."""
    favour: float = 1.0


@dataclass(frozen=True)
class ViewClassifier:
    """The kernel's classifier, for views as they are drawn."""

    coefficients: tuple[Tensor, ...]
    bias: Tensor
    tuned_answers: Tensor | None
    """[m, classes]: the logits of tuned networks, which count by `weight`."""
    weight: float

    def to(self, device: torch.device) -> Self:
        tuned_answers = None if self.tuned_answers is None else self.tuned_answers.to(device)
        return type(self)(
            tuple(c.to(device) for c in self.coefficients), self.bias.to(device), tuned_answers, self.weight
        )

    def label(self, factors: Sequence[Tensor], tuned_answers: Tensor | None) -> Tensor:
        """Class probabilities [batch, classes], from each kernel's rows of U and the batch's `tuned_answers`."""
        logits = sum((u @ c for u, c in zip(factors, self.coefficients, strict=True)), self.bias)
        return (logits if tuned_answers is None else logits.lerp(tuned_answers, self.weight)).softmax(1)


@dataclass(frozen=True)
class TunedAnswers:
    """The answers of a network that was tuned on `targets`, with no kernel."""

    targets: Indices
    logits: Tensor
    """[m, classes], for the rows that have no label there."""


@dataclass(frozen=True)
class Prior:
    """Σ is the sum of the parts' kernels, by weights that sum to 1. So U is their factors side by side."""

    parts: tuple[KernelFactor, ...] = ()
    units: Indices | None = None
    """[m]: rows with one number are left out together. By default each is alone."""
    projection: Rows | None = None
    """[columns of U, p]. If there is one, a target is a row of U times this, at unit length."""
    tuned_answers: tuple[TunedAnswers, ...] = ()
    tuned_weight: float = 0.0
    """The share of the tuned_answers in the teacher's logits."""
    regions: Rows | None = None
    """[m, directions, rows, columns]: a target for each region of each image."""
    _classifiers: dict[bytes, regression.Classifier] = field(default_factory=dict, init=False, compare=False)

    @property
    def p(self) -> int:
        if self.projection is not None:
            return int(self.projection.shape[1])
        return sum(part.factor.shape[2] for part in self.parts)

    @property
    def views(self) -> int:
        return max((part.factor.shape[1] for part in self.parts), default=1)

    def u(self, rows: Indices) -> Tensor:
        """[rows, p], for the images as they are."""
        u = torch.cat([part.weight**0.5 * torch.tensor(part.factor[rows, 0]) for part in self.parts], 1)
        return u if self.projection is None else F.normalize(u @ torch.tensor(self.projection))

    def condensed(self, directions: int) -> Self:
        """With only Σ's leading eigenvectors. The rest is detail that a small network can memorise but not learn."""
        if self.p <= directions:
            return self
        u = self.u(np.sort(np.random.default_rng(0).permutation(len(self.parts[0].factor))[:MOST_SAMPLED]))
        return replace(self, projection=leading_directions(u, directions).numpy())

    def logits(self, targets: Indices, classes: int, rows: Indices) -> Tensor:
        """The teacher's answers [rows, classes], from the labels in `targets` alone: its parts are weighed anew."""
        logits = self._classifier(targets, classes).logits([part.factor for part in self.parts], rows)
        tuned_answers = self._tuned_logits(targets)
        return logits if tuned_answers is None else logits.lerp(tuned_answers[rows], self.tuned_weight)

    def probabilities(self, targets: Indices, classes: int) -> NDArray[np.float32]:
        """[m, classes]: each image's label, or else the teacher's guess at it."""
        probabilities: NDArray[np.float32] = (targets[:, None] == np.arange(classes)).astype(np.float32)
        if len(pool := np.flatnonzero(targets == -1)):
            probabilities[pool] = self.logits(targets, classes, pool).softmax(1).numpy()
        return probabilities

    def view_classifier(self, targets: Indices, classes: int) -> ViewClassifier:
        classifier = self._classifier(targets, classes)
        return ViewClassifier(classifier.coefficients, classifier.bias, self._tuned_logits(targets), self.tuned_weight)

    def _classifier(self, targets: Indices, classes: int) -> regression.Classifier:
        if (key := targets.clip(min=-1).tobytes()) not in self._classifiers:
            factors = [part.factor for part in self.parts]
            weights = regression.weigh(factors, targets, self.units, [part.favour for part in self.parts])
            self._classifiers[key] = regression.fit_classifier(factors, weights, targets, classes, self.units)
        return self._classifiers[key]

    def _tuned_logits(self, targets: Indices) -> Tensor | None:
        """The mean of those that used no label which `targets` lacks."""
        allowed = [opinion.logits for opinion in self.tuned_answers if (targets[opinion.targets >= 0] >= 0).all()]
        return torch.stack(allowed).mean(0) if allowed else None
