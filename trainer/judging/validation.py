"""Cross-validation that shares its first half with the main run.

The network first trains with all the images to be tested left out. With few labels, it then learns from the prior
alone. From there, each fold finishes quickly without its own images, and the main run finishes with them all. So no
fold's network has seen what it is tested on, and the folds together cost about half as much as the main run.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kcnn.text import counted
from kcnn.trainer.auto.picking import RaceScore
from kcnn.trainer.data import Corpus
from kcnn.trainer.data.targets import LEFT_OUT, Indices, shuffled_pool
from kcnn.trainer.groups.folds import folds_of_parts, folds_to_test
from kcnn.trainer.judging.estimate import Measured, TeacherLogits
from kcnn.trainer.loop.data import EarlierRun, TrainingSet
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.loop.state import State
from kcnn.trainer.networks.network import Network
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.request import Request

log = logging.getLogger(__name__)

LONE_FOLD_SHARE = 0.25
"""A fold takes this share of the main run's steps if it is the only fold, or cannot branch off the run as planned."""
LEAST_FOLD_STEPS = 25
MOST_COMPARED = 2000


@dataclass(frozen=True)
class CrossValidation:
    plan: Plan
    data: TrainingSet
    prior: Prior
    folds: list[Indices]
    """The rows that each fold tests."""
    branch: float = 0.0
    """The progress of the main run at which the folds branch off it. At 0 they share nothing with it."""

    @classmethod
    def of(cls, plan: Plan, data: TrainingSet, prior: Prior) -> Self:
        corpus, training = data.corpus, plan.training
        if good := plan.architecture.good:
            return cls(plan, data, prior, folds_of_parts(corpus, good, plan.folds, plan.seed) if plan.folds else [])
        folds = folds_to_test(corpus, plan.folds, plan.seed) if plan.folds else []
        if folds and data.earlier:
            folds = _unseen(folds, corpus, data.earlier)
        if not folds:
            return cls(plan, data, prior, [])
        rows = np.concatenate(folds)
        rest = data.leaving_out(rows).targets
        usable = (rest != LEFT_OUT).mean() if prior.parts else (rest >= 0).sum() / corpus.label_count
        shares = usable >= 0.5 and training.steps > 1 and training.shares_start and not training.freeze
        shared_steps = training.steps // (4 if training.self_training else 2)  # Self-training needs the labels early.
        return cls(plan, data, prior, folds, shared_steps / training.steps if shares else 0.0)

    @property
    def shared_data(self) -> TrainingSet:
        """The images that the main run and the folds may all train on, before the folds branch off."""
        return self.data.leaving_out(np.concatenate(self.folds))

    @property
    def fold_share(self) -> float:
        """One fold's steps, as a fraction of the main run's steps."""
        training = self.plan.training
        as_planned = len(self.folds) > 1 and bool(self.branch) == training.shares_start
        least = max(LEAST_FOLD_STEPS / training.steps, training.fold_share, 0 if as_planned else LONE_FOLD_SHARE)
        return min(1 - self.branch, least)

    def run_fold(self, fold: int, shared: State | None, seconds: float | None) -> Tensor:
        """Train without one fold, from the `shared` state if there is a branch. Return the margins of its images."""
        rows, plan = self.folds[fold], self.plan.shortened(self.fold_share / (1 - self.branch))
        start, title = shared if self.branch else None, f"Measuring, fold {fold + 1} of {len(self.folds)}"
        trained = fit(plan, self.data.leaving_out(rows), self.prior, start=start, seconds=seconds, title=title)
        return trained.margins_of(rows)

    def measured(self, margins: Sequence[Tensor], race: Sequence[RaceScore] = ()) -> Measured:
        """Return the folds' `margins`, with the teacher's answers for the same images."""
        corpus, rows = self.data.corpus, np.concatenate(self.folds)
        share = 1 - len(rows) / len(self.folds) / corpus.label_count
        teacher, gain_from_labels = self._teacher_logits() if self.prior.parts else (None, 0.0)
        allowance = gain_from_labels + self._gain_from_steps(race)
        return Measured("cross-validation", corpus, rows, torch.cat([*margins]), teacher, allowance, share)

    def _gain_from_steps(self, race: Sequence[RaceScore]) -> float:
        """Return how much accuracy the main run may gain by being longer than folds that start anew.

        The figure is half of what this network gained in the race from four times the steps.
        """
        rounds = next((score.rounds for score in race if score.network == str(self.plan.architecture)), (0.0,))
        return 0.0 if self.branch or self.fold_share == 1 else max(0.0, rounds[-1] - rounds[0]) / 2

    def _teacher_logits(self) -> tuple[TeacherLogits, float]:
        """Return the teacher's logits, and the accuracy that it expects to gain from the labels that a fold lacks."""
        corpus, classes = self.data.corpus, len(self.data.corpus.labels)
        pool, answers, gains = shuffled_pool(corpus.targets)[:MOST_COMPARED], [], []
        on_pool = self.prior.logits(corpus.targets, classes, pool)
        best = on_pool.softmax(1)
        for fold in self.folds:
            logits = self.prior.logits(self.data.leaving_out(fold).targets, classes, np.r_[fold, pool])
            answers.append(logits[: len(fold)])
            guesses = logits.argmax(1)[len(fold) :, None]
            gains.append((best.amax(1) - best.gather(1, guesses)[:, 0]).sum() / max(len(pool), 1))
        return TeacherLogits(torch.cat(answers), on_pool), float(torch.stack(gains).mean())


def _unseen(folds: list[Indices], corpus: Corpus, earlier: EarlierRun) -> list[Indices]:
    """Return the folds without the images that the earlier run saw, or no folds if that leaves a class untested."""
    seen, rows = earlier.may_have_seen(corpus), np.concatenate(folds)
    if set(corpus.targets[rows]) - set(corpus.targets[rows[~seen[rows]]]):
        log.warning(
            "This run keeps the weights of the --init run, which may have learnt every label of a class, so it cannot "
            "be measured and takes no target. To measure it, add a `val` split of new images. Or give all the earlier "
            "run's images and leave out --freeze, --steps and --minutes, and its network is trained anew."
        )
        return []
    if count := int(seen[rows].sum()):
        log.info("The --init run trained on %s of those with labels, which cannot measure.", counted(count))
    return [fold[~seen[fold]] for fold in folds if not seen[fold].all()]


def measure_held_out(request: Request, held_out: Corpus, network: Network) -> Measured | None:
    """Return the network's answers for the held-out images, or None if none of them can measure it."""
    rows = request.unseen_rows(held_out)
    if request.earlier and (seen := len(held_out) - len(rows)):
        log.info("The --init run trained on %s of those held out, which cannot measure.", counted(seen))
    return Measured("held-out", held_out, rows, network.margins_of(held_out.pixels, rows)) if len(rows) else None
