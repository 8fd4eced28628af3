"""The two networks for `--good`: MobileNetV4's first stages, and a plain one that needs no download.

Both have one output for each 16 × 16 pixels, from which an `Inspector` makes its map.
"""

from dataclasses import replace
from types import MappingProxyType

from kcnn.defect_maps import CELL
from kcnn.trainer.geometry import scaled
from kcnn.trainer.networks.architecture import Architecture, Layer, Pooling
from kcnn.trainer.networks.family import Candidate, Family, ImageFacts
from kcnn.trainer.networks.mobile import Mobile
from kcnn.trainer.networks.training import Job, Preset, TrainingRecipe

SIDE = 256
MOST_ZOOM = 2
"""Smaller images are enlarged by up to this factor, so that their map has enough cells."""
PLAIN_LAYERS = ((16, 2), (32, 2), (48, 2), (48, 1), (96, 2), (96, 1))
"""The plain network has 3 × 3 filters of these widths and strides, and then 1 × 1 filters."""


class Inspecting(Family):
    """The input size and the training recipe that both networks share."""

    inspects = True

    def input_size(self, arch: str, height: int, width: int) -> tuple[int, int]:
        return scaled((MOST_ZOOM * height, MOST_ZOOM * width), SIDE**2, least_side=2 * CELL, multiple=CELL)

    def pooled(self, architecture: Architecture, pooling: Pooling) -> Architecture:
        return replace(architecture, pooling="average")

    def candidates(self, images: ImageFacts) -> list[Candidate]:
        return []

    def training_recipe(self, architecture: Architecture, job: Job) -> TrainingRecipe:
        """Return a short recipe. Each fold trains as long as the main run, because the folds set its threshold."""
        preset = self.preset(architecture.name)
        return TrainingRecipe(
            steps=preset.most_steps,
            batch_size=8,
            learning_rate=preset.learning_rate,
            weight_decay=0.0,
            fine_tune=self.pretrained,
            gamma=0.0,
            augment="light",
            shares_start=False,
            fold_share=1.0,
        )


class PretrainedInspecting(Inspecting, Mobile):
    name = "inspect"
    presets = MappingProxyType({"inspect": Preset(SIDE, 250, 3e-4, 0)})


class PlainInspecting(Inspecting):
    name = "inspect-plain"
    presets = MappingProxyType({"inspect-plain": Preset(SIDE, 400, 8e-3, 0)})

    def describe(self, arch: str, height: int, width: int, channels: int) -> Architecture:
        layers = (*(Layer(filters, 3, stride, padding=1) for filters, stride in PLAIN_LAYERS), Layer(128, 1))
        return Architecture(arch, height, width, channels, layers, family=self.name, pooling="average")
