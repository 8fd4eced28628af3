"""A quick trial of the network without a kernel. A kernel that knows less than the network would only hold it back."""

import logging
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.metrics import recall_score

from kcnn.trainer import devices
from kcnn.trainer.batches import LEFT_OUT, Indices
from kcnn.trainer.fitting import Task, assemble, features_of, margins_of, new_network
from kcnn.trainer.priors.choice import leave_one_out
from kcnn.trainer.priors.prior import Prior

log = logging.getLogger(__name__)

FOLDS = 3
MOST_STEPS = 150
STEPS_A_MINUTE = 30
BATCH_SIZE = 32
GOOD_ENOUGH = 0.95


def outdoes(task: Task, rows: Indices, accuracy: float) -> bool:
    """Whether the network alone classifies the labelled `rows` better than a kernel that has this `accuracy`."""
    if accuracy >= GOOD_ENOUGH or task.settings.optimizer != "minibatch":
        return False
    measure = _trained if task.architecture.backbone is None else _pretrained
    own = float(devices.mean_over_processes(torch.tensor(measure(task, rows), device=task.device)))
    log.info("In a quick trial without a kernel, the network has an accuracy of %.1f%%.", 100 * own)
    return own > accuracy


def _pretrained(task: Task, rows: Indices) -> float:
    """Its features as they are, scored as a kernel is."""
    network = new_network(task.architecture, task.corpus, task.settings.seed, task.earlier).to(task.device)
    phi = features_of(network, task.corpus.pixels, rows)
    u = F.normalize(phi - phi.mean(0))
    return leave_one_out(u @ u.T, torch.tensor(task.corpus.targets[rows], device=task.device))[0]


def _trained(task: Task, rows: Indices) -> float:
    """The mean class accuracy of short runs from scratch, since an earlier run's network has seen these labels."""
    corpus, settings = task.corpus, replace(task.settings, batch_size=BATCH_SIZE)
    steps = min(MOST_STEPS, settings.steps // 4 if settings.steps else int(STEPS_A_MINUTE * (settings.minutes or 0)))
    rows = rows[np.argsort(corpus.targets[rows], kind="stable")]
    answers = np.empty(len(rows), np.int64)
    for fold in range(FOLDS):
        tested = rows[fold::FOLDS]
        targets = corpus.targets.copy()
        targets[tested] = LEFT_OUT
        learner, _, stepper = assemble(replace(task, earlier=None), Prior(), targets, settings)
        for step in range(steps):
            stepper.step(step, step / steps)
        answers[fold::FOLDS] = margins_of(learner.network, corpus.pixels, tested).argmax(1).numpy()
    truth = corpus.targets[rows]
    return float(recall_score(truth, answers, labels=np.unique(truth), average="macro"))
