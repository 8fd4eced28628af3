"""The part of a model that predicts: pixels to features φ, and the head β. Export writes this and nothing else."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from kcnn.trainer import devices
from kcnn.trainer.data.targets import Indices
from kcnn.trainer.networks import FAMILIES
from kcnn.trainer.networks.architecture import Architecture

BATCH = 64


class Network(nn.Module):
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
        """φ [batch, q] of pixels [batch, H, W, C], from 0 to 255."""
        return self.features_and_maps(pixels)[0]

    def features_and_maps(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        # The constants span a row: broadcasting over three channels at a time is several times slower.
        mean, std = (values.repeat(pixels.shape[2], 1) for values in (self.pixel_mean, self.pixel_std))
        phi, maps = self.body.with_maps(((pixels.to(mean.dtype) - mean) / std).permute(0, 3, 1, 2))
        return phi * self.body.feature_scale, maps

    def forward(self, pixels: Tensor) -> Tensor:
        """Class probabilities [batch, classes]: what the exported graph must give."""
        return torch.softmax(self.beta(self.features(pixels)) / self.temperature, 1)

    def features_of(self, pixels: NDArray[np.uint8], rows: Indices | None = None) -> Tensor:
        """φ [count, q] of these `rows`, or of all, on the network's device, as at prediction."""
        return self._in_batches(self.features, pixels, rows)

    def margins_of(self, pixels: NDArray[np.uint8], rows: Indices | None = None) -> Tensor:
        """βᵀφ + β₀ [count, classes], on the CPU."""
        return self._in_batches(lambda batch: self.beta(self.features(batch)), pixels, rows).cpu()

    @torch.no_grad()
    def _in_batches(
        self, function: Callable[[Tensor], Tensor], pixels: NDArray[np.uint8], rows: Indices | None
    ) -> Tensor:
        rows = np.arange(len(pixels)) if rows is None else rows
        was_training, device = self.training, self.temperature.device
        self.eval()
        parts = [function(devices.upload(pixels[rows[i : i + BATCH]], device)) for i in range(0, len(rows), BATCH)]
        self.train(was_training)
        return torch.cat(parts)
