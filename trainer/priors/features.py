"""The value that the priors stage gives to the later stages: the kernels whose features have been computed."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kcnn.errors import KcnnError
from kcnn.settings import TrainSettings
from kcnn.trainer import devices
from kcnn.trainer.data import Dataset
from kcnn.trainer.priors.builder import Builder
from kcnn.trainer.priors.describing import STRONGEST, TOKEN
from kcnn.trainer.priors.factors import Factorisation
from kcnn.trainer.priors.kernels import kernel_named
from kcnn.trainer.priors.kernels.base import Kernel
from kcnn.trainer.priors.store import OutOfTimeError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Features:
    builder: Builder
    """The builder computes each kernel's features and factor once, and keeps them."""
    kernels: dict[str, Kernel] = field(default_factory=dict)
    missed: tuple[str, ...] = ()
    """A message for each kernel that was wanted and could not be computed."""

    @classmethod
    def empty(cls, dataset: Dataset, settings: TrainSettings, device: torch.device) -> Self:
        factorisation = Factorisation(settings.factor, settings.rank, settings.landmarks)
        return cls(Builder(dataset.corpus, dataset.held_out, factorisation, device))

    def adding(self, kernels: Mapping[str, Kernel], deadline: float) -> Self:
        """Compute these kernels too. One that would pass the deadline, or whose model fails to load, is left out."""
        done, missed = devices.from_first_process(lambda: self._compute(kernels, deadline))
        added = self.kernels | {name: kernels[name] for name in done}
        return replace(self, kernels=added, missed=tuple(dict.fromkeys([*self.missed, *missed])))

    def embeddings(self) -> Tensor | None:
        """Return DINOv2's features [m, 2, width], or None if DINOv2 is not among the kernels."""
        if TOKEN not in self.kernels:
            return None
        rows = [self.builder.source(kernel_named(name)).rows for name in (TOKEN, STRONGEST)]
        return torch.from_numpy(np.stack(rows, 1))

    def _compute(self, kernels: Mapping[str, Kernel], deadline: float) -> tuple[list[str], list[str]]:
        """Return the names of the kernels that were computed, and the messages for the others."""
        done, late, missed = [], [], []
        for name, kernel in kernels.items():
            try:
                self.builder.factor(kernel, deadline)
                done.append(name)
            except OutOfTimeError:
                late.append(name)
            except KcnnError as error:
                if not kernel.pretrained:
                    raise
                missed.append(str(error))
        if late:
            log.debug("There was no time for these kernels: %s", ", ".join(late))
            missed.append("Time ran out before it was ready. To include it, train again with a larger --minutes.")
        return done, missed
