"""The inputs of one fit: the images with their targets, and any earlier run to start from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kcnn.recipe import Recipe
from kcnn.trainer.data import Corpus
from kcnn.trainer.data.exposure import Exposure
from kcnn.trainer.data.targets import Indices, Mask
from kcnn.trainer.groups.folds import without
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.network import Network


@dataclass(frozen=True)
class EarlierRun:
    """What training takes from the run that --init names."""

    architecture: Architecture
    recipe: Recipe
    labels: tuple[str, ...]
    load_network: Callable[[], Network]
    exposure: Exposure | None
    """The images that the run trained on, or None if it kept no record of them."""
    teacher_accuracy: float
    offsets: dict[str, float]
    """What the run added to each class's bias, so that rare classes count equally. `load_network` leaves it out."""
    labelled: int
    steps: int
    seconds: float
    inherited: bool
    """Whether the run itself started from another run's weights."""

    def may_have_seen(self, corpus: Corpus) -> Mask:
        return self.exposure.covers(corpus) if self.exposure else np.ones(len(corpus), bool)


@dataclass(frozen=True)
class TrainingSet:
    corpus: Corpus
    targets: Indices
    """The corpus's own targets [m], or those of a fold, in which some rows are `LEFT_OUT`."""
    device: torch.device
    earlier: EarlierRun | None = None
    teacher_targets: Indices | None = None
    """The labels that the teacher learns from, where they differ from `targets`."""
    _initial_features: dict[tuple[str, str, bool], dict[int, Tensor]] = field(default_factory=dict)

    def pixels(self, architecture: Architecture) -> NDArray[np.uint8]:
        """Return the images [m, H, W, C] at the size of this network's input."""
        return self.corpus.resized(*architecture.input_shape)

    def leaving_out(self, rows: Indices) -> Self:
        """Return the set without these rows, and without the other images of their groups."""
        return replace(self, targets=without(self.corpus, self.targets, rows))

    def initial_features(self, network: Network, rows: Indices) -> Tensor:
        """Return the features of these rows from a network that has taken no step. All folds share the results."""
        architecture = network.architecture
        known = self._initial_features.setdefault((str(architecture), architecture.pooling, bool(self.earlier)), {})
        if new := [row for row in rows.tolist() if row not in known]:
            known.update(zip(new, network.features_of(self.pixels(architecture), np.array(new)), strict=True))
        return torch.stack([known[row] for row in rows.tolist()])
