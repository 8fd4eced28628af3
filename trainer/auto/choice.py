"""Choosing the plan: the network that the user named, or the winner of a race among the candidates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kcnn.images.sources import Source
from kcnn.recipe import Recipe
from kcnn.trainer import devices
from kcnn.trainer.auto import picking, planning, tuned
from kcnn.trainer.auto.picking import RaceScore
from kcnn.trainer.auto.race import race
from kcnn.trainer.auto.teacher import EARNED, Teacher
from kcnn.trainer.budget import Budget
from kcnn.trainer.data import Corpus, Dataset
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.plan import Plan
from kcnn.trainer.request import Request

Timer = Callable[[Sequence[Architecture], Recipe, tuple[str, ...], Sequence[Source]], dict[str, float]]
"""A timer returns the milliseconds that each network takes from a file's bytes to a label, by `str` of the network."""
TIMED_IMAGES = 30


@dataclass(frozen=True)
class Choice:
    """The value that `auto` gives to the later stages."""

    teacher: Teacher
    plan: Plan
    race: tuple[RaceScore, ...]
    dataset: Dataset
    """The teacher's images, at the size of the plan's network."""
    training_set: TrainingSet

    @classmethod
    def of(cls, teacher: Teacher, training_set: TrainingSet, plan: Plan, race: Sequence[RaceScore] = ()) -> Self:
        dataset = teacher.dataset.at(*plan.architecture.input_shape)
        return cls(teacher, plan, tuple(race), dataset, replace(training_set, corpus=dataset.corpus))


def times_on(corpus: Corpus, networks: Sequence[Architecture], timer: Timer) -> dict[str, float]:
    """Time the networks on a sample of the corpus's own files."""
    sources = [corpus.examples[row].source for row in np.linspace(0, len(corpus) - 1, TIMED_IMAGES, dtype=int)]
    return timer(networks, corpus.recipe, corpus.labels, sources)


def choose_plan(request: Request, teacher: Teacher, data: TrainingSet, budget: Budget, timer: Timer) -> Choice:
    """Return the requested network's plan, or under `--arch auto` that of the race's winner.

    If no image can be spared to score a race on, the costliest candidate is taken.
    """
    if not request.chooses_network:
        return Choice.of(teacher, data, planning.requested_plan(request, teacher))
    settings, corpus, job = request.settings, data.corpus, planning.job_for(request, teacher)
    offered = picking.offered(settings, planning.image_facts(request, teacher))
    networks = [candidate.architecture for candidate in offered]
    if len(networks) == 1 and not settings.max_ms:
        return Choice.of(teacher, data, planning.plan_for(settings, job, networks[0]))

    ms = devices.from_first_process(lambda: times_on(corpus, networks, timer))
    cheapest, *others = (planning.plan_for(settings, job, each) for each in picking.entrants(settings, offered, ms))
    plans = [cheapest, *(plan for plan in others if budget.affords(plan, 1))]
    if len(plans) == 1 or not (raced := race(plans, teacher, data, budget, ms)):
        return Choice.of(teacher, data, plans[-1])
    scores, resolution = raced
    if resolution.separates(scores):
        winner = picking.pick(scores)
    else:
        proven = str(tuned.network_to_tune(request, teacher)) if teacher.mix.tuned_weight >= EARNED else None
        winner = picking.safest(scores, resolution.error, proven)
    return Choice.of(teacher, data, plans[scores.index(winner)], scores)
