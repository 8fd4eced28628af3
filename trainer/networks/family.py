"""What a family of networks decides: its input, layers, initial weights and recipe, and its entries in the race."""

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
    """What is known of the images when `--arch auto` lists the networks to try."""

    native_size: tuple[int, int]
    channels: int
    pooling: Pooling = "grid"
    pretrained: bool = False
    """Whether pretrained weights may be used."""
    detail: bool = False
    """Whether the kernels that look for small marks have earned a place in the teacher."""
    fixed_size: tuple[int, int] | None = None
    """From --size."""

    @property
    def side(self) -> float:
        """Of a square of the images' area."""
        return float((self.native_size[0] * self.native_size[1]) ** 0.5)


@dataclass(frozen=True)
class Candidate:
    architecture: Architecture
    usual: bool
    """Whether it is tried by default. The others serve where `--max-ms` moves the limit."""


class Family(ABC):
    name: str
    presets: Mapping[str, Preset]
    """By the name that `--arch` gives."""
    channels: int | None = None
    """None follows the images."""
    adapts: bool = False
    """Whether its pooling and reflections follow from the data."""
    pretrained: bool = False
    from_paper: bool = False
    """Whether the family follows the paper's protocol, which holds labels out in place of cross-validation."""

    def has(self, arch: str) -> bool:
        return arch in self.presets

    def preset(self, arch: str) -> Preset:
        return self.presets[arch]

    def input_size(self, arch: str, height: int, width: int) -> tuple[int, int]:
        """For images that are typically height x width."""
        side = self.preset(arch).side
        return side, side

    @abstractmethod
    def describe(self, arch: str, height: int, width: int, channels: int) -> Architecture:
        """The network `arch`, for an input of this shape."""

    def training_recipe(self, architecture: Architecture, job: Job) -> TrainingRecipe:
        return usual_recipe(self.preset(architecture.name), job)

    def candidates(self, images: ImageFacts) -> list[Candidate]:
        """The networks that it offers `--arch auto`, the cheapest first."""
        return []

    def multiply_adds(self, architecture: Architecture) -> int:
        return architecture.multiply_adds()

    def pooled(self, architecture: Architecture, pooling: Pooling) -> Architecture:
        """The network with the pooling that suits the data, if the family has a choice."""
        return architecture

    def body(self, architecture: Architecture) -> Body:
        """The layers, with random weights. It needs no download."""
        return Layers(architecture)

    def fetch(self, advice: str = "") -> None:  # noqa: B027
        """Download the weights to start from, if that is needed, so that a failure comes before any work."""

    def initialise(self, body: Body, architecture: Architecture, pixels: NDArray[np.uint8]) -> tuple[Tensor, Tensor]:
        """Give `body` the weights to start from. Returns the mean and deviation [C] that its input is normalised by."""
        sample = torch.tensor(pixels[:: max(1, len(pixels) // 200)]).flatten(0, 2).float()
        return sample.mean(0), sample.std(0).clamp(min=1)
