"""Hold a network's weights as NumPy arrays, and rewrite them in ways that change no answer."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from kcnn.trainer.networks.architecture import Layer
from kcnn.trainer.networks.layers import fold_gradients, gradient_filters
from kcnn.trainer.networks.network import Network

Array = NDArray[np.float64]

CHANNEL_BLOCK = 16
"""ONNX Runtime's fastest CPU convolutions work on blocks of 16 channels (AVX-512) or 8 (AVX2)."""


@dataclass(frozen=True)
class Convolution:
    """A layer with its batch norm folded in. The shape of `weight` overrides the layer's channels and kernel."""

    layer: Layer
    weight: Array
    """The shape is [out, in, kh, kw]."""
    bias: Array
    size: tuple[int, int]
    """These are the height and width of the layer's input."""


@dataclass(frozen=True)
class Chain:
    """A network as its pixels' mean and deviation, a sequence of convolutions, and a linear head."""

    mean: Array
    std: Array | None
    """This is None once the scale is folded into the first layer."""
    gradients: Array | None
    """These filters [2, C, 3, 3] make the gradient planes, unless there are none or the first layer includes them."""
    layers: tuple[Convolution, ...]
    head: Array
    """This is β [classes, channels, positions], with the features' scale and the temperature folded in."""
    head_bias: Array

    @classmethod
    def of(cls, network: Network) -> Self:
        """Copy the network's weights in float64, with each batch norm folded into its convolution."""

        def array(tensor: object) -> Array:
            return np.asarray(tensor).astype(np.float64)

        architecture, temperature = network.architecture, float(network.temperature)
        layers = tuple(
            Convolution(layer, array(weight), array(bias), size) for layer, weight, bias, size in network.body.fused()
        )
        head = array(network.beta.weight.detach()) * network.body.feature_scale / temperature
        return cls(
            array(network.pixel_mean),
            array(network.pixel_std),
            array(gradient_filters(architecture.channels)) if architecture.gradients else None,
            layers,
            head.reshape(len(head), len(layers[-1].bias), -1),
            array(network.beta.bias.detach()) / temperature,
        )

    def with_input_folded(self) -> Self:
        """Move the gradient planes and the pixels' scale into the first layer's filters.

        A filter on a gradient plane is a filter, one pixel larger all round, on the colour planes. The mean stays
        outside, because padding adds zeros to the centred image.
        """
        first, *rest = self.layers
        if self.std is None or first.layer.residual:
            return self
        weight, layer = first.weight, first.layer
        if self.gradients is not None:
            weight, layer = fold_gradients(torch.from_numpy(weight)).numpy(), replace(layer, padding=layer.padding + 1)
        first = replace(first, layer=layer, weight=weight / self.std[:, None, None])
        return replace(self, std=None, gradients=None, layers=(first, *rest))

    def with_blocked_channels(self) -> Self:
        """Add channels of zeros to make each layer's width a multiple of `CHANNEL_BLOCK`."""
        layers, inputs = [], 0
        for conv in self.layers:
            layer, blocked = conv.layer, -len(conv.bias) % CHANNEL_BLOCK
            outputs = inputs if layer.depthwise or (layer.residual and layer.span == 1) else blocked
            weight = np.pad(conv.weight, [(0, outputs), (0, 0 if layer.depthwise else inputs), (0, 0), (0, 0)])
            layers.append(replace(conv, weight=weight, bias=np.pad(conv.bias, (0, outputs))))
            inputs = outputs
        return replace(self, layers=tuple(layers), head=np.pad(self.head, [(0, 0), (0, inputs), (0, 0)]))
