"""The part of a model that predicts: pixels to features φ, and the head β. Export writes this and nothing else."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kcnn.trainer.architecture import Architecture, Layer

NORM_EPSILON = 1e-5


def gradient_filters(channels: int) -> Tensor:
    """[2, channels, 3, 3]: central differences of the mean of the channels, across and down."""
    filters = torch.zeros(2, channels, 3, 3)
    filters[0, :, 1, :] = filters[1, :, :, 1] = torch.tensor([-1.0, 0.0, 1.0]) / channels
    return filters


class Block(nn.Module):
    """One `Layer`. Batch norm follows the pool, where it is cheap; its gain is positive, so it still folds."""

    mask: Tensor | None
    mean: Tensor
    variance: Tensor

    def __init__(self, layer: Layer, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.layer = layer
        inputs, height, width = shape
        self.weight = nn.Parameter(torch.empty(layer.channels, inputs, layer.kernel or height, layer.kernel or width))
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        self.log_gain = nn.Parameter(torch.zeros(layer.channels))
        self.bias = nn.Parameter(torch.zeros(layer.channels))
        self.register_buffer("mean", torch.zeros(layer.channels))
        self.register_buffer("variance", torch.ones(layer.channels))
        mask = None
        if layer.density < 1:
            mask = (torch.rand(layer.channels, inputs).argsort(1) < layer.density * inputs).float()[:, :, None, None]
        self.register_buffer("mask", mask)

    def filters(self) -> Tensor:
        return self.weight if self.mask is None else self.weight * self.mask

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight [out, in, kh, kw] and bias [out] of one convolution that includes the batch norm."""
        gain = self.log_gain.exp() * (self.variance + NORM_EPSILON).rsqrt()
        return (self.filters() * gain[:, None, None, None]).detach(), (self.bias - self.mean * gain).detach()

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        y = F.conv2d(x, self.filters(), stride=layer.stride, padding=layer.padding)
        if layer.pool > 1:
            y = F.max_pool2d(y, layer.pool)
        y = F.batch_norm(y, self.mean, self.variance, self.log_gain.exp(), self.bias, self.training, eps=NORM_EPSILON)
        if layer.residual:
            y = y + x
        return y.relu() if layer.activation == "relu" else y.tanh()


class Network(nn.Module):
    pixel_mean: Tensor
    pixel_std: Tensor
    temperature: Tensor

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.architecture = architecture
        shapes = architecture.shapes()
        self.blocks = [Block(layer, shape) for layer, shape in zip(architecture.layers, shapes, strict=False)]
        self.body = nn.Sequential(*self.blocks)
        self.q = math.prod(shapes[-1])
        self.feature_scale = 2 / math.sqrt(self.q)
        self.beta = nn.Linear(self.q, classes)
        self.register_buffer("pixel_mean", torch.full([architecture.channels], 127.5))
        self.register_buffer("pixel_std", torch.full([architecture.channels], 64.0))
        self.register_buffer("temperature", torch.ones(()))

    def features(self, pixels: Tensor) -> Tensor:
        """φ [batch, q] of pixels [batch, H, W, C], from 0 to 255."""
        x = ((pixels.to(self.pixel_mean.dtype) - self.pixel_mean) / self.pixel_std).permute(0, 3, 1, 2)
        if self.architecture.gradients:
            x = torch.cat([x, F.conv2d(x, gradient_filters(x.shape[1]).to(x), padding=1)], 1)
        phi: Tensor = self.body(x).flatten(1)
        return phi * self.feature_scale

    def forward(self, pixels: Tensor) -> Tensor:
        """Class probabilities [batch, classes]: what the exported graph must give."""
        return torch.softmax(self.beta(self.features(pixels)) / self.temperature, 1)
