"""`train`: data, prior, steps, calibration and the run folder, in that order."""

import hashlib
import json
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kcnn.datasets.example import counted
from kcnn.errors import KcnnError
from kcnn.settings import TrainSettings
from kcnn.trainer import calibration, devices, head, loop, pilot, report
from kcnn.trainer.batches import Batches
from kcnn.trainer.data import Corpus
from kcnn.trainer.fitting import Data, Task, accuracy_of, assemble, margins_of
from kcnn.trainer.learner import Learner
from kcnn.trainer.priors.builder import name_of
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.run import Run

log = logging.getLogger(__name__)

SAMPLES = 256
SCORED = 300


def train(data: Data, out: Path | str, *, resume: bool = False, overwrite: bool = False, **options: Any) -> Run:
    """Train a classifier and write the run folder `out`.

    Args:
        data: A folder of class folders, a CSV, a folder of IDX files, or a list of `kcnn.datasets.Example`.
        out: The run folder.
        resume: Go on from `out`'s checkpoint, if it has one. Data and options must be as they were.
        overwrite: Replace the run in `out`.
        options: The flags of `kcnn train`, as in `kernel="spm", steps=2000`. A kernel may also be a function of two
            uint8 arrays of images, [i, H, W, C] and [j, H, W, C], that returns their similarities [i, j].
    """
    out, settings = Path(out), TrainSettings(**options)
    earlier = _claim(out, resume, overwrite)
    if earlier:  # It goes on with the defaults of the version that started it.
        names = ("augment", "views") if settings.minutes else ("augment", "views", "steps")
        settings = replace(settings, **{name: getattr(settings, name) or earlier.settings[name] for name in names})
    device = devices.choose_device(settings.device)
    seconds: dict[str, float] = {}
    with devices.process_group(device), _first_process_speaks():
        with _timed(seconds, "data"):
            task = Task.of(data, settings, device)
        corpus, held_out, settings = task.corpus, task.held_out, task.settings
        if settings.target_precision and not len(held_out):
            raise KcnnError("--target-precision needs held-out labels. Add a val folder, or --validation 0.2.")
        run = Run(out, corpus.labels, corpus.recipe, task.architecture, _recorded(data, task))
        if earlier:
            _check_same(earlier, run)
            if earlier.finished:
                log.info("%s has already finished.", out)
                return earlier
        _announce(task)
        resuming = earlier is not None and run.path("checkpoint").exists()
        with _timed(seconds, "prior"):
            prior = _resumed_prior(task, run) if resuming else task.prior(partial(pilot.outdoes, task))
        learner, batches, stepper = assemble(task, prior, corpus.targets, settings)

        def checkpoint(at: loop.Position) -> None:
            if devices.rank() == 0:
                run.save()  # First, so that a run being replaced is never taken for finished.
                loop.save_checkpoint(run, learner, stepper, at)

        def score() -> float:
            rows = slice(None, None, math.ceil(len(held_out) / SCORED) or 1)
            return accuracy_of(learner.network, held_out.pixels[rows], held_out.targets[rows])

        at = loop.Position()
        if resuming:
            at = loop.load_checkpoint(run, learner, stepper)
            log.info("Resuming from step %d.", at.step)
        else:  # That of a run being replaced must never be resumed as this one's.
            run.path("checkpoint").unlink(missing_ok=True)
        with devices.seeded(settings.seed):
            at = loop.run_steps(
                stepper,
                at,
                steps=settings.steps,
                seconds=_seconds_left(settings, sum(seconds.values())),
                score=score,
                checkpoint=checkpoint,
            )
        run.metrics = {
            "labelled": learner.objective.n,
            "images": len(corpus),
            "steps": at.step,
            "device": device.type,
            "seconds": {**seconds, "training": at.seconds},
            "prior": {
                "weights": {part.name: part.weight for part in prior.parts},
                "accuracy": prior.accuracy,
                "candidates": prior.candidates,
            },
            "history": at.curves(),
        }
        if devices.rank() == 0:
            _finish(run, learner, batches, task)
        devices.barrier()
    return run


def _claim(out: Path, resume: bool, overwrite: bool) -> Run | None:
    """The run to resume, if any. Refuses to write where something would be lost."""
    if resume and overwrite:
        raise KcnnError("Give --resume or --overwrite, not both.")
    if (out / "run.json").exists():
        if not (resume or overwrite):
            raise KcnnError(f"{out} holds a run already. Choose another --out, or add --resume or --overwrite.")
        return Run.open(out, unfinished=True) if resume else None
    if out.exists() and (not out.is_dir() or any(out.glob("[!.]*"))):
        raise KcnnError(f"{out} exists and is not a run folder. Choose another --out.")
    return None


def _recorded(data: Data, task: Task) -> dict[str, Any]:
    """The resolved settings as JSON holds them, with where the data was and a hash of it."""
    values = {field.name: getattr(task.settings, field.name) for field in fields(TrainSettings)}
    values["kernel"] = [name_of(spec) for spec in task.settings.kernel]
    values["data"] = Path(data) if isinstance(data, Path | str) else None
    values["data_hash"] = hashlib.sha256(task.corpus.digest.encode() + task.corpus.targets.tobytes()).hexdigest()
    recorded: dict[str, Any] = json.loads(json.dumps(values, default=lambda path: str(path.absolute())))
    return recorded


def _check_same(earlier: Run, run: Run) -> None:
    free = ("device", "data", "unlabeled", "more_labels", "tuned")  # Files may move: their content is compared.
    changes = [
        "the images or labels" if name == "data_hash" else f"--{name.replace('_', '-')} (it was {was})"
        for name, value in run.settings.items()
        if name not in free and (was := earlier.settings.get(name, value)) != value
    ]
    if changes or earlier.architecture.to_dict()["layers"] != run.architecture.to_dict()["layers"]:
        changed = ", ".join(changes) or "the network"
        raise KcnnError(f"{run.folder} cannot resume, since these changed: {changed}. Or start anew with --overwrite.")


def _resumed_prior(task: Task, run: Run) -> Prior:
    """The prior that the checkpoint was trained on: none, the condensed one, or an earlier version's whole U."""
    p = run.read("checkpoint")["objective.alpha"].shape[1]
    prior = task.prior(lambda rows, accuracy: p == 0)
    return replace(prior, projection=None) if p > prior.p else prior


def _announce(task: Task) -> None:
    corpus, recipe = task.corpus, task.corpus.recipe
    labelled = int((corpus.targets >= 0).sum())
    log.info(
        "%d classes: %s with labels, %s without, %s held out. Training %s at %d x %d on the %s.",
        len(corpus.labels),
        counted(labelled),
        f"{len(corpus) - labelled:,}",
        f"{len(task.held_out):,}",
        task.architecture.name,
        recipe.width,
        recipe.height,
        "GPU" if task.device.type == "cuda" else "CPU",
    )


def _seconds_left(settings: TrainSettings, spent: float) -> float | None:
    if settings.minutes is None:
        return None
    budget = 60 * settings.minutes
    if spent > 0.7 * budget:
        log.warning("Reading the images and computing the prior took %.0f s, so this run will pass its budget.", spent)
    return max(0.95 * budget - spent, 0.25 * budget)


def _finish(run: Run, learner: Learner, batches: Batches, task: Task) -> None:
    """Solve for β and calibrate, then write the files of a finished run; run.json last."""
    network, held_out = learner.network, task.held_out
    if task.settings.optimizer == "minibatch":
        head.refit(network, batches)
    margins = None
    if len(held_out):
        margins = margins_of(network, held_out.pixels)
        temperature = calibration.fit_temperature(margins, torch.tensor(held_out.targets))
        run.threshold = calibration.choose_threshold(margins, held_out, temperature, task.settings.target_precision)
        run.metrics["held_out"] = figures = calibration.assess(margins, held_out, temperature, run.threshold)
        log.info(
            "Accuracy on %s held out: %.1f%% (95%% interval %.1f to %.1f). Calibration error: %.1f%%, from %.1f%%.",
            counted(len(held_out)),
            *(100 * value for value in (figures["accuracy"], *figures["interval"])),
            *(100 * figures[key] for key in ("expected_calibration_error", "calibration_error_before")),
        )
    else:
        temperature = calibration.temperature_without_holdout(network, batches)
        log.info("No labels were held out, so accuracy is not measured and scores are only rough: see --validation.")
    network.temperature.fill_(temperature)
    run.metrics["temperature"] = temperature
    run.write("weights", learner.state_dict())
    run.write("samples", _samples(held_out, task.corpus))
    run.finished = True
    report.write(run, network, held_out, margins)
    run.save()


def _samples(*corpora: Corpus) -> dict[str, torch.Tensor]:
    images, targets, room = [], [], SAMPLES
    for corpus in corpora:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(corpus.targets >= 0))[:room]
        images.append(corpus.pixels[rows])
        targets.append(corpus.targets[rows])
        room -= len(rows)
    return {"images": torch.tensor(np.concatenate(images)), "targets": torch.tensor(np.concatenate(targets))}


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    seconds[stage] = time.monotonic() - started


@contextmanager
def _first_process_speaks() -> Iterator[None]:
    logger = logging.getLogger("kcnn")
    level = logger.level
    logger.setLevel(logging.ERROR if devices.rank() else level)
    try:
        yield
    finally:
        logger.setLevel(level)
