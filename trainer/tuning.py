"""`tune`: the paper's 5-fold cross-validation of the learning rate and γ, and of δ too."""

import itertools
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kcnn.errors import KcnnError
from kcnn.files import atomic
from kcnn.hardware import explaining_gpu_memory
from kcnn.settings import TrainSettings
from kcnn.trainer import devices
from kcnn.trainer.auto import planning
from kcnn.trainer.auto.choice import Choice
from kcnn.trainer.budget import Budget
from kcnn.trainer.data import Data
from kcnn.trainer.data.targets import LEFT_OUT, Indices
from kcnn.trainer.groups.folds import assign_folds
from kcnn.trainer.head.losses import hinge
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.loop.steps import DivergedError
from kcnn.trainer.networks.training import RIDGE_SHARE
from kcnn.trainer.pipeline import choose, read_request

log = logging.getLogger(__name__)

FOLDS = 5
FROZEN = "A frozen network takes no steps, so it has no learning rate or gamma to tune."
MOST_LABELS = 500
MOST_STEPS = 400


@explaining_gpu_memory("Or give a lower --batch-size, --size or --landmarks, or use --device cpu.")
def tune(
    data: Data,
    out: Path | str,
    *,
    learning_rates: Sequence[float] = (),
    gammas: Sequence[float] = (),
    deltas: Sequence[float] = (),
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Cross-validate on up to 500 labelled images, and write the trials and the best of them to the JSON file `out`.

    With any of the three lists, each combination is tried. With none, each setting in turn is moved from its default.
    `options` are those of `train`, whose `tuned` option reads the file.
    """
    out, asked = Path(out), TrainSettings(**options)
    if out.exists() and not overwrite:
        raise KcnnError(f"{out} exists. Choose another --out, or add --overwrite.")
    if asked.minutes:
        raise KcnnError("Trials must be of one length to be compared. Give --steps, not --minutes.")
    if asked.good:
        raise KcnnError("A run with --good has no gamma or delta to tune. Use `kcnn train` alone.")
    if asked.freeze:
        raise KcnnError(FROZEN)
    request = read_request(planning.with_tuned(asked), devices.choose_device(asked.device))
    dataset = request.load(data)
    folds = assign_folds(dataset.corpus, FOLDS, asked.seed, MOST_LABELS)
    if (units := len(np.unique(dataset.corpus.units[folds >= 0]))) < FOLDS:
        raise KcnnError(f"Cross-validation needs {FOLDS} labelled images or groups, and there are {units}.")
    choice = choose(request, dataset, Budget(None, request.device))
    corpus, start = choice.dataset.corpus, choice.plan.training
    if start.freeze:
        raise KcnnError(f"{choice.plan.architecture} was chosen. {FROZEN}")
    prior, splits = choice.teacher.prior(start), _splits(choice)
    short = choice.plan.with_training(steps=asked.steps or min(start.steps, MOST_STEPS))
    trials: list[dict[str, float]] = []

    @cache
    def trial(learning_rate: float, gamma: float, delta: float) -> tuple[float, float]:
        """Return the error rate, and the mean hinge loss, which breaks ties."""
        ridge, head_rate = asked.ridge or RIDGE_SHARE * delta, start.head_rate * learning_rate / start.learning_rate
        plan = short.with_training(
            learning_rate=learning_rate, head_rate=head_rate, gamma=gamma, delta=delta, ridge=ridge
        )
        wrong, loss, count = 0.0, 0.0, sum(len(tested) for _, tested in splits)
        for number, (training_set, tested) in enumerate(splits, 1):
            try:
                margins = fit(plan, training_set, prior, title=f"Fold {number}").margins_of(tested)
            except DivergedError:
                log.info("Learning rate %g, gamma %g, delta %g: diverged.", learning_rate, gamma, delta)
                return np.inf, np.inf
            truth = torch.tensor(corpus.targets[tested])
            wrong += float((margins.argmax(1) != truth).sum())
            loss += float(hinge(margins, truth).sum())
        found = (learning_rate, gamma, delta, 1 - wrong / count, loss / count)
        log.info("Learning rate %g, gamma %g, delta %g: accuracy %.3f, hinge %.3f.", *found)
        trials.append(dict(zip((*planning.TUNED, "accuracy", "hinge"), found, strict=True)))
        return wrong / count, loss / count

    rate, gamma, delta = start.learning_rate, start.gamma, start.delta
    if learning_rates or gammas or deltas:
        for r, d in itertools.product(learning_rates or [rate], deltas or [delta]):
            for g in gammas or [asked.gamma or gamma * d / delta]:
                trial(r, g, d)
    else:
        rate = min((rate, rate / 3, rate * 3), key=lambda r: trial(r, gamma, delta))
        if prior.parts:
            gamma = min((gamma, gamma / 10, gamma * 10), key=lambda g: trial(rate, g, delta))
            for d in (0.02, 0.2, 1.0):  # γ moves with δ, which keeps the trace term's weight.
                trial(rate, gamma * d / delta, d)
    if not trials:
        raise KcnnError("Every trial diverged. Give lower --learning-rates or --gammas.")
    network, best = choice.plan.architecture, min(trials, key=lambda t: (-t["accuracy"], t["hinge"]))
    size = f"{network.width}x{network.height}"
    result = {"format_version": 1, "arch": network.name, "size": size, "best": best, "trials": trials}
    with atomic(out) as path:
        path.write_text(json.dumps(result, indent=1) + "\n")
    return result


def _splits(choice: Choice) -> list[tuple[TrainingSet, Indices]]:
    """Return the set to train on and the rows to test for each fold, with up to `MOST_LABELS` labels in all.

    If the teacher has tuned networks, their folds are used. A fold's teacher then has the network that never saw it.
    """
    corpus = choice.dataset.corpus
    folds = assign_folds(corpus, FOLDS, choice.plan.seed, MOST_LABELS)  # The teacher has merged more groups by now.
    data = replace(choice.training_set, targets=np.where(folds >= 0, corpus.targets, -1))
    splits = []
    for answers in choice.teacher.tuned_answers:
        left_out = answers.targets == LEFT_OUT
        fold = replace(data.leaving_out(np.flatnonzero(left_out)), teacher_targets=answers.targets)
        splits.append((fold, np.flatnonzero(left_out & (folds >= 0))))
    tests = (np.flatnonzero(folds == fold) for fold in range(folds.max() + 1))
    return splits or [(data.leaving_out(tested), tested) for tested in tests]
