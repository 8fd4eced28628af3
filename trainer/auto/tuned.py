"""The tuned teacher: networks that are trained on the labels alone, each without one fold.

These networks make other mistakes than the kernels do. Near full resolution they learn marks that no kernel shows.
"""

import logging
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer import devices, progress
from kcnn.trainer.auto import planning
from kcnn.trainer.auto.teacher import EARNED, Teacher
from kcnn.trainer.budget import Budget
from kcnn.trainer.data.targets import Indices, class_weights
from kcnn.trainer.groups.folds import folds_to_test
from kcnn.trainer.head import balancing
from kcnn.trainer.head.calibration import fit_temperature
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.loop.fitting import Trained, fit
from kcnn.trainer.loop.steps import DivergedError
from kcnn.trainer.networks import FAMILIES
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.prior import Prior, TunedAnswers
from kcnn.trainer.request import Request

log = logging.getLogger(__name__)

GOOD_ENOUGH = 0.95
"""No network is tuned if the kernels alone are this accurate."""
FOLDS = 4
"""The number of folds to use if the run itself has none."""
MOST_IMAGES_SEEN = 6400
BUDGET_SHARE = 0.15
WEIGHTS = torch.linspace(0.05, 0.95, 10)
CLEAR_LEAD = 1.5
"""No further fold is trained once the kernels lead by this many standard errors."""


def with_tuned_networks(request: Request, teacher: Teacher, data: TrainingSet, budget: Budget) -> Teacher:
    """Return the teacher with tuned networks mixed in, if its kernels leave room to gain and the run distils it."""
    labels = data.corpus.label_count
    # Two more mistakes are counted than were seen, so that a few lucky labels do not pass for perfection.
    accurate = (teacher.mix.accuracy or 0) * labels / (labels + 2) >= GOOD_ENOUGH
    if accurate or not planning.requested_plan(request, teacher).training.distillation:
        return teacher
    try:  # An --init run may have seen these labels, so the tuned networks do not start from it.
        return tune(teacher, _plan_to_tune(request, teacher), replace(data, earlier=None), budget)
    except DivergedError:
        log.warning("A network that was to join the teacher diverged, so the kernels teach alone.")
        return teacher


def network_to_tune(request: Request, teacher: Teacher) -> Architecture:
    """Return the usual network that sees most detail."""
    images = planning.image_facts(request, teacher)
    offered = FAMILIES["detail"].candidates(images) or FAMILIES["compact"].candidates(replace(images, pretrained=False))
    return [each.architecture for each in offered if each.usual][-1]


def _plan_to_tune(request: Request, teacher: Teacher) -> Plan:
    """Return the plan for the tuned networks. It ignores the flags that were meant for another network."""
    asked = request.settings
    augment = None if asked.augment == "mixed" else asked.augment
    settings = replace(asked, learning_rate=None, gamma=None, views=None, fresh_views=False, augment=augment)
    job = replace(planning.job_for(request, teacher), has_teacher=False, symmetries=teacher.structure.unrefuted)
    return planning.plan_for(settings, job, network_to_tune(request, teacher))


def tune(teacher: Teacher, plan: Plan, data: TrainingSet, budget: Budget) -> Teacher:
    """Train a network without each fold, and mix their answers into the teacher.

    The teacher stays as it is if its kernels are clearly better, or if no label or no time can be spared to find out.
    """
    corpus, classes, kernels = data.corpus, len(data.corpus.labels), teacher.classifier()
    folds = folds_to_test(corpus, plan.folds or FOLDS, plan.seed)
    plan = plan.shortened(min(1 / 2, MOST_IMAGES_SEEN / (plan.training.steps * plan.training.batch_size)))
    if not (budget.affords(plan, 2 * BUDGET_SHARE / FOLDS) and folds):
        return teacher
    progress.expect(len(folds) * plan.work + progress.UNPLANNED)
    networks, margins, kernel_logits = list[Trained](), list[Tensor](), list[Tensor]()
    for number, tested in enumerate(folds, 1):
        seconds, title = budget.allowance(BUDGET_SHARE / len(folds)), f"Teacher: tuning {number} of {len(folds)}"
        fold = data.leaving_out(tested)
        networks.append(fit(plan, fold, Prior(), seconds=seconds, title=title).without_stepper())
        margins.append(networks[-1].margins_of(tested))
        kernel_logits.append(kernels.logits(fold.targets, classes, tested))
        truth = corpus.targets[np.concatenate(folds[:number])]
        shift = balancing.offsets(torch.cat(margins), torch.eye(classes)[truth], corpus.class_sizes)
        tuned, kernel = torch.cat(margins) + shift, torch.cat(kernel_logits)
        lead = class_weights(truth) * (_right(kernel, truth) - _right(tuned, truth))
        if devices.as_in_first_process(lead.sum() > CLEAR_LEAD * np.linalg.norm(lead)):
            log.debug("The kernels lead a tuned %s by %.1f points.", plan.architecture, 100 * lead.sum())
            return teacher

    temperature = fit_temperature(tuned, torch.tensor(truth))
    tuned = tuned / temperature
    weight = _tuned_weight(kernel, tuned, truth, len(np.unique(corpus.units[np.concatenate(folds)])))
    alone, mixed = (float(class_weights(truth) @ _right(each, truth)) for each in (tuned, kernel.lerp(tuned, weight)))
    log.debug("A tuned %s gets %.1f%%, and a share of %.2f.", plan.architecture, 100 * alone, weight)
    candidates = teacher.mix.candidates | {f"tuned {plan.architecture}": alone}
    mix = replace(teacher.mix, accuracy=mixed, candidates=candidates, tuned_weight=weight)
    answers = tuple(_answers(each, fold, shift, temperature) for each, fold in zip(networks, folds, strict=True))
    mix, answers = devices.as_in_first_process((mix, answers))
    # The networks could not have earned such a weight if the reflections that they trained on changed labels.
    symmetries = teacher.structure.unrefuted if mix.tuned_weight >= EARNED else teacher.structure.symmetries
    return replace(teacher, mix=mix, tuned_answers=answers, structure=replace(teacher.structure, symmetries=symmetries))


def _answers(trained: Trained, tested: Indices, shift: Tensor, temperature: float) -> TunedAnswers:
    """Return one network's logits for the fold that it left out and for the unlabelled images."""
    corpus = trained.data.corpus
    rows, logits = np.r_[tested, np.flatnonzero(corpus.targets < 0)], torch.zeros(len(corpus), len(corpus.labels))
    logits[rows] = (trained.margins_of(rows) + shift) / temperature
    return TunedAnswers(trained.data.targets, logits)


def _right(logits: Tensor, truth: Indices) -> np.ndarray:
    """Return 1 for each image whose best class is the true one, and 0 for the others."""
    return np.asarray(logits.argmax(1).numpy() == truth, float)


def _tuned_weight(kernel: Tensor, tuned: Tensor, truth: Indices, groups: int) -> float:
    """Return the posterior mean of the tuned logits' weight in the mix.

    The prior is Beta(3, 3), because an even mix is seldom far from the best one.
    """
    weights = class_weights(truth)
    losses = [F.cross_entropy(kernel.lerp(tuned, w), torch.tensor(truth), reduction="none").numpy() for w in WEIGHTS]
    evidence = torch.tensor(np.stack(losses) @ weights / -(weights @ weights) * groups / len(truth)).float()
    return float((evidence + 2 * (WEIGHTS * (1 - WEIGHTS)).log()).softmax(0) @ WEIGHTS)
