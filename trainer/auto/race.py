"""The race: each candidate network trains briefly, and is scored on images that it has not seen.

A few labels cannot separate two networks, so the networks are scored on the teacher's guesses too.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer import devices, progress
from kcnn.trainer.auto.picking import RaceScore, Resolution, survivors
from kcnn.trainer.auto.teacher import Teacher
from kcnn.trainer.budget import Budget
from kcnn.trainer.data import Corpus
from kcnn.trainer.data.targets import LEFT_OUT, Indices
from kcnn.trainer.groups.folds import folds_to_test, without
from kcnn.trainer.head import balancing
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.loop.steps import DivergedError
from kcnn.trainer.networks import multiply_adds
from kcnn.trainer.plan import Plan

log = logging.getLogger(__name__)

ROUNDS = (1 / 16, 1 / 4)
"""Each round trains a network for this share of its plan's steps."""
FOLDS = 4
MOST_SCORED = 400
BUDGET_SHARE = 0.3


def race(
    plans: Sequence[Plan], teacher: Teacher, data: TrainingSet, budget: Budget, ms: Mapping[str, float]
) -> tuple[list[RaceScore], Resolution] | None:
    """Return a score for each plan, or None if no image can be spared to score them. The cheapest plan comes first."""
    corpus, has_teacher = data.corpus, bool(teacher.mix.weights)
    targets, rows = set_aside(corpus, plans[0].seed, has_teacher)
    if not len(rows):
        return None
    known = corpus.targets if has_teacher else np.where(corpus.targets < 0, LEFT_OUT, corpus.targets)
    wanted = torch.tensor(teacher.classifier().probabilities(known, len(corpus.labels)))[rows]
    data = replace(data, targets=targets, teacher_targets=corpus.targets)
    sizes = wanted.sum(0)[_present(wanted)].numpy()
    resolution = Resolution(balancing.effective_count(sizes), 1 / len(sizes))

    def trial(plan: Plan, seconds: float | None) -> float:
        try:
            trained = fit(
                plan, data, teacher.prior(plan.training), seconds=seconds, title=f"Trying {plan.architecture}"
            )
        except DivergedError:  # If every network diverges, the main run does too, and gives the advice.
            log.warning("%s diverged in the race, and scores 0.", plan.architecture)
            return 0.0
        margins = trained.margins_of(rows)
        margins += balancing.offsets(margins, wanted, corpus.class_sizes)  # The final network gets such offsets too.
        return devices.as_in_first_process(expected_accuracy(margins, wanted))

    named = {str(plan.architecture): plan for plan in plans}
    scores, running = {name: _unscored(plan, ms[name]) for name, plan in named.items()}, list(named)
    for number, share in enumerate(ROUNDS):
        works = [named[name].work for name in running]
        progress.expect(sum(works) * sum(ROUNDS[number:]) + 1.5 * float(np.mean(works)))
        for name in running:
            plan, rounds = named[name].shortened(share).with_training(views=1), scores[name].rounds
            seconds = budget.allowance(BUDGET_SHARE * share / sum(ROUNDS) / len(running))
            accuracy = rounds[-1] if plan.training.freeze and rounds else trial(plan, seconds)
            log.debug("After %.0f%% of its training, %s scores %.1f%%.", 100 * share, name, 100 * accuracy)
            scores[name] = replace(scores[name], rounds=(*rounds, accuracy))
        raced = [scores[name] for name in running]
        # A lead on a few images is no reason to drop the costlier networks.
        left = survivors(raced, expected_accuracy(wanted, wanted) if resolution.separates(raced) else math.inf)
        if len(running := [score.network for score in left]) == 1:
            break
    return list(scores.values()), resolution


def _unscored(plan: Plan, ms: float) -> RaceScore:
    network = plan.architecture
    return RaceScore(str(network), multiply_adds(network), ms, (), network.name, f"{network.width}x{network.height}")


def set_aside(corpus: Corpus, seed: int, has_teacher: bool) -> tuple[Indices, Indices]:
    """Return the targets to train on and the rows to score: one fold of the labels and a share of the pool.

    Groups stay whole. Without a teacher, only labelled images are scored.
    """
    random, folds = np.random.default_rng(seed), folds_to_test(corpus, FOLDS, seed)
    unlabelled = np.setdiff1d(corpus.units, corpus.units[corpus.targets >= 0])
    units = random.permutation(unlabelled)[: min(MOST_SCORED, len(unlabelled) // FOLDS) * has_teacher]
    aside = np.concatenate([np.flatnonzero(np.isin(corpus.units, units)), *folds[:1]])
    targets = without(corpus, corpus.targets, aside)
    rows = np.flatnonzero((targets == LEFT_OUT) & ((corpus.targets >= 0) | has_teacher))
    return targets, np.sort(random.permutation(rows)[: max(MOST_SCORED, 8 * len(corpus.labels))])


def expected_accuracy(margins: Tensor, probabilities: Tensor) -> float:
    """Return the mean class accuracy to expect of `margins`, if the teacher's `probabilities` are well calibrated."""
    right, sizes = (probabilities * F.one_hot(margins.argmax(1), margins.shape[1])).sum(0), probabilities.sum(0)
    return float((right / sizes)[_present(probabilities)].mean())


def _present(probabilities: Tensor) -> Tensor:
    """Return a mask of the classes that probably have an image among these rows."""
    sizes = probabilities.sum(0)
    return sizes >= min(0.5, float(sizes.max()))
