"""The part of a model that predicts: pixels to features φ, and the head β. Export writes this and nothing else."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from kcnn.recipe import batch_limit
from kcnn.trainer import devices
from kcnn.trainer.data.targets import Indices
from kcnn.trainer.networks import FAMILIES
from kcnn.trainer.networks.architecture import Architecture

BATCH = 64


class Network(nn.Module):
    """A family's body with the linear head `beta`, the input's normalisation and the softmax temperature."""

    pixel_mean: Tensor
    pixel_std: Tensor
    temperature: Tensor

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.body = FAMILIES[architecture.family].body(architecture)
        self.q = self.body.q
        self.beta = nn.Linear(self.q, classes)
        self.register_buffer("pixel_mean", torch.full([architecture.channels], 127.5))
        self.register_buffer("pixel_std", torch.full([architecture.channels], 64.0))
        self.register_buffer("temperature", torch.ones(()))

    def features(self, pixels: Tensor) -> Tensor:
        """Return the features φ [batch, q] of pixels [batch, H, W, C] from 0 to 255."""
        return self.features_and_maps(pixels)[0]

    def features_and_maps(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the features φ, and the maps that they are pooled from, as `Body.with_maps` does."""
        phi, maps = self.body.with_maps(self.normalised(pixels))
        return phi * self.body.feature_scale, maps

    def normalised(self, pixels: Tensor) -> Tensor:
        """Return the body's input [batch, C, H, W] for these pixels."""
        # The constants are repeated along a row, as broadcasting over three channels is several times slower.
        mean, std = (values.repeat(pixels.shape[2], 1) for values in (self.pixel_mean, self.pixel_std))
        return ((pixels.to(mean.dtype) - mean) / std).permute(0, 3, 1, 2)

    def margins(self, pixels: Tensor) -> Tensor:
        """Return the margins βᵀφ + β₀ [batch, classes]."""
        margins: Tensor = self.beta(self.features(pixels))
        return margins

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the class probabilities [batch, classes]. The exported graph must give the same values."""
        return torch.softmax(self.margins(pixels) / self.temperature, 1)

    def features_of(self, pixels: NDArray[np.uint8], rows: Indices | None = None) -> Tensor:
        """Return φ [count, q] for these `rows` of `pixels`, or for all, in evaluation mode on the network's device."""
        return self.in_batches(self.features, pixels, rows)

    def margins_of(self, pixels: NDArray[np.uint8], rows: Indices | None = None) -> Tensor:
        """Return the margins βᵀφ + β₀ [count, classes] for these `rows` of `pixels`, or for all, on the CPU."""
        return self.in_batches(self.margins, pixels, rows).cpu()

    def logits_of(self, pixels: NDArray[np.uint8], rows: Indices | None = None) -> Tensor:
        """Return the margins divided by the temperature. Their softmax is the model's scores."""
        return self.margins_of(pixels, rows) / float(self.temperature)

    @torch.no_grad()
    def in_batches(
        self, function: Callable[[Tensor], Tensor], pixels: NDArray[np.uint8], rows: Indices | None
    ) -> Tensor:
        """Return the result of `function` for these `rows` of `pixels`, or for all, in evaluation mode."""
        size = min(BATCH, batch_limit(*pixels.shape[1:3]))
        rows = np.arange(len(pixels)) if rows is None else rows
        was_training, device = self.training, self.temperature.device
        self.eval()
        parts = [function(devices.upload(pixels[rows[i : i + size]], device)) for i in range(0, len(rows), size)]
        self.train(was_training)
        return torch.cat(parts)
