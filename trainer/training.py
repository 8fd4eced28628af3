"""The training stage: the steps that the folds share, each fold, and the rest of the main run.

Each part goes on from its checkpoint, and gets its share of the time that is left.
"""

import math
from dataclasses import replace
from functools import partial

import torch

from kcnn.trainer import devices, progress
from kcnn.trainer.auto.choice import Choice
from kcnn.trainer.budget import Budget, Schedule
from kcnn.trainer.data import Corpus
from kcnn.trainer.head import balancing
from kcnn.trainer.judging.estimate import Measured
from kcnn.trainer.judging.inspecting import without_suspects
from kcnn.trainer.judging.validation import CrossValidation
from kcnn.trainer.loop.fitting import Fit, fit
from kcnn.trainer.loop.state import progress_of
from kcnn.trainer.networks.network import Network
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.runs.checkpoints import Checkpoints

MOST_SCORED = 300


def train_with_folds(choice: Choice, prior: Prior, saved: Checkpoints, budget: Budget) -> tuple[Fit, Measured | None]:
    """Return the trained network, and the folds' answers if the plan has folds."""
    plan, held_out, state = choice.plan, choice.dataset.held_out, saved.state
    validation, done = CrossValidation.of(plan, choice.training_set, prior), progress_of(state)
    saved.keep_margins_for(validation.folds)
    folds_left = range(len(saved.fold_margins), len(validation.folds))
    if folds_left and done > validation.branch:  # The checkpoint has seen every label, so no fold may start from it.
        validation = replace(validation, branch=0.0)
    schedule = Schedule(budget, plan, 1 - done + validation.fold_share * len(folds_left))
    score = partial(_held_out_accuracy, held_out) if len(held_out) and not plan.architecture.good else None
    main_run = partial(fit, plan, prior=prior, score=score, checkpoint=saved.save_state)

    if done < validation.branch:
        seconds = schedule.next_seconds(validation.branch - done)
        state = main_run(validation.shared_data, start=state, until=validation.branch, seconds=seconds).state()
    with progress.timed("folds"):
        for fold in folds_left:
            saved.add_fold(validation.run_fold(fold, state, schedule.next_seconds(validation.fold_share)))
    measured = validation.measured(saved.fold_margins, choice.race) if validation.folds else None
    data, good = choice.training_set, plan.architecture.good
    if good and measured:
        data = without_suspects(data, good, devices.as_in_first_process(measured.margins), measured.rows)
    trained = main_run(data, start=state, seconds=budget.allowance(1))
    if plan.training.freeze:  # This fit took no steps, so it has saved no checkpoint yet.
        saved.save_state(trained.state())
    return trained, measured


def balanced(trained: Fit, measured: Measured | None) -> tuple[Measured | None, list[float]]:
    """Move the network's bias, in place, so that rare classes count as much as common ones.

    Return the measured answers, moved too, and each class's offset. A run that measured nothing keeps the offsets of
    the run whose weights it started from.
    """
    corpus, earlier = trained.data.corpus, trained.data.earlier
    if measured:
        truth = torch.eye(len(corpus.labels))[measured.answers.targets]
        shift = balancing.offsets(measured.margins, truth, corpus.class_sizes)
        measured = replace(measured, margins=measured.margins + shift)
    else:
        shift = torch.tensor([earlier.offsets.get(label, 0.0) if earlier else 0.0 for label in corpus.labels])
    trained.network.beta.bias.data += shift.to(trained.data.device)
    return measured, shift.tolist()


def _held_out_accuracy(held_out: Corpus, network: Network) -> float:
    """Return the accuracy on a sample of the held-out images, for the report's curve."""
    rows = slice(None, None, math.ceil(len(held_out) / MOST_SCORED))
    return float((network.margins_of(held_out.pixels[rows]).argmax(1).numpy() == held_out.targets[rows]).mean())
