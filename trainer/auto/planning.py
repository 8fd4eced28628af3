"""Making a plan from a network's own recipe, the facts about the data, and the user's flags."""

import json
from dataclasses import replace

from kcnn.errors import KcnnError
from kcnn.settings import TrainSettings
from kcnn.trainer.auto.teacher import Teacher
from kcnn.trainer.networks import FAMILIES, mobile
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.family import ImageFacts
from kcnn.trainer.networks.training import BATCH_SIZE, RIDGE_SHARE, Job, paper_recipe
from kcnn.trainer.plan import Plan
from kcnn.trainer.request import Request

MANY_CLASSES = 20
"""With this many classes a batch holds few images of each, and the steps leave β short of what the features allow."""
FEWEST_STEPS = 50
SELF_TRAINED_POOL = 5000
SELF_TRAINED_ACCURACY = 0.85
"""Self-training needs a large pool to gain from, and a teacher this accurate to correct it."""
TUNED = ("learning_rate", "gamma", "delta")
"""The settings that `kcnn tune` searches for."""
OPEN = (*TUNED, "ridge", "augment", "views", "flip", "steps", "batch_size")
"""The settings whose defaults follow from the data."""


def with_tuned(settings: TrainSettings) -> TrainSettings:
    """Return the settings with the network and the values from the --tuned file filled in. A flag wins over a value."""
    if settings.tuned is None:
        return settings
    try:
        with open(settings.tuned, "rb") as file:  # noqa: PTH123 - The path may be given as text.
            stored = json.load(file)
        values = {name: stored["best"][name] for name in TUNED if getattr(settings, name) is None}
    except (KeyError, TypeError, ValueError) as error:
        raise KcnnError(f"{settings.tuned} is not a file that `kcnn tune` wrote.") from error
    if arch := stored.get("arch"):  # The files of kcnn 0.3 do not name their network.
        if settings.arch not in ("auto", arch) or settings.max_ms:
            raise KcnnError(f"{settings.tuned} holds settings for {arch} alone. Leave out --arch and --max-ms.")
        values |= {"arch": arch, "size": settings.size or (None if settings.init else stored.get("size"))}
    return replace(settings, **values)


def job_for(request: Request, teacher: Teacher) -> Job:
    """Return the facts that a training recipe depends on. There are no folds if held-out labels can measure the run."""
    corpus, mix, earlier = teacher.dataset.corpus, teacher.mix, request.earlier
    return Job(
        images=len(corpus),
        labels=corpus.label_count,
        classes=len(corpus.labels),
        folds=0 if request.measures_on_held_out(teacher.dataset) else request.settings.folds,
        has_teacher=bool(mix.weights),
        # The labels from `suggest` are the hardest, and make the teacher look worse than the earlier run found it.
        teacher_accuracy=max(mix.accuracy or 0, earlier.teacher_accuracy if earlier else 0),
        tuned_weight=mix.tuned_weight,
        symmetries=teacher.structure.symmetries,
    )


def image_facts(request: Request, teacher: Teacher) -> ImageFacts:
    """Return the facts by which each family of networks offers its candidates."""
    corpus = teacher.dataset.corpus
    return ImageFacts(
        corpus.native_size,
        corpus.recipe.channels,
        teacher.structure.pooling,
        pretrained=request.chooses_teacher and any(k.model == mobile.MODEL for k in teacher.features.kernels.values()),
        detail=teacher.has_earned("marks"),
        fixed_size=(corpus.recipe.height, corpus.recipe.width) if request.settings.size else None,
    )


def requested_plan(request: Request, teacher: Teacher) -> Plan:
    """Return the plan for the network that the request names, with the pooling that suits the data."""
    network = request.network(teacher.dataset.corpus.recipe)
    if not request.earlier:
        network = request.family.pooled(network, teacher.structure.pooling)
    return plan_for(request.settings, job_for(request, teacher), network)


def plan_for(asked: TrainSettings, job: Job, architecture: Architecture) -> Plan:
    """Return the plan that trains this network by its family's recipe, with the user's flags on top."""
    family, one_by_one = FAMILIES[architecture.family], asked.optimizer == "algorithm1"
    asked_steps = asked.steps and asked.steps * (asked.batch_size or BATCH_SIZE) / BATCH_SIZE
    job = replace(job, asked_steps=asked_steps, timed=bool(asked.minutes))
    preset = family.preset(architecture.name)
    own = paper_recipe(preset, job) if asked.asks_for_paper else family.training_recipe(architecture, job)

    batch_size, images_seen = asked.batch_size or own.batch_size, own.steps * own.batch_size
    steps = images_seen // 4 if one_by_one else max(FEWEST_STEPS, round(images_seen / batch_size))
    rate = asked.learning_rate or (1e-2 if one_by_one else own.learning_rate)
    augment, delta, freeze = asked.augment or own.augment, asked.delta or own.delta, asked.freeze or own.freeze
    fresh_views = asked.fresh_views or augment == "mixed"
    views = 1 if fresh_views or augment == "none" else own.views
    may_guess = job.has_teacher and not (asked.asks_for_paper or augment == "mixed")
    trusted = job.images - job.labels >= SELF_TRAINED_POOL and job.teacher_accuracy >= SELF_TRAINED_ACCURACY
    self_training = may_guess and (own.self_training or (trusted and not own.fine_tune))
    training = replace(
        own,
        optimizer=asked.optimizer,
        steps=asked.steps or steps,
        batch_size=batch_size,
        learning_rate=rate,
        head_rate=own.head_rate * rate / own.learning_rate,
        freeze=freeze,
        solve_head=freeze or (job.classes >= MANY_CLASSES and not (one_by_one or own.fine_tune)),
        gamma=asked.gamma or (job.images * delta if one_by_one else own.gamma * (delta / own.delta)),
        delta=delta,
        ridge=asked.ridge or RIDGE_SHARE * delta,
        kernel_share=min(1.0, 2 * (1 - job.tuned_weight)),
        distillation=own.distillation * job.has_teacher,
        region_weight=own.region_weight * job.has_teacher,
        self_training=self_training,
        augment=augment,
        flip=bool(asked.flip),
        symmetries=job.symmetries if asked.flip is None and augment != "none" else (),
        views=asked.views or max(views, 1 + bool(asked.flip and architecture.pooling == "grid")),
        fresh_views=fresh_views,
        # Self-training rules out blends, because the network's own guess is for one image.
        blends=own.blends and may_guess and augment == "strong" and not self_training,
    )
    return Plan(architecture, training, job.folds, asked.seed)
