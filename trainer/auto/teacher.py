"""The teacher: a weighted mix of kernels, with the answers of any networks that were tuned on the labels."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from kcnn.trainer import devices
from kcnn.trainer.augment import AUGMENTATIONS, combinations, view_warps
from kcnn.trainer.auto import kernels, structure
from kcnn.trainer.auto.kernels import Mix
from kcnn.trainer.auto.structure import Structure
from kcnn.trainer.budget import Budget
from kcnn.trainer.data import Dataset
from kcnn.trainer.data.targets import FAIR
from kcnn.trainer.networks.training import TrainingRecipe
from kcnn.trainer.priors.features import Features
from kcnn.trainer.priors.prior import KernelFactor, Prior, TunedAnswers
from kcnn.trainer.priors.store import Rows
from kcnn.trainer.request import Request

log = logging.getLogger(__name__)

POOL_LIMIT = 4000
"""A pretrained teacher sees at most this many unlabelled images. DINOv2 takes about ten core-minutes for them."""
EARNED = 0.3
"""A part of the teacher is worth its cost if it gets this share of the mix."""
ABOVE_CHANCE = 3
"""A teacher must beat chance by this many standard errors. The mix was chosen on the same labels, so a limit of 2
would pass random labels about once in four times."""
LEAST_FOR_REGIONS = 0.25
"""A pretrained model gives targets for the images' regions only if its kernels have this share of the mix."""
MOST_REFLECTED = 1000
"""With more labels than this, the teacher gains too little from their reflections to pay for computing them."""


@dataclass(frozen=True)
class Teacher:
    dataset: Dataset
    """The images that the teacher knows, with their groups. The pool is a sample if the teacher is slow."""
    features: Features
    mix: Mix
    tuned_answers: tuple[TunedAnswers, ...] = ()
    structure: Structure = field(default_factory=Structure)
    strangeness: Rows | None = None
    """A teacher for --good has no kernels, and gives these maps instead. See `Prior.strangeness`."""

    def has_earned(self, *prefixes: str) -> bool:
        """Return whether the kernels whose names have these prefixes together get `EARNED` of the mix."""
        return sum(weight for name, weight in self.mix.weights.items() if name.startswith(prefixes)) >= EARNED

    def classifier(self) -> Prior:
        """Return a prior that is only used to guess labels, and so needs no targets for views or regions."""
        builder, named, mix = self.features.builder, self.features.kernels, self.mix
        parts = (KernelFactor(n, builder.factor(named[n]), w, favour=named[n].favour) for n, w in mix.weights.items())
        return Prior(tuple(parts), self.dataset.corpus.units, None, self.tuned_answers, mix.tuned_weight)

    def prior(self, training: TrainingRecipe) -> Prior:
        """Return the prior that a network trains on, with every target that this recipe needs."""
        prior = self.classifier()
        parts = tuple(self._with_views(part, training) for part in prior.parts)
        regions = self._region_targets() if training.region_weight else None
        prior = replace(prior, parts=parts, regions=regions, strangeness=self.strangeness)
        return prior.condensed(training.directions) if training.directions else prior

    def _with_views(self, part: KernelFactor, training: TrainingRecipe) -> KernelFactor:
        """Return the kernel's factor, adapted to the recipe's augmentation where the kernel can see augmented images.

        Under --fresh-views the factor gets a viewer. Otherwise a hand-made kernel gets a target for each fixed view, or
        has its labelled rows averaged over their reflections. Any other factor is returned as it is.
        """
        kernel, builder, corpus = self.features.kernels[part.name], self.features.builder, self.dataset.corpus
        if not builder.sees_views(kernel):
            return part
        if training.fresh_views:
            return replace(part, viewer=builder.viewer(kernel))
        if kernel.pretrained:  # A pretrained model is slow, and gives much the same features for every view.
            return part
        if training.views > 1:
            warps = view_warps(AUGMENTATIONS[training.augment], training.flip, len(corpus), training.views)
            return replace(part, factor=builder.factor_of_views(kernel, warps))
        if len(training.symmetries) > 1 and corpus.label_count <= MOST_REFLECTED:
            labelled = np.flatnonzero(corpus.targets >= 0)
            return replace(part, factor=builder.factor_of_means(kernel, labelled, combinations(training.symmetries)))
        return part

    def _region_targets(self) -> Rows | None:
        """Return the region targets of the first pretrained model that has any, and has enough of the mix."""
        weighted = [(self.features.kernels[name], weight) for name, weight in self.mix.weights.items()]
        for kernel, _ in weighted:
            share = sum(weight for other, weight in weighted if other.model == kernel.model)
            if share >= LEAST_FOR_REGIONS and (regions := self.features.builder.regions(kernel)) is not None:
                return regions
        return None


def of_kernels(request: Request, dataset: Dataset, features: Features, budget: Budget) -> Teacher:
    """Examine what the task depends on, add the kernels that suit it, and weigh them all."""
    corpus, found = dataset.corpus, Structure()
    if request.family.adapts and not request.settings.asks_for_paper:
        found = devices.from_first_process(lambda: structure.examine(corpus))
    if request.chooses_teacher and found.pooling == "grid":
        further = {name: request.kernel(name) for name in kernels.for_positions(corpus)}
        features = features.adding(further, budget.kernels_deadline)
    return Teacher(dataset, features, kernels.mix(features, corpus, request.chooses_teacher), structure=found)


def unless_guessing(teacher: Teacher) -> Teacher:
    """Return an empty teacher in place of one that is no better than chance.

    The labels that `suggest` chose are unlike each other and make any teacher look poor, so they never dismiss one.
    """
    corpus, mix = teacher.dataset.corpus, teacher.mix
    chance = 1 / len(corpus.labels)
    least = chance + ABOVE_CHANCE * (chance * (1 - chance) / corpus.label_count) ** 0.5
    if (mix.accuracy or 0) >= least or any(each.label and each.chosen not in FAIR for each in corpus.examples):
        return teacher
    log.info("No teacher is clearly better than guessing, so this trains on the labels alone.")
    return replace(teacher, mix=Mix(candidates=mix.candidates, missed=mix.missed), tuned_answers=())
