"""MobileNetV4 at sizes too costly for a long run. Brief tuning at a low learning rate preserves its features."""

from dataclasses import replace
from types import MappingProxyType

from kcnn.trainer.geometry import scaled
from kcnn.trainer.networks.architecture import Architecture, Pooling
from kcnn.trainer.networks.family import Candidate, ImageFacts
from kcnn.trainer.networks.mobile import Mobile, enlarged
from kcnn.trainer.networks.training import Job, Preset, TrainingRecipe, fine_tuning_recipe


class Whole(Mobile):
    """MobileNetV4 with every layer but ImageNet's classifier. This network suits photos."""

    name = "whole"
    presets = MappingProxyType({"mobile-whole": Preset(160, 400, 3e-5, 1800)})
    SIDES = MappingProxyType({64: False, 96: True, 128: False, 160: True, 224: True})
    """The input sides to offer, each with whether it is tried by default."""

    def pooled(self, architecture: Architecture, pooling: Pooling) -> Architecture:
        return replace(architecture, pooling="average")

    def candidates(self, images: ImageFacts) -> list[Candidate]:
        """Return one network for each side. Only the default sides up to the one nearest the images' are `usual`."""
        nearest = min((side for side, usual in self.SIDES.items() if usual), key=lambda s: abs(s - images.side))
        (name,), candidates = self.presets, []
        for side, usual in self.SIDES.items() if images.pretrained else ():
            network = self.describe(name, *enlarged(images.native_size, side), images.channels)
            candidates.append(Candidate(network, usual and side <= nearest))
        return candidates

    def training_recipe(self, architecture: Architecture, job: Job) -> TrainingRecipe:
        recipe = fine_tuning_recipe(self.preset(architecture.name), job, max(4000, 400 * job.classes), batch_size=16)
        return replace(recipe, fold_share=0.1)


class Detail(Mobile):
    """The first stages, near full resolution, with each feature taken where it is strongest. This suits defects."""

    name = "detail"
    presets = MappingProxyType({"mobile-detail": Preset(256, 100, 2e-4, 110)})
    SIDES = (96, 128, 192, 256, 384, 512)
    LEAST_SIDE = 96
    """Smaller images have no detail that `compact` misses."""

    def input_size(self, arch: str, height: int, width: int) -> tuple[int, int]:
        """Return a size with the images' proportions, no larger than the images, rounded to a multiple of 16."""
        return scaled((height, width), self.preset(arch).side ** 2, least_side=32, multiple=16)

    def pooled(self, architecture: Architecture, pooling: Pooling) -> Architecture:
        return replace(architecture, pooling="strongest")

    def candidates(self, images: ImageFacts) -> list[Candidate]:
        if not (images.pretrained and images.side >= self.LEAST_SIDE):
            return []
        (name,) = self.presets
        sizes = dict.fromkeys(scaled(images.native_size, side**2, least_side=32, multiple=16) for side in self.SIDES)
        own = self.input_size(name, *images.native_size)
        return [Candidate(self.describe(name, *size, images.channels), size == own) for size in sizes]

    def training_recipe(self, architecture: Architecture, job: Job) -> TrainingRecipe:
        preset = self.preset(architecture.name)
        fewer_pixels = min(2.0, max(1.0, preset.side**2 / (architecture.height * architecture.width)))
        recipe = fine_tuning_recipe(preset, job, round(1600 * fewer_pixels), batch_size=8)
        return replace(recipe, distillation=16.0, labelled_share=1 / 2, fold_share=0.5)
