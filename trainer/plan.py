"""The plan of one training. It is saved with the run, and a resumed run follows it."""

from dataclasses import dataclass, replace
from typing import Any, Self

from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.inspecting import SIDE
from kcnn.trainer.networks.training import TrainingRecipe


@dataclass(frozen=True)
class Plan:
    """A network, its training recipe and its folds, with every default resolved."""

    architecture: Architecture
    training: TrainingRecipe
    folds: int
    seed: int

    @property
    def work(self) -> float:
        """A rough estimate of the seconds that one modest CPU core takes for the plan's steps."""
        training = self.training
        images = training.steps * (training.batch_size if training.optimizer == "minibatch" else 1)
        network = self.architecture
        cropped = min(1.0, SIDE**2 / (network.height * network.width)) if network.good else 1.0
        return 0.0 if training.freeze else images * (4e-4 + cropped * network.multiply_adds() / 6e9)

    def with_training(self, **changes: Any) -> Self:
        """Return the plan with these fields of its training recipe changed."""
        return replace(self, training=replace(self.training, **changes))

    def shortened(self, share: float) -> Self:
        """Return the plan with only this share of its steps."""
        return self.with_training(steps=max(1, round(self.training.steps * share)))
