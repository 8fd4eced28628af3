"""The teacher, DINOv2, used as the network. It stays frozen, and runs faster on smaller images.

Only the head is fitted, to the labels and to the teacher's guesses. Tuning the last blocks too gains nothing.
"""

from dataclasses import replace
from types import MappingProxyType

from kcnn.trainer import hub
from kcnn.trainer.geometry import with_area
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.family import Candidate, ImageFacts
from kcnn.trainer.networks.pretrained import PRESET, Pretrained
from kcnn.trainer.networks.training import Job, TrainingRecipe
from kcnn.trainer.priors.describing import MEGABYTES, TEACHER, side_for

PATCH = 14
SIDE = 98
"""DINOv2 was trained on crops of this size too. They take about a fifth of its usual time."""
SMALLER_SIDES = (84, SIDE, 140)
"""`--max-ms` may choose one of these sides, if it is smaller than the side that the teacher sees."""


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
        """Return DINOv2 at several input sizes, if it is already on this machine. Only `--max-ms` brings them in."""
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
    """Return the input size, in whole patches, with about the area of a square of this `side`."""
    return with_area(size, side, least_side=2 * PATCH, multiple=PATCH)
