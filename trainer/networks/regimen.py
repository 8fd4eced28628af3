"""How a network is trained where the user says nothing. Each family works out its own from the job."""

from dataclasses import dataclass
from typing import Literal

from kcnn.trainer.networks.architecture import Architecture

BATCH_SIZE = 64
"""The lengths below, and a preset's, are in steps of this many images."""
PASSES = 100
LEAST_STEPS = 600
LONG_STEPS = 1500
"""A run of this length would memorise lightly augmented images. A small network needs it to learn from a pool."""
VIEWED_STEPS = 4000
"""A shorter run gains too little from targets for views to pay for them."""
VIEWS = 8
MOST_VIEWED = 10_000
"""More images than this are varied enough without targets for their views or regions, which would be costly."""
DIRECTIONS_A_CLASS = 6
FOLD_STEPS = 110
"""That a fold takes at least, to teach a new head its classes."""


@dataclass(frozen=True)
class Preset:
    """One network's defaults."""

    side: int
    """Of the input, or of a square of its area."""
    most_steps: int
    learning_rate: float
    prior_weight: float
    """γ / δ, for each class. As in the paper, γ does not grow with n: more labels make the prior count for less."""
    augment: Literal["light", "strong"] = "light"


@dataclass(frozen=True)
class Job:
    images: int
    labels: int
    classes: int
    taught: bool
    """Whether there is a teacher."""
    asked_steps: float | None = None
    """What --steps comes to at `BATCH_SIZE`."""
    timed: bool = False
    """Whether --minutes sets the length."""


@dataclass(frozen=True, kw_only=True)
class Regimen:
    """A field that shares its name with one of `Plan` means the same."""

    shown: int
    """How many images the steps show, counting repeats."""
    batch_size: int = BATCH_SIZE
    learning_rate: float
    head_rate: float = 1.0
    weight_decay: float = 0.08
    prior_weight: float
    augment: str
    labelled_share: float = 3 / 8
    views: int = 1
    directions: int = 0
    blends: bool = False
    imitation: float = 1.0
    region_weight: float = 0.0
    self_training: bool = False
    """Whether it self-trains even without a large pool and an accurate teacher."""
    freeze: bool = False
    gentle: bool = False
    fixed_layers: int = 0
    bf16: bool = True
    shares_start: bool = True
    fold_share: float = 0.25


def length(preset: Preset, images: int, least: int = LEAST_STEPS) -> int:
    return min(preset.most_steps, max(least, int(round(PASSES * images / BATCH_SIZE, -2))))


def of_any(preset: Preset, job: Job) -> Regimen:
    steps = length(preset, job.images if job.taught else job.labels)
    return Regimen(
        shown=BATCH_SIZE * steps,
        learning_rate=preset.learning_rate,
        prior_weight=preset.prior_weight,
        augment=preset.augment,
        fold_share=max(0.075, FOLD_STEPS / min(steps, job.asked_steps or steps)),
    )


def of_paper(preset: Preset, job: Job) -> Regimen:
    """The kernel labels no images, and the whole prior is learnt, in full precision."""
    steps = length(preset, job.images)
    return Regimen(
        shown=BATCH_SIZE * steps,
        learning_rate=preset.learning_rate,
        prior_weight=preset.prior_weight,
        augment=preset.augment,
        imitation=0.0,
        self_training=True,
        bf16=False,
        shares_start=False,
        fold_share=max(0.25, FOLD_STEPS / min(steps, job.asked_steps or steps)),
    )


def of_small(preset: Preset, architecture: Architecture, job: Job) -> Regimen:
    """A long run, for a network that is cheap enough to be shown the pool a hundred times."""
    least = LONG_STEPS if job.images > 2 * job.labels else LEAST_STEPS
    steps = length(preset, job.images if job.taught else job.labels, least)
    real, grid = min(steps, job.asked_steps or steps), architecture.pooling == "grid"
    detailed = job.images <= MOST_VIEWED and not job.timed
    return Regimen(
        shown=BATCH_SIZE * steps,
        learning_rate=preset.learning_rate,
        # With fewer features, each weight of a head must move further.
        head_rate=1.0 if architecture.pooling in ("grid", "quarters") else 3.0,
        # A short run of a network that averages sees few images, and would memorise them.
        weight_decay=0.08 if grid or real >= VIEWED_STEPS else 0.4,
        prior_weight=preset.prior_weight,
        augment="strong" if real >= LONG_STEPS else preset.augment,
        # Very few labels are soon learnt, and the room is better spent on other images.
        labelled_share=min(3 / 8, max(1 / 8 if grid else 1 / 4, job.labels / 1024)),
        # A view's target differs from its image's only where the kernel minds positions.
        views=VIEWS if grid and detailed and real >= VIEWED_STEPS else 1,
        directions=max(128 if grid else 64, DIRECTIONS_A_CLASS * job.classes),
        region_weight=2.5 if detailed and architecture.pooling in ("average", "quarters") else 0.0,
        fold_share=max(0.075, FOLD_STEPS / real),
    )
