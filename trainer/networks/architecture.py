"""Descriptions of networks. A run folder stores the whole description, since a preset may change in a later release."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from kcnn.errors import KcnnError

Pooling = Literal["grid", "average", "max", "quarters", "strongest"]


@dataclass(frozen=True)
class Layer:
    """One layer applies, in order: convolution, max-pool, batch norm, an optional residual sum, and the activation."""

    channels: int
    kernel: int | None
    """The side of the filters. With None a filter covers the whole input, which makes a linear layer."""
    stride: int = 1
    padding: int = 0
    pool: int = 1
    activation: Literal["relu", "tanh", "none"] = "relu"
    density: float = 1.0
    """The share of the input channels that each filter sees."""
    residual: bool = False
    span: int = 1
    """The number of layers, this one included, that the residual connection skips."""
    depthwise: bool = False
    """Whether each filter sees only its own channel."""
    averaged: bool = False
    """Whether the layer's input is first averaged over positions."""

    def output_side(self, side: int) -> int:
        """Return the height or width of the layer's output, for an input with this height or width."""
        if self.kernel is None or self.averaged:
            return 1
        return ((side + 2 * self.padding - self.kernel) // self.stride + 1) // self.pool


@dataclass(frozen=True)
class Architecture:
    """A network's input shape, layers and pooling, without any weights."""

    name: str
    height: int
    width: int
    channels: int
    layers: tuple[Layer, ...] = ()
    gradients: bool = False
    """Whether the grey image's two gradients join the input planes."""
    backbone: dict[str, Any] | None = None
    """The configuration of a pretrained model that is used in place of `layers`."""
    family: str = "compact"
    """The key, in `FAMILIES`, of the family that builds the network."""
    pooling: Pooling = "grid"
    """What the head sees of each channel of the last layer: every position (`grid`), their `average`, their `max`, the
    maximum in each of the `quarters`, or the largest mean of 2 × 2 neighbouring positions (`strongest`)."""
    good: tuple[int, ...] = ()
    """The numbers of the classes that --good names. A network with any has a defect map."""

    def __str__(self) -> str:
        return f"{self.name} at {self.width} x {self.height}"

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def shapes(self) -> list[tuple[int, int, int]]:
        """Return the (channels, height, width) of each layer's input, and then of the last layer's output."""
        shapes = [(self.channels + 2 * self.gradients, self.height, self.width)]
        for layer in self.layers:
            _, height, width = shapes[-1]
            shapes.append((layer.channels, layer.output_side(height), layer.output_side(width)))
            if min(shapes[-1]) < 1:
                raise KcnnError(f"{self.height} x {self.width} pixels are too few for {self.name}. Raise --size.")
        return shapes

    def quarters(self) -> tuple[list[int], list[int]]:
        """Return the window size and stride for `quarters` pooling. On an odd side, the windows share the middle."""
        _, *sides = self.shapes()[-1]
        return [(side + 1) // 2 for side in sides], [max(1, side // 2) for side in sides]

    def neighbours(self) -> list[int]:
        """Return the size of the window that `strongest` pooling averages over."""
        return [min(2, side) for side in self.shapes()[-1][1:]]

    def features(self) -> int:
        """Return q, the number of features that the head sees."""
        channels, *sides = self.shapes()[-1]
        most = {"grid": math.inf, "quarters": 2}.get(self.pooling, 1)
        return channels * int(math.prod(min(side, most) for side in sides))

    def multiply_adds(self) -> int:
        """Return the number of multiply-adds that the layers need for one image."""
        return sum(
            (1 if layer.depthwise else inputs)
            * (layer.kernel**2 if layer.kernel else height * width)
            * layer.channels
            * math.prod(replace(layer, pool=1).output_side(side) for side in (height, width))
            for layer, (inputs, height, width) in zip(self.layers, self.shapes(), strict=False)
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        layers = tuple(Layer(**layer) for layer in fields["layers"])
        return cls(**{**fields, "layers": layers, "good": tuple(fields.get("good", ()))})
