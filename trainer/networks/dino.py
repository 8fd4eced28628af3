"""The teacher, DINOv2, as the network. It stays frozen, and is made faster by giving it smaller images.

Only its head is fitted, to the labels and to the teacher's guesses. Tuning its last blocks too gained nothing.
"""

from dataclasses import replace
from types import MappingProxyType

from kcnn.trainer import hub
from kcnn.trainer.geometry import scaled
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.family import Candidate, ImageFacts
from kcnn.trainer.networks.pretrained import PRESET, Pretrained
from kcnn.trainer.networks.training import Job, TrainingRecipe
from kcnn.trainer.priors.describing import MEGABYTES, TEACHER, side_for

PATCH = 14
SIDE = 98
"""DINOv2 was trained on crops of this size too. They take about a fifth of its usual time."""
SMALLER_SIDES = (84, SIDE, 140)
"""The sides that `--max-ms` may take, below the one that the teacher sees."""


class Dino(Pretrained):
    name = "dino"
    presets = MappingProxyType({name: PRESET})

    def has(self, arch: str) -> bool:
        return arch in self.presets

    def model(self, arch: str) -> str:
        return TEACHER

    def input_size(self, arch: str, height: int, width: int) -> tuple[int, int]:
        return _in_patches((height, width), SIDE)

    def training_recipe(self, architecture: Architecture, job: Job) -> TrainingRecipe:
        return replace(super().training_recipe(architecture, job), freeze=True)

    def candidates(self, images: ImageFacts) -> list[Candidate]:
        if not (images.pretrained and hub.is_local(TEACHER)):
            return []
        largest, backbone = side_for(images.native_size), hub.description(TEACHER)
        sizes = [_in_patches(images.native_size, side) for side in SMALLER_SIDES if side < largest]
        return [
            Candidate(Architecture(self.name, *size, 3, backbone=backbone, family=self.name), usual=False)
            for size in (*sizes, (largest, largest))
        ]

    def fetch(self, advice: str = "") -> None:
        hub.fetch(TEACHER, MEGABYTES, advice)


def _in_patches(size: tuple[int, int], side: int) -> tuple[int, int]:
    """About `side` pixels squared in the proportions of `size`, in whole patches."""
    return scaled((size[0] * side**2, size[1] * side**2), side**2, least_side=2 * PATCH, multiple=PATCH)
