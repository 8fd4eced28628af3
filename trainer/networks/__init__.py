"""The networks that `--arch` names. To add a family, write one file like `compact.py` and list it in `FAMILIES`."""

from kcnn.errors import KcnnError
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.compact import Compact
from kcnn.trainer.networks.dino import Dino
from kcnn.trainer.networks.family import Family
from kcnn.trainer.networks.inspecting import PlainInspecting, PretrainedInspecting
from kcnn.trainer.networks.mobile import Mobile
from kcnn.trainer.networks.paper import Paper
from kcnn.trainer.networks.pretrained import Pretrained
from kcnn.trainer.networks.tuned import Detail, Whole

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        *(Compact(), Mobile(), Whole(), Detail(), PretrainedInspecting(), PlainInspecting()),
        *(Dino(), Paper(), Pretrained()),
    )
}


def family_named(arch: str) -> Family:
    """Return the family of the network that `--arch` calls `arch`."""
    for family in FAMILIES.values():
        if family.has(arch):
            return family
    names = ", ".join(name for family in FAMILIES.values() for name in family.presets)
    raise KcnnError(f"There is no architecture {arch!r}. Give one of: auto, {names}.")


def preset(arch: str, height: int, width: int, channels: int) -> Architecture:
    """Return the architecture of the network `arch`, for an input of this shape."""
    return family_named(arch).describe(arch, height, width, channels)


def multiply_adds(architecture: Architecture) -> int:
    """Return the number of multiply-adds that the network needs for one image, without the head."""
    return FAMILIES[architecture.family].multiply_adds(architecture)
