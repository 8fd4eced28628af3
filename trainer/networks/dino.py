"""The teacher, DINOv2, as the network. It stays frozen, and is made faster by giving it smaller images.

Only its head is fitted, to the labels and to the teacher's guesses. Tuning its last blocks too gained nothing.
"""

from dataclasses import replace
from types import MappingProxyType

from kcnn.trainer import hub
from kcnn.trainer.geometry import scaled
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.family import Findings, Rung
from kcnn.trainer.networks.pretrained import PRESET, Pretrained
from kcnn.trainer.networks.regimen import Job, Regimen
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

    def regimen(self, architecture: Architecture, job: Job) -> Regimen:
        return replace(super().regimen(architecture, job), freeze=True)

    def rungs(self, findings: Findings) -> list[Rung]:
        if not (findings.pretrained and hub.is_local(TEACHER)):
            return []
        largest, backbone = side_for(findings.native_size), hub.description(TEACHER)
        sizes = [_in_patches(findings.native_size, side) for side in SMALLER_SIDES if side < largest]
        return [
            Rung(Architecture(self.name, *size, 3, backbone=backbone, family=self.name), likely=False)
            for size in (*sizes, (largest, largest))
        ]

    def fetch(self, advice: str = "") -> None:
        hub.fetch(TEACHER, MEGABYTES, advice)


def _in_patches(size: tuple[int, int], side: int) -> tuple[int, int]:
    """About `side` pixels squared in the proportions of `size`, in whole patches."""
    return scaled((size[0] * side**2, size[1] * side**2), side**2, least_side=2 * PATCH, multiple=PATCH)
