"""One more teacher: a network that is tuned on the labels alone, once without each fold.

It makes other mistakes than the kernels do, and near full resolution it learns marks that no fixed feature shows.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer import devices, progress
from kcnn.trainer.auto.budget import Budget
from kcnn.trainer.groups.folds import folds_to_test, without
from kcnn.trainer.head.calibration import fit_temperature
from kcnn.trainer.loop.data import Indices
from kcnn.trainer.loop.fitting import Trained, fit
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.prior import Opinion, Prior
from kcnn.trainer.priors.regression import class_weights
from kcnn.trainer.task import Task

log = logging.getLogger(__name__)

FOLDS = 4
"""Where the plan has none."""
MOST_SHOWN = 6400
BUDGET_SHARE = 0.15
WEIGHTS = torch.linspace(0.05, 0.95, 10)
CLEAR_LEAD = 1.5
"""Standard errors. Once the kernels lead by this much, no further fold is trained."""


@dataclass(frozen=True)
class Tuned:
    opinions: tuple[Opinion, ...]
    weight: float
    alone: float
    mixed: float
    """The mean class accuracy out of fold, of these networks and of their mix with the kernels."""


def consult(task: Task, plan: Plan, kernels: Prior, budget: Budget) -> Tuned | None:
    """None if the kernels are clearly better, or if no label or no time can be spared to tell."""
    corpus, classes = task.corpus, len(task.corpus.labels)
    folds = folds_to_test(corpus, plan.folds or FOLDS, plan.seed)
    plan = plan.shortened(min(1 / 2, MOST_SHOWN / (plan.steps * plan.batch_size)))
    if not budget.affords(plan, 2 * BUDGET_SHARE / FOLDS):
        return None
    progress.expect(len(folds) * progress.work_of(plan) + progress.UNPLANNED)
    fits, own, theirs = list[Trained](), list[Tensor](), list[Tensor]()
    for number, tested in enumerate(folds, 1):
        targets = without(corpus, corpus.targets, tested)
        data = replace(task, earlier=None).data(plan.architecture, targets)  # An earlier run has seen these labels.
        seconds, title = budget.allowance(BUDGET_SHARE / len(folds)), f"Teacher: tuning {number} of {len(folds)}"
        fits.append(fit(plan, data, Prior(), seconds=seconds, title=title).without_stepper())
        own.append(fits[-1].margins_of(tested))
        theirs.append(kernels.logits(targets, classes, tested))
        truth = corpus.targets[np.concatenate(folds[:number])]
        lead = class_weights(truth) * (_right(torch.cat(theirs), truth) - _right(torch.cat(own), truth))
        if devices.from_first_process(lambda lead=lead: lead.sum() > CLEAR_LEAD * np.linalg.norm(lead)):  # type: ignore[misc]
            log.debug("The kernels lead a tuned %s by %.1f points.", plan.architecture, 100 * lead.sum())
            return None
    if not folds:
        return None

    temperature, weights = fit_temperature(torch.cat(own), torch.tensor(truth)), class_weights(truth)
    logits, kernel = torch.cat(own) / temperature, torch.cat(theirs)
    weight = _weight(kernel, logits, truth, len(np.unique(corpus.units[np.concatenate(folds)])))
    alone, mixed = (float(weights @ _right(each, truth)) for each in (logits, kernel.lerp(logits, weight)))
    log.debug("A tuned %s gets %.1f%%, and a share of %.2f.", plan.architecture, 100 * alone, weight)
    opinions = []
    for trained, tested in zip(fits, folds, strict=True):
        rows, answers = np.r_[tested, np.flatnonzero(corpus.targets < 0)], torch.zeros(len(corpus), classes)
        answers[rows] = trained.margins_of(rows) / temperature
        opinions.append(Opinion(trained.data.targets, answers))
    return devices.from_first_process(lambda: Tuned(tuple(opinions), weight, alone, mixed))


def _right(logits: Tensor, truth: Indices) -> np.ndarray:
    return np.asarray(logits.argmax(1).numpy() == truth, float)


def _weight(kernel: Tensor, own: Tensor, truth: Indices, things: int) -> float:
    """The mean of the weight's posterior. Its prior is Beta(3, 3), since an even mix is seldom far from the best."""
    weights = class_weights(truth)
    losses = [F.cross_entropy(kernel.lerp(own, w), torch.tensor(truth), reduction="none").numpy() for w in WEIGHTS]
    evidence = torch.tensor(np.stack(losses) @ weights / -(weights @ weights) * things / len(truth)).float()
    return float((evidence + 2 * (WEIGHTS * (1 - WEIGHTS)).log()).softmax(0) @ WEIGHTS)
