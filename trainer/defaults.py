"""The settings that follow from the data, where the user gives none."""

import json
from dataclasses import dataclass, replace
from typing import Literal

from kcnn.errors import KcnnError, needs_extra
from kcnn.settings import TrainSettings
from kcnn.trainer.architecture import Architecture, preset
from kcnn.trainer.data import Corpus
from kcnn.trainer.priors.extractors import scaled


@dataclass(frozen=True)
class Family:
    side: int
    """Of the input, or of a square of its area."""
    most_steps: int
    learning_rate: float
    prior_weight: float
    """γ / δ, for each class. As in the paper, γ does not grow with n: more labels make the prior count for less."""
    augment: Literal["light", "strong"] = "light"
    fixed: bool = False
    """Whether the input is a square of that side, whatever the data."""
    channels: int | None = None


FAMILIES = {
    "compact": Family(57, 8000, 8e-3, 450),
    "compact-small": Family(44, 8000, 8e-3, 450),
    "compact-large": Family(72, 8000, 8e-3, 450),
    "paper-mnist": Family(28, 1000, 3e-3, 100, "strong", fixed=True),
    "paper-140": Family(140, 1200, 6e-3, 450, fixed=True),
    "hf:": Family(112, 1500, 1e-4, 100, fixed=True, channels=3),
}
DELTA = 0.02
RIDGE_SHARE = 0.25
PASSES = 100
LEAST_STEPS = 600
LONG_STEPS = 2000
"""A run of this length would memorise lightly augmented images."""
VIEWS = 8
MOST_VIEWED = 10_000
"""More images than this are varied enough without targets for their views, which would be costly."""
DIRECTIONS = 128
TUNED = ("learning_rate", "gamma", "delta")


def family(arch: str) -> Family:
    name = "hf:" if arch.startswith("hf:") else arch
    if name not in FAMILIES:
        raise KcnnError(f"There is no architecture {arch!r}. Give one of: {', '.join(FAMILIES)}MODEL_ID.")
    return FAMILIES[name]


def input_size(arch: str, height: int, width: int) -> tuple[int, int]:
    """For images that are typically height x width: their proportions and at most their size, to the nearest 16."""
    chosen = family(arch)
    if chosen.fixed:
        return chosen.side, chosen.side
    return scaled((height, width), chosen.side**2, least_side=16, multiple=16)


def architecture(arch: str, corpus: Corpus) -> Architecture:
    recipe = corpus.recipe
    if not arch.startswith("hf:"):
        return preset(arch, recipe.height, recipe.width, recipe.channels)
    with needs_extra("hub"):
        from kcnn.trainer import hub
    if recipe.channels != 3:
        raise KcnnError(f"{arch} takes colour images. Leave out --channels: grey ones are converted.")
    return Architecture(arch, recipe.height, recipe.width, 3, backbone=hub.description(arch.removeprefix("hf:")))


def with_tuned(settings: TrainSettings) -> TrainSettings:
    """Fill in what `kcnn tune` found. A flag wins over the file."""
    if settings.tuned is None:
        return settings
    try:
        with open(settings.tuned, "rb") as file:  # noqa: PTH123 - it may be given as text
            best = json.load(file)["best"]
        return replace(settings, **{name: best[name] for name in TUNED if getattr(settings, name) is None})
    except (KeyError, TypeError, ValueError) as error:
        raise KcnnError(f"{settings.tuned} is not a file that `kcnn tune` wrote.") from error


def beyond_paper(settings: TrainSettings) -> bool:
    """Whether the additions that were chosen for the compact networks apply."""
    return settings.arch.startswith("compact") and not settings.plain and settings.optimizer == "minibatch"


def least_labelled(settings: TrainSettings, labels: int) -> float:
    """The least share of a batch. Very few labels are soon learnt, and the room is better spent on other images."""
    return min(3 / 8, max(1 / 8, labels / 1024)) if beyond_paper(settings) else 3 / 8


def resolve(settings: TrainSettings, corpus: Corpus) -> TrainSettings:
    """`settings` with every choice made."""
    chosen = family(settings.arch)
    one_by_one = settings.optimizer == "algorithm1"
    delta = settings.delta or DELTA
    steps = min(chosen.most_steps, max(LEAST_STEPS, round(PASSES * len(corpus) / 64, -2)))
    long = beyond_paper(settings) and min(steps, settings.steps or steps) >= LONG_STEPS
    augment = settings.augment or ("strong" if long else chosen.augment)
    viewed = long and augment != "none" and len(corpus) <= MOST_VIEWED and not settings.minutes
    return replace(
        settings,
        steps=settings.steps or (None if settings.minutes else int(steps) * (16 if one_by_one else 1)),
        learning_rate=settings.learning_rate or (1e-2 if one_by_one else chosen.learning_rate),
        delta=delta,
        gamma=settings.gamma or (len(corpus) if one_by_one else chosen.prior_weight * len(corpus.labels)) * delta,
        ridge=settings.ridge or RIDGE_SHARE * delta,
        augment=augment,
        views=settings.views or (VIEWS if viewed else 1 + settings.flip),
    )
