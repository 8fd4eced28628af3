"""The paper's two networks."""

from types import MappingProxyType

from kcnn.trainer.networks.architecture import Architecture, Layer
from kcnn.trainer.networks.family import Family
from kcnn.trainer.networks.training import Job, Preset, TrainingRecipe, paper_recipe

LAYERS = {
    # The padding makes the paper's 34 x 34 input of a 28 x 28 digit.
    "paper-mnist": (Layer(50, 7, padding=3, pool=2), Layer(128, 5, pool=2), Layer(200, None, activation="tanh")),
    "paper-140": (Layer(16, 16, pool=5), Layer(256, 6, pool=5, density=0.5)),
}


class Paper(Family):
    name = "paper"
    from_paper = True
    presets = MappingProxyType(
        {"paper-mnist": Preset(28, 1000, 3e-3, 100, "strong"), "paper-140": Preset(140, 1200, 6e-3, 450)}
    )

    def describe(self, arch: str, height: int, width: int, channels: int) -> Architecture:
        gradients = arch == "paper-140"
        return Architecture(arch, height, width, channels, LAYERS[arch], gradients=gradients, family=self.name)

    def training_recipe(self, architecture: Architecture, job: Job) -> TrainingRecipe:
        return paper_recipe(self.preset(architecture.name), job)
