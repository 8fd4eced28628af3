"""`tune`: the paper's 5-fold cross-validation of the learning rate and γ, and of δ too."""

import itertools
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from kcnn.errors import KcnnError
from kcnn.files import atomic
from kcnn.settings import TrainSettings
from kcnn.trainer import defaults, devices, head, loop, pilot
from kcnn.trainer.batches import LEFT_OUT
from kcnn.trainer.data import Corpus
from kcnn.trainer.fitting import Data, Task, assemble, margins_of
from kcnn.trainer.objective import hinge

log = logging.getLogger(__name__)

FOLDS = 5
MOST_LABELS = 500
MOST_STEPS = 400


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
    task = Task.of(data, asked, devices.choose_device(asked.device))
    corpus, prior = task.corpus, task.prior(partial(pilot.outdoes, task))
    folds = deal(corpus, asked.seed)
    start = replace(task.settings, steps=asked.steps or min(task.settings.steps or MOST_STEPS, MOST_STEPS))
    trials: list[dict[str, float]] = []

    @cache
    def trial(learning_rate: float, gamma: float, delta: float) -> tuple[float, float]:
        """The error rate and the mean hinge loss, which breaks ties."""
        ridge = asked.ridge or defaults.RIDGE_SHARE * delta
        settings = replace(start, learning_rate=learning_rate, gamma=gamma, delta=delta, ridge=ridge)
        wrong, loss, count = 0.0, 0.0, int((folds >= 0).sum())
        for fold in range(FOLDS):
            tested = folds == fold
            targets = np.where(tested, LEFT_OUT, np.where(folds >= 0, corpus.targets, -1))
            learner, batches, stepper = assemble(task, prior, targets, settings)
            try:
                loop.run_steps(stepper, loop.Position(), steps=settings.steps, title=f"Fold {fold + 1}")
            except loop.DivergedError:
                log.info("Learning rate %g, gamma %g, delta %g: diverged.", learning_rate, gamma, delta)
                return np.inf, np.inf
            if settings.optimizer == "minibatch":
                head.refit(learner.network, batches)
            margins, truth = margins_of(learner.network, corpus.pixels[tested]), torch.tensor(corpus.targets[tested])
            wrong += float((margins.argmax(1) != truth).sum())
            loss += float(hinge(margins, truth).sum())
        found = (learning_rate, gamma, delta, 1 - wrong / count, loss / count)
        log.info("Learning rate %g, gamma %g, delta %g: accuracy %.3f, hinge %.3f.", *found)
        trials.append(dict(zip((*defaults.TUNED, "accuracy", "hinge"), found, strict=True)))
        return wrong / count, loss / count

    assert start.learning_rate and start.gamma and start.delta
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
    result = {"format_version": 1, "best": min(trials, key=lambda t: (-t["accuracy"], t["hinge"])), "trials": trials}
    with atomic(out) as path:
        path.write_text(json.dumps(result, indent=1) + "\n")
    return result


def deal(corpus: Corpus, seed: int) -> NDArray[np.int64]:
    """[m]: each image's fold, or -1. Classes are spread evenly over the folds, and a group stays in one."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(corpus.targets >= 0))
    place = np.empty(len(rows), np.int64)
    for label in np.unique(corpus.targets[rows]):
        members = corpus.targets[rows] == label
        place[members] = np.arange(members.sum())
    rows = rows[np.argsort(place, kind="stable")[:MOST_LABELS]]
    units: dict[object, int] = {}
    folds = np.full(len(corpus), -1)
    for row in rows[np.argsort(corpus.targets[rows], kind="stable")]:
        folds[row] = units.setdefault(corpus.examples[row].group or row, len(units)) % FOLDS
    if len(units) < FOLDS:
        raise KcnnError(f"Cross-validation needs {FOLDS} labelled images or groups, and there are {len(units)}.")
    return folds
