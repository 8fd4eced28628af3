"""Training recipes. Each family of networks works out its own recipe from the job, and flags then override it."""

from dataclasses import dataclass, replace
from typing import Literal

from kcnn.trainer.networks.architecture import Architecture

BATCH_SIZE = 64
"""The step counts in this file and in each `Preset` assume batches of this size."""
DELTA = 0.02
RIDGE_SHARE = 0.25
"""The default λ is this share of δ."""
PASSES = 100
LEAST_STEPS = 600
LONG_STEPS = 1500
"""A small network needs this many steps to learn from a pool, and then needs strong augmentation not to overfit."""
VIEWED_STEPS = 4000
"""A shorter run gains too little from a target for each augmented view to pay for computing those targets."""
VIEWS = 8
MOST_VIEWED = 10_000
"""A larger data set is varied enough without targets for its views or regions, which would be costly."""
DIRECTIONS_A_CLASS = 6
FOLD_STEPS = 110
"""A fold needs at least this many steps to teach a new head its classes."""


@dataclass(frozen=True)
class Preset:
    """The defaults of one named network."""

    side: int
    """The input has the area of a square with this side."""
    most_steps: int
    learning_rate: float
    prior_weight: float
    """γ / δ for each class. As in the paper, γ does not grow with n, so more labels make the prior count for less."""
    augment: Literal["light", "strong"] = "light"


@dataclass(frozen=True)
class Job:
    """The facts about the data and the teacher that a recipe depends on."""

    images: int
    labels: int
    classes: int
    folds: int = 0
    has_teacher: bool = True
    teacher_accuracy: float = 0.0
    tuned_weight: float = 0.0
    """The tuned teacher's share in the teacher's logits."""
    symmetries: tuple[str, ...] = ()
    """The reflections that keep an image's label."""
    asked_steps: float | None = None
    """The value of --steps, converted to batches of `BATCH_SIZE`."""
    timed: bool = False
    """Whether --minutes sets the length of the run."""


@dataclass(frozen=True, kw_only=True)
class TrainingRecipe:
    """How one network is trained. A field that has the name of a flag of `kcnn train` means the same as that flag."""

    optimizer: Literal["minibatch", "algorithm1"] = "minibatch"
    steps: int
    """Under --minutes, this is the number of steps that the run would have taken without a time limit."""
    batch_size: int = BATCH_SIZE
    labelled_share: float = 3 / 8
    """The minimum share of labelled images in a batch."""
    learning_rate: float
    head_rate: float = 1.0
    """A multiplier for the learning rates of the heads."""
    weight_decay: float = 0.08
    bf16: bool = True
    """Whether a device that has bf16 uses it, for a network that gains from it."""
    fine_tune: bool = False
    """Whether batch norm keeps its statistics, AdamW updates every weight, and the heads start from a regression."""
    fixed_layers: int = 0
    """How many of the first layers stay frozen under `fine_tune`."""
    freeze: bool = False
    solve_head: bool = False
    """Whether the classifier β is solved for at the end, even if the steps have trained it."""

    gamma: float
    delta: float = DELTA
    ridge: float = RIDGE_SHARE * DELTA
    directions: int = 0
    """How many of the prior's leading eigenvectors the network learns. With 0 it learns them all."""
    kernel_share: float = 1.0
    """A multiplier for L2 and L3 alone. It is under 1 where the tuned teacher knows more than the kernels."""
    distillation: float = 1.0
    """The weight of the loss on the teacher's guesses, relative to L2's. With 0 the teacher labels no images."""
    region_weight: float = 0.0
    """The weight of the loss on the teacher's features for each region of an image, relative to L2's."""
    self_training: bool = False
    """Whether the network also trains on its own confident predictions for unlabelled images."""

    augment: str
    flip: bool = False
    symmetries: tuple[str, ...] = ()
    """The reflections that augmentation applies at random."""
    views: int = 1
    fresh_views: bool = False
    blends: bool = False
    """Whether batches use mixup: each image is blended with another, and so are the teacher's targets."""

    shares_start: bool = True
    """Whether the folds may branch off the main run, after first steps that use none of the folds' labels."""
    fold_share: float = 0.25
    """The minimum steps of a fold, as a fraction of the main run's steps."""


def usual_recipe(preset: Preset, job: Job, least_steps: int = LEAST_STEPS) -> TrainingRecipe:
    """Return a recipe of about `PASSES` passes over the images that the run can learn from."""
    images = job.images if job.has_teacher else job.labels
    steps = min(preset.most_steps, max(least_steps, int(round(PASSES * images / BATCH_SIZE, -2))))
    return TrainingRecipe(
        steps=steps,
        learning_rate=preset.learning_rate,
        gamma=preset.prior_weight * job.classes * DELTA,
        augment=preset.augment,
        fold_share=max(0.075, FOLD_STEPS / min(steps, job.asked_steps or steps)),
    )


def paper_recipe(preset: Preset, job: Job) -> TrainingRecipe:
    """Return the paper's recipe: the teacher labels no images, and the whole prior is learnt in full precision."""
    recipe = usual_recipe(preset, replace(job, has_teacher=True))
    fold_share = max(0.25, recipe.fold_share)
    return replace(recipe, distillation=0.0, self_training=True, bf16=False, shares_start=False, fold_share=fold_share)


def long_recipe(preset: Preset, architecture: Architecture, job: Job) -> TrainingRecipe:
    """Return the recipe for a network that is cheap enough to be shown the whole pool a hundred times."""
    recipe = usual_recipe(preset, job, LONG_STEPS if job.images > 2 * job.labels else LEAST_STEPS)
    steps, grid = min(recipe.steps, job.asked_steps or recipe.steps), architecture.pooling == "grid"
    extra_targets = job.images <= MOST_VIEWED and not job.timed
    return replace(
        recipe,
        # A head that has fewer features must move each of its weights further.
        head_rate=1.0 if architecture.pooling in ("grid", "quarters") else 3.0,
        # A short run of a network that averages sees few images, and would overfit them.
        weight_decay=0.08 if grid or steps >= VIEWED_STEPS else 0.4,
        augment="strong" if steps >= LONG_STEPS else preset.augment,
        # Very few labels are soon learnt, so the batch is better spent on unlabelled images.
        labelled_share=min(3 / 8, max(1 / 8 if grid else 1 / 4, job.labels / 1024)),
        # A view's target differs from its image's target only where the kernel depends on positions.
        views=VIEWS if grid and extra_targets and steps >= VIEWED_STEPS else 1,
        directions=max(128 if grid else 64, DIRECTIONS_A_CLASS * job.classes),
        region_weight=2.5 if extra_targets and architecture.pooling in ("average", "quarters") else 0.0,
    )


def fine_tuning_recipe(preset: Preset, job: Job, images_seen: int, batch_size: int) -> TrainingRecipe:
    """Return a short recipe that keeps what a pretrained network knows. `images_seen` counts repeats too."""
    return replace(
        usual_recipe(preset, job),
        steps=round(min(BATCH_SIZE * preset.most_steps, images_seen) / batch_size),
        batch_size=batch_size,
        weight_decay=0.01,
        labelled_share=1 / 4,
        directions=max(64, DIRECTIONS_A_CLASS * job.classes),
        fine_tune=True,
        fixed_layers=5,
        shares_start=False,
    )
