"""A family of networks decides their input, layers, initial weights and training recipe, and which enter the race."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer.networks.architecture import Architecture, Pooling
from kcnn.trainer.networks.body import Body
from kcnn.trainer.networks.layers import Layers
from kcnn.trainer.networks.training import Job, Preset, TrainingRecipe, usual_recipe


@dataclass(frozen=True)
class ImageFacts:
    """The facts about the images from which `--arch auto` lists the networks to try."""

    native_size: tuple[int, int]
    channels: int
    pooling: Pooling = "grid"
    pretrained: bool = False
    """Whether pretrained weights may be used."""
    detail: bool = False
    """Whether the kernels that look for small marks have a large enough share of the teacher."""
    fixed_size: tuple[int, int] | None = None
    """The input size that --size asks for, if any."""

    @property
    def side(self) -> float:
        """The side of a square that has the images' area."""
        return float((self.native_size[0] * self.native_size[1]) ** 0.5)


@dataclass(frozen=True)
class Candidate:
    """A network that `--arch auto` may enter in the race."""

    architecture: Architecture
    usual: bool
    """Whether the network is tried by default. The others are tried only under `--max-ms`."""


class Family(ABC):
    """The base class of network families. A subclass gives at least `name`, `presets` and `describe`."""

    name: str
    presets: Mapping[str, Preset]
    """The defaults of each network, by the name that `--arch` gives."""
    channels: int | None = None
    """The number of input channels. With None, the images decide."""
    adapts: bool = False
    """Whether the pooling and the reflections are chosen by examining the data."""
    pretrained: bool = False
    from_paper: bool = False
    """Whether the family follows the paper's protocol, which holds labels out in place of cross-validation."""
    inspects: bool = False
    """Whether the family's networks are for `--good`, and for nothing else."""

    def has(self, arch: str) -> bool:
        """Return whether `arch` names a network of this family."""
        return arch in self.presets

    def preset(self, arch: str) -> Preset:
        return self.presets[arch]

    def input_size(self, arch: str, height: int, width: int) -> tuple[int, int]:
        """Return the input's height and width, for images whose median size is `height` x `width`."""
        side = self.preset(arch).side
        return side, side

    @abstractmethod
    def describe(self, arch: str, height: int, width: int, channels: int) -> Architecture:
        """Return the architecture of the network `arch`, for an input of this shape."""

    def training_recipe(self, architecture: Architecture, job: Job) -> TrainingRecipe:
        """Return how this network is trained on this job, before any flag overrides it."""
        return usual_recipe(self.preset(architecture.name), job)

    def candidates(self, images: ImageFacts) -> list[Candidate]:
        """Return the networks that this family offers to `--arch auto`, the cheapest first."""
        return []

    def multiply_adds(self, architecture: Architecture) -> int:
        return architecture.multiply_adds()

    def pooled(self, architecture: Architecture, pooling: Pooling) -> Architecture:
        """Return the architecture with this `pooling`, or with the nearest pooling that the family allows."""
        return architecture

    def body(self, architecture: Architecture) -> Body:
        """Build the layers with random weights. This needs no download."""
        return Layers(architecture)

    def fetch(self, advice: str = "") -> None:  # noqa: B027
        """Download any pretrained weights now, so that a failure comes before any work. `advice` is logged first."""

    def initialise(self, body: Body, architecture: Architecture, pixels: NDArray[np.uint8]) -> tuple[Tensor, Tensor]:
        """Give `body` its initial weights, and return the mean and deviation [C] that normalise its input."""
        sample = torch.tensor(pixels[:: max(1, len(pixels) // 200)]).flatten(0, 2).float()
        return sample.mean(0), sample.std(0).clamp(min=1)
