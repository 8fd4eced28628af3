"""The body of a network that is a chain of `Layer`s."""

import math
from collections.abc import Callable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kcnn.trainer import devices
from kcnn.trainer.networks.architecture import Architecture, Layer
from kcnn.trainer.networks.body import Body, Fused
from kcnn.trainer.networks.convolution import conv_pool, depthwise

NORM_EPSILON = 1e-5
MOMENTUM = 0.1
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu, "tanh": torch.tanh, "none": lambda y: y}
FEATURE_SCALES = {"grid": 2, "average": 4, "max": 1, "quarters": 1, "strongest": 1}
"""The features are multiplied by this over √q. An average varies less between images than one position does."""


def gradient_filters(channels: int) -> Tensor:
    """Return filters [2, channels, 3, 3] that give the grey image's central differences, across and down."""
    filters = torch.zeros(2, channels, 3, 3)
    filters[0, :, 1, :] = filters[1, :, :, 1] = torch.tensor([-1.0, 0.0, 1.0]) / channels
    return filters


def fold_gradients(weight: Tensor) -> Tensor:
    """Turn filters for an image and its two gradient planes into equivalent, larger filters for the image alone."""
    direct, across, down = weight[:, :-2], weight[:, -2:-1], weight[:, -1:]
    differences = F.pad(across, [2, 0, 1, 1]) - F.pad(across, [0, 2, 1, 1])
    differences += F.pad(down, [1, 1, 2, 0]) - F.pad(down, [1, 1, 0, 2])
    return F.pad(direct, [1, 1, 1, 1]) + differences / direct.shape[1]


class Block(nn.Module):
    """The module for one `Layer`. Batch norm is cheap after the pool, and still folds because its gain is positive."""

    mask: Tensor | None
    mean: Tensor
    variance: Tensor

    def __init__(self, layer: Layer, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.layer = layer
        inputs, height, width = 1 if layer.depthwise else shape[0], *shape[1:]
        self.weight = nn.Parameter(torch.empty(layer.channels, inputs, layer.kernel or height, layer.kernel or width))
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        # Only pretrained networks have depthwise filters, and on a CPU their gradient would double a step's time.
        self.weight.requires_grad_(not layer.depthwise)
        self.log_gain = nn.Parameter(torch.zeros(layer.channels))
        self.bias = nn.Parameter(torch.zeros(layer.channels))
        self.register_buffer("mean", torch.zeros(layer.channels))
        self.register_buffer("variance", torch.ones(layer.channels))
        mask = None
        if layer.density < 1:
            mask = (torch.rand(layer.channels, inputs).argsort(1) < layer.density * inputs).float()[:, :, None, None]
        self.register_buffer("mask", mask)

    def filters(self) -> Tensor:
        """Return the weights, with zeros for the connections that a sparse layer lacks."""
        return self.weight if self.mask is None else self.weight * self.mask

    def folded(self) -> tuple[Tensor, Tensor]:
        """Return the weight [out, in, kh, kw] and bias [out] of one convolution that includes the batch norm."""
        gain = self.log_gain.exp() * (self.variance + NORM_EPSILON).rsqrt()
        gain = gain.detach() if self.layer.depthwise else gain
        return self.filters() * gain[:, None, None, None], self.bias - self.mean * gain

    def forward(self, x: Tensor, skipped: Tensor) -> Tensor:
        """Apply the layer to `x`. A residual layer adds `skipped`, which is the input of an earlier layer."""
        layer, padding = self.layer, self.layer.padding
        weight, bias = (self.filters(), None) if self.training else self.folded()
        if layer.averaged:
            x = x.mean((2, 3), keepdim=True)
        if x.shape[1] < weight.shape[1]:
            weight, padding = fold_gradients(weight), padding + 1
        if layer.depthwise:
            y = depthwise(x, weight, layer.stride, padding, bias)
        else:
            y = conv_pool(x, weight, layer.stride, padding, layer.pool, bias)
        y = self._normalise(y) if self.training else y
        return ACTIVATIONS[layer.activation](y + skipped if layer.residual else y)

    def _normalise(self, y: Tensor) -> Tensor:
        """Apply batch norm in training mode, and update the running statistics."""
        gain = self.log_gain.exp()
        if devices.processes() == 1:
            return F.batch_norm(y, self.mean, self.variance, gain, self.bias, True, MOMENTUM, NORM_EPSILON)
        # The statistics are those of all the processes' images. torch's SyncBatchNorm does this only on GPUs.
        y = y.to(gain.dtype)
        mean = devices.mean_over_processes(y.mean((0, 2, 3)))
        centred = y - mean[:, None, None]
        variance = devices.mean_over_processes(centred.square().mean((0, 2, 3)))
        count = y.numel() // len(mean) * devices.processes()
        self.mean.lerp_(mean.detach(), MOMENTUM)
        self.variance.lerp_(variance.detach() * count / (count - 1), MOMENTUM)
        return centred * (gain * (variance + NORM_EPSILON).rsqrt())[:, None, None] + self.bias[:, None, None]


class Layers(Body):
    def __init__(self, architecture: Architecture) -> None:
        shapes = architecture.shapes()
        blocks = [Block(layer, shape) for layer, shape in zip(architecture.layers, shapes, strict=False)]
        super().__init__(*blocks)
        self.blocks, self.shapes, self.pooling = blocks, shapes, architecture.pooling
        self.q, self.quarters = architecture.features(), architecture.quarters()
        self.feature_scale = FEATURE_SCALES[self.pooling] / math.sqrt(self.q)
        self.neighbours, self.statistics_frozen = architecture.neighbours(), False
        # Large filters may train in the Fourier domain, in fp32. Small images have too little arithmetic to gain.
        small_filters = all(layer.kernel in (1, 3) or layer.depthwise for layer in architecture.layers)
        self.gains_from_bf16 = small_filters and architecture.height * architecture.width >= 28 * 28

    def freeze_for_tuning(self, fixed_layers: int) -> None:
        for block in self.blocks[:fixed_layers]:
            block.requires_grad_(False)
        self.statistics_frozen = True
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.statistics_frozen)

    def forward(self, x: Tensor) -> Tensor:
        return self.with_maps(x)[0]

    def outputs(self, x: Tensor) -> list[Tensor]:
        """Return the output [batch, channels, rows, columns] of each layer."""
        maps = [x]
        for block in self.blocks:
            maps.append(block(maps[-1], maps[-block.layer.span]))
        return maps[1:]

    def with_maps(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the pooled features, and the feature maps before pooling. The maps are None under `grid` pooling."""
        x = self.outputs(x)[-1]
        if self.pooling == "grid":
            return x.flatten(1), None
        if self.pooling == "quarters":
            return F.max_pool2d(x, *self.quarters).flatten(1), x
        if self.pooling == "strongest":
            return F.adaptive_max_pool2d(F.avg_pool2d(x, self.neighbours, 1), 1).flatten(1), x
        return x.amax((2, 3)) if self.pooling == "max" else x.mean((2, 3)), x

    def filters(self) -> list[nn.Parameter]:
        return [block.weight for block in self.blocks if block.layer.kernel and not block.layer.depthwise]

    def first_filters(self) -> Tensor:
        return self.blocks[0].weight

    @torch.no_grad()
    def fused(self) -> list[Fused]:
        pairs = zip(self.blocks, self.shapes, strict=False)
        return [Fused(block.layer, *block.folded(), shape[1:]) for block, shape in pairs]
