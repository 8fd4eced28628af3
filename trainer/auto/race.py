"""Trying plans briefly. A few labels cannot separate two networks, so they are scored on the teacher's guesses too."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer import devices, progress
from kcnn.trainer.auto.budget import Budget
from kcnn.trainer.auto.picking import Score, survivors
from kcnn.trainer.data import Corpus
from kcnn.trainer.groups.folds import folds_to_test, without
from kcnn.trainer.loop.data import LEFT_OUT, Indices
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.networks import multiply_adds
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.task import Task

log = logging.getLogger(__name__)

ROUNDS = (1 / 16, 1 / 4)
"""Of each plan's own length."""
FOLDS = 4
MOST_SCORED = 400
BUDGET_SHARE = 0.3


def race(plans: Sequence[Plan], task: Task, teacher: Prior, budget: Budget, ms: Mapping[str, float]) -> list[Score]:
    """`plans` has the cheapest first. There are no scores if no image can be spared for them."""
    corpus, named = task.corpus, {str(plan.architecture): plan for plan in plans}
    scores = {name: Score(name, multiply_adds(plan.architecture), ms[name], ()) for name, plan in named.items()}
    targets, rows = set_aside(corpus, plans[0].seed, bool(teacher.parts))
    if not len(rows):
        return []
    known = corpus.targets if teacher.parts else np.where(corpus.targets < 0, LEFT_OUT, corpus.targets)
    wanted = torch.tensor(teacher.probabilities(known, len(corpus.labels)))

    running, ceiling = list(named), expected_accuracy(wanted[rows], wanted[rows])
    for number, share in enumerate(ROUNDS):
        works = [progress.work_of(named[name]) for name in running]
        progress.expect(sum(works) * sum(ROUNDS[number:]) + 1.5 * float(np.mean(works)))
        for name in running:
            plan, rounds = replace(named[name].shortened(share), views=1), scores[name].rounds
            if plan.freeze and rounds:
                accuracy = rounds[-1]
            else:
                data = replace(task.data(plan.architecture, targets), taught_from=corpus.targets)
                seconds = budget.allowance(BUDGET_SHARE * share / sum(ROUNDS) / len(running))
                trained = fit(plan, data, task.prior(plan, teacher.opinions), seconds=seconds, title=f"Trying {name}")
                found = expected_accuracy(trained.margins_of(rows), wanted[rows])
                del trained  # Its tables and CUDA graph would otherwise stay on the device while the next one trains.
                accuracy = devices.from_first_process(lambda found=found: found)  # type: ignore[misc]
            log.debug("After %.0f%% of its training, %s scores %.1f%%.", 100 * share, name, 100 * accuracy)
            scores[name] = replace(scores[name], rounds=(*rounds, accuracy))
        running = [score.network for score in survivors([scores[name] for name in running], ceiling)]
        if len(running) == 1:
            break
    return list(scores.values())


def set_aside(corpus: Corpus, seed: int, guessed: bool) -> tuple[Indices, Indices]:
    """The targets to train on and the rows to score: a fold of the labels and a share of the pool, in whole groups."""
    random, folds = np.random.default_rng(seed), folds_to_test(corpus, FOLDS, seed)
    unlabelled = np.setdiff1d(corpus.units, corpus.units[corpus.targets >= 0])
    units = random.permutation(unlabelled)[: min(MOST_SCORED, len(unlabelled) // FOLDS) * guessed]
    aside = np.concatenate([np.flatnonzero(np.isin(corpus.units, units)), *folds[:1]])
    targets = without(corpus, corpus.targets, aside)
    rows = np.flatnonzero((targets == LEFT_OUT) & ((corpus.targets >= 0) | guessed))
    return targets, np.sort(random.permutation(rows)[: max(MOST_SCORED, 8 * len(corpus.labels))])


def expected_accuracy(margins: Tensor, probabilities: Tensor) -> float:
    """The mean class accuracy that is to be expected, if the teacher is as sure as it should be."""
    right, sizes = (probabilities * F.one_hot(margins.argmax(1), margins.shape[1])).sum(0), probabilities.sum(0)
    present = sizes >= min(0.5, float(sizes.max()))
    return float((right[present] / sizes[present]).mean())
