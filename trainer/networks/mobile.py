"""The first blocks of a pretrained MobileNetV4, fine-tuned. Its features stay useful without the later blocks.

The layers are written out here, so a run folder and its export need neither the hub nor timm.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kcnn.errors import KcnnError
from kcnn.trainer import hub
from kcnn.trainer.geometry import with_area
from kcnn.trainer.networks.architecture import Architecture, Layer, Pooling
from kcnn.trainer.networks.body import Body
from kcnn.trainer.networks.family import Candidate, Family, ImageFacts
from kcnn.trainer.networks.layers import Block, Layers
from kcnn.trainer.networks.training import Job, Preset, TrainingRecipe, long_recipe

MODEL = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
MEGABYTES = 15
MEAN, STD = 255 * torch.tensor([0.485, 0.456, 0.406]), 255 * torch.tensor([0.229, 0.224, 0.225])
DEPTHS = {
    "mobile-tiny": 1,
    **dict.fromkeys(("mobile-small", "mobile", "mobile-detail", "inspect"), 6),
    "mobile-large": 12,
    "mobile-whole": 13,
}
"""The number of inverted bottlenecks that each network keeps, before it ends on the next 1 × 1 filters. MobileNetV4 has
12, and 13 means that the layer after the global average is kept too."""
STAGES = {
    "2": (96, [(5, 3, 5), (0, 2, 3), (0, 2, 3), (0, 2, 3), (0, 2, 3), (3, 4, 0)]),
    "3": (128, [(3, 6, 3), (5, 4, 5), (0, 4, 5), (0, 3, 5), (0, 4, 3), (0, 4, 3)]),
}
"""Each stage's width, then each bottleneck's first depthwise side, expansion and second side. 0 means no layer."""


class HubLayer(NamedTuple):
    """A layer, with the names that its convolution and batch norm have in the hub's file."""

    convolution: str
    norm: str
    layer: Layer


class Mobile(Family):
    """The family of small, fast networks that are cut from MobileNetV4 and trained for a long run."""

    name = "mobile"
    presets: Mapping[str, Preset] = MappingProxyType(
        {
            "mobile-tiny": Preset(39, 6000, 1e-3, 450),
            "mobile-small": Preset(57, 2000, 1e-3, 450),
            "mobile": Preset(74, 2000, 1e-3, 450),
            "mobile-large": Preset(104, 2000, 5e-4, 450),
        }
    )
    adapts = True
    pretrained = True

    def input_size(self, arch: str, height: int, width: int) -> tuple[int, int]:
        return enlarged((height, width), self.preset(arch).side)

    def describe(self, arch: str, height: int, width: int, channels: int) -> Architecture:
        layers = tuple(part.layer for part in hub_layers(DEPTHS[arch]))
        return self.pooled(Architecture(arch, height, width, channels, layers, family=self.name), "grid")

    def training_recipe(self, architecture: Architecture, job: Job) -> TrainingRecipe:
        """Return the long recipe with mixup and strong weight decay, since this network soon memorises its images."""
        recipe = long_recipe(self.preset(architecture.name), architecture, job)
        blends, regions = recipe.augment == "strong", float(recipe.region_weight > 0)
        return replace(recipe, blends=blends, weight_decay=0.4, distillation=4.0, region_weight=regions)

    def candidates(self, images: ImageFacts) -> list[Candidate]:
        names = ("mobile-tiny", "mobile-small", "mobile") if images.pretrained else ()
        networks = (self.describe(n, *self.input_size(n, *images.native_size), images.channels) for n in names)
        return [Candidate(self.pooled(network, images.pooling), usual=False) for network in networks]

    def pooled(self, architecture: Architecture, pooling: Pooling) -> Architecture:
        """Use `quarters` in place of `grid`. The last features each see most of the image, so 2 × 2 cells suffice."""
        return replace(architecture, pooling="quarters" if pooling == "grid" else pooling)

    def fetch(self, advice: str = "") -> None:
        hub.fetch(MODEL, MEGABYTES, advice)

    def initialise(self, body: Body, architecture: Architecture, pixels: NDArray[np.uint8]) -> tuple[Tensor, Tensor]:
        """Load the pretrained weights. For grey images, the first filters are summed over red, green and blue."""
        assert isinstance(body, Layers)
        self.fetch()
        tensors, mean, std = hub.weights(MODEL), MEAN, STD
        if architecture.channels == 1 and (stem := tensors.get("conv_stem.weight")) is not None:
            mean, std = MEAN.mean()[None], STD.mean()[None]
            tensors["conv_stem.weight"] = (stem * (std / STD)[:, None, None]).sum(1, keepdim=True)
        for block, part in zip(body.blocks, hub_layers(DEPTHS[architecture.name]), strict=True):
            _load_block(block, part, tensors)
        return mean, std


def enlarged(size: tuple[int, int], side: int) -> tuple[int, int]:
    """Return the input size with the area of a square of this `side`. Small images are enlarged to suit the filters."""
    return with_area(size, side, least_side=32, multiple=16)


def hub_layers(depth: int) -> list[HubLayer]:
    """Return the layers of MobileNetV4, cut after `depth` bottlenecks. See `DEPTHS`."""
    stem = {"0.0": _layer(32, 3, 2), "0.1": _layer(32), "1.0": _layer(96, 3, 2), "1.1": _layer(64)}
    found = [HubLayer("conv_stem", "bn1", _layer(32, 3, 2))]
    found += [HubLayer(f"blocks.{name}.conv", f"blocks.{name}.bn1", layer) for name, layer in stem.items()]
    last = HubLayer("blocks.4.0.conv", "blocks.4.0.bn1", _layer(960))
    head = HubLayer("conv_head", "norm_head", _layer(1280, averaged=True))
    *kept, following = [*_bottlenecks(), [last], [head]][: depth + 1]
    widening = next(number for number, part in enumerate(following, 1) if not part.layer.depthwise)
    return found + [part for block in kept for part in block] + following[:widening]


def _bottlenecks() -> Iterator[list[HubLayer]]:
    """Yield the layers of each inverted bottleneck, in order."""
    inputs = 64
    for stage, (width, blocks) in STAGES.items():
        for number, (first, expansion, second) in enumerate(blocks):
            layers = {
                "dw_start": _layer(inputs, first, depthwise=True, activation="none"),
                "pw_exp": _layer(inputs * expansion),
                "dw_mid": _layer(inputs * expansion, second, 1 if number else 2, depthwise=True),
            }
            layers = {name: layer for name, layer in layers.items() if layer.kernel}
            skip = {"residual": True, "span": len(layers) + 1} if number else {}
            layers["pw_proj"] = _layer(width, activation="none", **skip)
            start, inputs = f"blocks.{stage}.{number}", width
            yield [HubLayer(f"{start}.{name}.conv", f"{start}.{name}.bn", layer) for name, layer in layers.items()]


def _layer(channels: int, kernel: int = 1, stride: int = 1, **options: Any) -> Layer:
    return Layer(channels, kernel, stride, kernel // 2, **options)


@torch.no_grad()
def _load_block(block: Block, part: HubLayer, tensors: dict[str, Tensor]) -> None:
    """Copy one layer's convolution and batch norm from the hub's `tensors` into `block`."""
    weight = tensors.get(f"{part.convolution}.weight")
    if weight is None or weight.shape != block.weight.shape:
        raise KcnnError(f"The weights found for {MODEL} are another network's: they differ at {part.convolution}.")
    gain, bias, mean, variance = (
        tensors[f"{part.norm}.{name}"] for name in ("weight", "bias", "running_mean", "running_var")
    )
    sign = torch.where(gain < 0, -1.0, 1.0)  # A block's gain is positive, so its filter takes the sign.
    block.weight.copy_(weight * sign[:, None, None, None])
    block.log_gain.copy_(gain.abs().clamp(min=1e-12).log())
    block.bias.copy_(bias)
    block.mean.copy_(mean * sign)
    block.variance.copy_(variance)
