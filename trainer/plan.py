"""The plan of one training. It is saved with the run, and a resumed run follows it."""

from dataclasses import dataclass, replace
from typing import Any, Self

from kcnn.trainer.networks.architecture import Architecture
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
        return 0.0 if training.freeze else images * (4e-4 + self.architecture.multiply_adds() / 6e9)

    def with_training(self, **changes: Any) -> Self:
        """Return the plan with these fields of its training recipe changed."""
        return replace(self, training=replace(self.training, **changes))

    def shortened(self, share: float) -> Self:
        """Return the plan with only this share of its steps."""
        return self.with_training(steps=max(1, round(self.training.steps * share)))
