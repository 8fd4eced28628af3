"""A pretrained model, from the Hugging Face hub or a folder, as the network's backbone."""

import math
from types import MappingProxyType

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from kcnn.errors import KcnnError
from kcnn.trainer import hub
from kcnn.trainer.encoder import Encoder, preprocessing
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.body import Body
from kcnn.trainer.networks.family import Family
from kcnn.trainer.networks.training import Preset

PREFIX = "hf:"
PRESET = Preset(112, 1500, 1e-4, 100)


class Backbone(Body):
    """A body that is a hub model followed by batch norm."""

    gains_from_bf16 = True

    def __init__(self, architecture: Architecture) -> None:
        assert architecture.backbone is not None
        encoder = Encoder.from_description(architecture.backbone)
        q = encoder.output_width(architecture.height, architecture.width)
        super().__init__(encoder, nn.BatchNorm1d(q))
        self.q, self.feature_scale = q, 2 / math.sqrt(q)

    def first_filters(self) -> Tensor:
        return next(module.weight for module in self.modules() if isinstance(module, nn.Conv2d))


class Pretrained(Family):
    name = "pretrained"
    presets = MappingProxyType({f"{PREFIX}MODEL_ID": PRESET})
    channels = 3
    pretrained = True

    def has(self, arch: str) -> bool:
        return arch.startswith(PREFIX)

    def preset(self, arch: str) -> Preset:
        return PRESET

    def model(self, arch: str) -> str:
        """Return the model's ID on the hub, or its folder."""
        return arch.removeprefix(PREFIX)

    def input_size(self, arch: str, height: int, width: int) -> tuple[int, int]:
        """Return the preset's square, or the model's own if it takes no other. The images' size does not matter."""
        side = Encoder.from_description(hub.description(self.model(arch))).usable_side(PRESET.side)
        return side, side

    def describe(self, arch: str, height: int, width: int, channels: int) -> Architecture:
        if channels != 3:
            raise KcnnError(f"{arch} takes colour images. Leave out --channels: grey ones are converted.")
        backbone = hub.description(self.model(arch))
        # This refuses an unusable size before any time is spent on the teacher.
        Encoder.from_description(backbone).output_width(height, width)
        return Architecture(arch, height, width, channels, backbone=backbone, family=self.name)

    @torch.no_grad()
    def multiply_adds(self, architecture: Architecture) -> int:
        assert architecture.backbone is not None
        encoder = Encoder.from_description(architecture.backbone).eval().requires_grad_(False)
        with FlopCounterMode(display=False) as counter:
            encoder(torch.zeros(1, 3, architecture.height, architecture.width))
        return int(counter.get_total_flops()) // 2

    def body(self, architecture: Architecture) -> Body:
        return Backbone(architecture)

    def initialise(self, body: Body, architecture: Architecture, pixels: NDArray[np.uint8]) -> tuple[Tensor, Tensor]:
        model = self.model(architecture.name)
        body[0] = Encoder.pretrained(model)
        return preprocessing(model)[:2]
