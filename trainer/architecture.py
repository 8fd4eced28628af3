"""Descriptions of networks. A run folder stores one whole, since a preset's name may come to mean another."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from kcnn.errors import KcnnError

COMPACT_WIDTHS = {
    "compact": (16, 32, 64, 128),
    "compact-small": (16, 32, 48, 96),
    "compact-large": (32, 64, 128, 128, 192),
}


@dataclass(frozen=True)
class Layer:
    """Convolution, max-pool, batch norm, the layer's own input if `residual`, activation: in that order."""

    channels: int
    kernel: int | None
    """The side of the filters. None covers the whole input, which makes a linear layer."""
    stride: int = 1
    padding: int = 0
    pool: int = 1
    activation: Literal["relu", "tanh"] = "relu"
    density: float = 1.0
    """The share of the input channels that each filter sees."""
    residual: bool = False

    def output_side(self, side: int) -> int:
        return 1 if self.kernel is None else ((side + 2 * self.padding - self.kernel) // self.stride + 1) // self.pool


@dataclass(frozen=True)
class Architecture:
    name: str
    height: int
    width: int
    channels: int
    layers: tuple[Layer, ...] = ()
    gradients: bool = False
    """Whether the grey image's two gradients join the input planes."""
    backbone: dict[str, Any] | None = None
    """The configuration of a pretrained network, which stands in place of `layers`."""

    def shapes(self) -> list[tuple[int, int, int]]:
        """The (channels, height, width) of each layer's input, then of the last one's output."""
        shapes = [(self.channels + 2 * self.gradients, self.height, self.width)]
        for layer in self.layers:
            _, height, width = shapes[-1]
            shapes.append((layer.channels, layer.output_side(height), layer.output_side(width)))
            if min(shapes[-1]) < 1:
                raise KcnnError(f"{self.height} x {self.width} pixels are too few for {self.name}. Raise --size.")
        return shapes

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(**{**fields, "layers": tuple(Layer(**layer) for layer in fields["layers"])})


def preset(name: str, height: int, width: int, channels: int) -> Architecture:
    """The built-in network `name`, for an input of this shape."""
    layers: tuple[Layer, ...]
    if name == "paper-mnist":  # The padding makes the paper's 34 x 34 input of a 28 x 28 digit.
        layers = (Layer(50, 7, padding=3, pool=2), Layer(128, 5, pool=2), Layer(200, None, activation="tanh"))
    elif name == "paper-140":
        layers = (Layer(16, 16, pool=5), Layer(256, 6, pool=5, density=0.5))
    else:
        layers = _compact(COMPACT_WIDTHS[name], height, width)
    return Architecture(name, height, width, channels, layers, gradients=name == "paper-140")


def _compact(widths: tuple[int, ...], height: int, width: int) -> tuple[Layer, ...]:
    """3 × 3 convolutions that halve the image down to 5 to 10 pixels a side, then 1 × 1 filters and one more pool.

    On a CPU a weight costs as much time as arithmetic does, so there is no linear layer before the head.
    """
    *inner, last = widths
    halvings = max(0, int(math.log2(math.sqrt(height * width) / 4.8)))
    stride = 2 if halvings > 2 else 1
    pools = halvings - (stride - 1)
    inner += inner[-1:] * (pools - 2)
    layers: list[Layer] = []
    sides = [height, width]
    for i, channels in enumerate(inner):
        layer = Layer(channels, 3, stride if i == 0 else 1, padding=1, pool=2 if i < pools else 1)
        layers.append(_covering(replace(layer, residual=i >= pools and i > 0 and channels == inner[i - 1]), sides))
        sides = [layers[-1].output_side(side) for side in sides]
    return (*layers, _covering(Layer(last, 1, pool=2 if max(sides) > 4 else 1), sides))


def _covering(layer: Layer, sides: list[int]) -> Layer:
    """With more padding where the pool would leave out the last row or column."""
    uneven = any(replace(layer, pool=1).output_side(side) % layer.pool for side in sides)
    return replace(layer, padding=layer.padding + uneven)
