"""Cross-validation that shares its first half with the run itself.

The network first trains with the images to be tested left out, which with few labels means on the prior alone. From
there, each fold finishes quickly without its own images, and the run finishes with them all. So no fold's network
has seen what it is tested on, and the folds together cost about half as much as the run.
"""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from kcnn.text import counted
from kcnn.trainer.groups.folds import folds_to_test, without
from kcnn.trainer.judging import exposure
from kcnn.trainer.judging.estimate import Measured, TeacherLogits
from kcnn.trainer.loop.data import LEFT_OUT, Indices
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.loop.state import State
from kcnn.trainer.networks.network import Network
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.task import Task

log = logging.getLogger(__name__)

LONE_FOLD_SHARE = 0.25
"""Of the run's steps, for a fold that cannot branch off the run as planned, or is the only one."""
LEAST_FOLD_STEPS = 25
MOST_COMPARED = 2000


@dataclass(frozen=True)
class CrossValidation:
    plan: Plan
    task: Task
    """Without the earlier run, if that has seen any of the images to be tested."""
    folds: list[Indices]
    """The rows that each fold tests."""
    branch: float
    """The progress of the run at which the folds branch off it. At 0 they share nothing."""

    @classmethod
    def of(cls, plan: Plan, task: Task) -> Self:
        folds = folds_to_test(task.corpus, plan.folds, plan.seed) if plan.folds else []
        if not folds:
            return cls(plan, task, [], 0.0)
        rows = np.concatenate(folds)
        if task.earlier and exposure.seen(task.earlier, task.corpus)[rows].any():
            log.info("The --init run may have seen these labels, so the folds that measure accuracy start anew.")
            anew = replace(task, earlier=None)
            return cls(replace(plan, freeze=plan.freeze and task.family.pretrained), anew, folds, 0.0)
        rest = without(task.corpus, task.corpus.targets, rows)
        usable = (rest != LEFT_OUT).mean() if plan.kernels else (rest >= 0).sum() / (task.corpus.targets >= 0).sum()
        shares = usable >= 0.5 and plan.steps > 1 and plan.shares_start and not plan.freeze
        shared_steps = plan.steps // (4 if plan.self_training else 2)  # Self-training needs the labels early.
        return cls(plan, task, folds, shared_steps / plan.steps if shares else 0.0)

    def unshared(self) -> Self:
        return replace(self, branch=0.0)

    @property
    def shared_targets(self) -> Indices:
        return without(self.task.corpus, self.task.corpus.targets, np.concatenate(self.folds))

    @property
    def fold_share(self) -> float:
        """One fold's steps, over the run's."""
        as_planned = len(self.folds) > 1 and bool(self.branch) == self.plan.shares_start
        least = LEAST_FOLD_STEPS / self.plan.steps
        return min(1 - self.branch, max(least, self.plan.fold_share, 0 if as_planned else LONE_FOLD_SHARE))

    def run_fold(self, fold: int, prior: Prior, start: State | None, seconds: float | None) -> Tensor:
        """The margins of a fold's images, from a network that trains without them."""
        corpus, rows = self.task.corpus, self.folds[fold]
        plan = self.plan.shortened(self.fold_share / (1 - self.branch))
        targets, title = without(corpus, corpus.targets, rows), f"Measuring, fold {fold + 1} of {len(self.folds)}"
        data = self.task.data(plan.architecture, targets)
        return fit(plan, data, prior, start=start, seconds=seconds, title=title).margins_of(rows)

    def measured(self, prior: Prior, margins: list[Tensor], learning: float = 0.0) -> Measured:
        """`learning` is what this network gained in the race from four times the steps. Folds that start anew are
        shorter than the run, and half of that is allowed for."""
        longer = 0.0 if self.branch or self.fold_share == 1 else max(0.0, learning) / 2
        corpus, rows = self.task.corpus, np.concatenate(self.folds)
        share = 1 - len(rows) / len(self.folds) / int((corpus.targets >= 0).sum())
        if not prior.parts:
            return Measured("cross-validation", corpus, rows, torch.cat(margins), None, longer, share)
        pool = np.random.default_rng(0).permutation(np.flatnonzero(corpus.targets < 0))[:MOST_COMPARED]
        classes, answers, gains = len(corpus.labels), [], []
        on_pool = prior.logits(corpus.targets, classes, pool)
        best = on_pool.softmax(1)
        for fold in self.folds:
            logits = prior.logits(without(corpus, corpus.targets, fold), classes, np.r_[fold, pool])
            answers.append(logits[: len(fold)])
            guesses = logits.argmax(1)
            # What the kernel expects to gain on the pool from the labels that this fold lacked.
            gains.append((best.amax(1) - best.gather(1, guesses[len(fold) :, None])[:, 0]).sum() / max(len(pool), 1))
        teacher, allowance = TeacherLogits(torch.cat(answers), on_pool), float(torch.stack(gains).mean())
        return Measured("cross-validation", corpus, rows, torch.cat(margins), teacher, allowance + longer, share)


def measure_held_out(network: Network, task: Task) -> Measured | None:
    held_out = task.held_out
    rows = exposure.unseen_held_out(task.earlier, held_out)
    if task.earlier and len(rows) < len(held_out):
        log.info(
            "The --init run trained on %s of those held out, which cannot measure.", counted(len(held_out) - len(rows))
        )
    return Measured("held-out", held_out, rows, network.margins_of(held_out.pixels, rows)) if len(rows) else None
