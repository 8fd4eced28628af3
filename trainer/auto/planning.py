"""From a network's own regimen, what was found in the data and what the user asked for, to a plan."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from kcnn.errors import KcnnError
from kcnn.settings import TrainSettings
from kcnn.trainer.networks import FAMILIES, regimen
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.factors import Factorisation

DELTA = 0.02
RIDGE_SHARE = 0.25
MANY_CLASSES = 20
"""A batch then holds few images of any one class, and the steps leave β short of what the features allow."""
FEWEST_STEPS = 50
SELF_TRAINED_POOL = 5000
SELF_TRAINED_ACCURACY = 0.85
"""Self-training needs such a pool to gain from, and a teacher this accurate to check it."""
TUNED = ("learning_rate", "gamma", "delta")
OPEN = (*TUNED, "ridge", "augment", "views", "flip", "steps", "batch_size")
"""The flags whose default follows from the data."""


@dataclass(frozen=True)
class Facts:
    """What a plan takes from the data and from its teacher."""

    images: int
    labels: int
    classes: int
    folds: int
    symmetries: tuple[str, ...] = ()
    kernels: dict[str, float] = field(default_factory=dict)
    tuned_weight: float = 0.0
    accuracy: float = 0.0
    """The teacher's."""
    most_pool: int = 0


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


def asks_for_paper(settings: TrainSettings) -> bool:
    return settings.plain or settings.optimizer == "algorithm1"


def plan_for(asked: TrainSettings, facts: Facts, architecture: Architecture) -> Plan:
    family, taught, one_by_one = FAMILIES[architecture.family], bool(facts.kernels), asked.optimizer == "algorithm1"
    job = regimen.Job(facts.images, facts.labels, facts.classes, taught, timed=bool(asked.minutes))
    if asked.steps:
        job = replace(job, asked_steps=asked.steps * (asked.batch_size or regimen.BATCH_SIZE) / regimen.BATCH_SIZE)
    preset = family.preset(architecture.name)
    own = regimen.of_paper(preset, job) if asks_for_paper(asked) else family.regimen(architecture, job)

    batch_size, augment, delta = asked.batch_size or own.batch_size, asked.augment or own.augment, asked.delta or DELTA
    steps = own.shown // 4 if one_by_one else max(FEWEST_STEPS, round(own.shown / batch_size))
    rate = asked.learning_rate or (1e-2 if one_by_one else own.learning_rate)
    fresh_views = asked.fresh_views or augment == "mixed"
    views = 1 if fresh_views or augment == "none" else own.views
    guesses = taught and not (asks_for_paper(asked) or augment == "mixed")
    trusted = facts.images - facts.labels >= SELF_TRAINED_POOL and facts.accuracy >= SELF_TRAINED_ACCURACY
    self_training = guesses and (own.self_training or (trusted and not own.gentle))
    freeze = asked.freeze or own.freeze
    return Plan(
        architecture=architecture,
        kernels=facts.kernels,
        tuned_weight=facts.tuned_weight,
        factorisation=Factorisation(asked.factor, asked.rank, asked.landmarks),
        most_pool=facts.most_pool,
        directions=own.directions,
        views=asked.views or max(views, 1 + bool(asked.flip and architecture.pooling == "grid")),
        fresh_views=fresh_views,
        augment=augment,
        flip=bool(asked.flip),
        symmetries=facts.symmetries if asked.flip is None and augment != "none" else (),
        blends=own.blends and guesses and augment == "strong" and not self_training,  # A guess is for one image.
        optimizer=asked.optimizer,
        steps=asked.steps or steps,
        batch_size=batch_size,
        labelled_share=own.labelled_share,
        learning_rate=rate,
        head_rate=own.head_rate * rate / own.learning_rate,
        weight_decay=own.weight_decay,
        gamma=asked.gamma or (facts.images if one_by_one else own.prior_weight * facts.classes) * delta,
        delta=delta,
        ridge=asked.ridge or RIDGE_SHARE * delta,
        kernel_share=min(1.0, 2 * (1 - facts.tuned_weight)),
        imitation=own.imitation * taught,
        region_weight=own.region_weight * taught,
        bf16=own.bf16,
        gentle=own.gentle,
        fixed_layers=own.fixed_layers,
        self_training=self_training,
        freeze=freeze,
        solve_head=freeze or (facts.classes >= MANY_CLASSES and not (one_by_one or own.gentle)),
        folds=facts.folds,
        shares_start=own.shares_start,
        fold_share=own.fold_share,
        seed=asked.seed,
    )


def resolved(plan: Plan, asked: TrainSettings) -> dict[str, Any]:
    """What the flags that were left open came to."""
    values = {name: getattr(plan, name) for name in OPEN}
    return values | ({"steps": None} if asked.minutes else {})
