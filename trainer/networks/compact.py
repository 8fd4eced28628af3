"""Small networks of 3 × 3 convolutions, trained from scratch and shaped for a CPU."""

import math
from dataclasses import replace
from types import MappingProxyType

from kcnn.trainer.geometry import scaled
from kcnn.trainer.networks.architecture import Architecture, Layer, Pooling
from kcnn.trainer.networks.family import Candidate, Family, ImageFacts
from kcnn.trainer.networks.training import Job, Preset, TrainingRecipe, long_recipe

WIDTHS = {
    "compact": (16, 32, 64, 128),
    "compact-small": (16, 32, 48, 96),
    "compact-large": (32, 64, 128, 128, 192),
}
AUTO_PRESETS = ("compact-small", "compact")
DETAIL_SIDES = (128, 192)
"""`--arch auto` also tries these larger inputs if the task depends on small marks."""


class Compact(Family):
    name = "compact"
    adapts = True
    presets = MappingProxyType(
        {
            "compact": Preset(57, 8000, 8e-3, 450),
            "compact-small": Preset(44, 8000, 8e-3, 450),
            "compact-large": Preset(72, 8000, 8e-3, 450),
        }
    )

    def input_size(self, arch: str, height: int, width: int) -> tuple[int, int]:
        """Return a size with the images' proportions, no larger than the images, rounded to a multiple of 16."""
        return scaled((height, width), self.preset(arch).side ** 2, least_side=16, multiple=16)

    def describe(self, arch: str, height: int, width: int, channels: int) -> Architecture:
        return Architecture(arch, height, width, channels, _layers(WIDTHS[arch], height, width), family=self.name)

    def training_recipe(self, architecture: Architecture, job: Job) -> TrainingRecipe:
        return long_recipe(self.preset(architecture.name), architecture, job)

    def candidates(self, images: ImageFacts) -> list[Candidate]:
        def candidate(name: str, side: int, pooling: Pooling, usual: bool) -> Candidate:
            size = scaled(images.native_size, side**2, least_side=16, multiple=16)
            return Candidate(self.pooled(self.describe(name, *size, images.channels), pooling), usual)

        candidates = [
            candidate(name, self.preset(name).side, images.pooling, name == "compact") for name in AUTO_PRESETS
        ]
        if images.detail:  # A grid already keeps the maximum of each cell.
            pooling: Pooling = "grid" if images.pooling == "grid" else "max"
            candidates += [candidate("compact", side, pooling, not images.pretrained) for side in DETAIL_SIDES]
        return list(dict.fromkeys(candidates))

    def pooled(self, architecture: Architecture, pooling: Pooling) -> Architecture:
        """Apply this pooling. Without a grid the head cannot relate positions, so the last layer gets a wider view."""
        *first, inner, last = architecture.layers
        if pooling != "grid" and last.pool > 1 and inner.pool == 1 and not inner.residual:
            _, *sides = architecture.shapes()[-3]
            inner, last = _padded_to_cover(replace(inner, pool=2), sides), Layer(last.channels, 3, padding=1)
        return replace(architecture, layers=(*first, inner, last), pooling=pooling)


def _layers(widths: tuple[int, ...], height: int, width: int) -> tuple[Layer, ...]:
    """Return 3 × 3 convolutions that halve the image down to 5 to 10 pixels a side, then 1 × 1 filters and a pool.

    On a CPU, reading weights costs as much time as arithmetic does, so there is no linear layer before the head.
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
        layers.append(
            _padded_to_cover(replace(layer, residual=i >= pools and i > 0 and channels == inner[i - 1]), sides)
        )
        sides = [layers[-1].output_side(side) for side in sides]
    return (*layers, _padded_to_cover(Layer(last, 1, pool=2 if max(sides) > 4 else 1), sides))


def _padded_to_cover(layer: Layer, sides: list[int]) -> Layer:
    """Return the layer with more padding if its pool would drop the last row or column of an input of these `sides`."""
    uneven = any(replace(layer, pool=1).output_side(side) % layer.pool for side in sides)
    return replace(layer, padding=layer.padding + uneven)
