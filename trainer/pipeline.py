"""`train`: data, plan, steps, cross-validation and the run folder, in that order."""

import json
import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from torch import Tensor

from kcnn.errors import KcnnError
from kcnn.hardware import explaining_gpu_memory
from kcnn.settings import TrainSettings
from kcnn.stages import time_networks
from kcnn.trainer import devices, progress
from kcnn.trainer.auto import choice, planning
from kcnn.trainer.auto.budget import Budget
from kcnn.trainer.cache import space
from kcnn.trainer.judging.estimate import Measured
from kcnn.trainer.judging.validation import CrossValidation, measure_held_out
from kcnn.trainer.loop.fitting import Fit, fit
from kcnn.trainer.loop.state import State, progress_of
from kcnn.trainer.networks.network import Network
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.report import terminal
from kcnn.trainer.runs import finishing, folder, migration, teaching
from kcnn.trainer.runs.run import Run
from kcnn.trainer.task import Data, Task

log = logging.getLogger(__name__)

SCORED = 300


@explaining_gpu_memory(
    "Then add --resume to go on, which also works with --device cpu. "
    "Or start anew with --overwrite and a lower --batch-size, --size or --landmarks."
)
def train(data: Data, out: Path | str, *, resume: bool = False, overwrite: bool = False, **options: Any) -> Run:
    """Train a classifier and write the run folder `out`.

    Args:
        data: A folder of class folders, a table of labels, a folder of IDX files, or a list of `kcnn.datasets.Example`.
        out: The run folder.
        resume: Go on from `out`'s checkpoint, if it has one. Data and options must be as they were.
        overwrite: Replace the run in `out`, which stays usable until the new one is complete.
        options: The flags of `kcnn train`, as in `kernel="spm", steps=2000`. A kernel may also be a function of two
            uint8 arrays of images, [i, H, W, C] and [j, H, W, C], that returns their similarities [i, j].
    """
    out, settings = Path(out), planning.with_tuned(TrainSettings(**options))
    device = devices.choose_device(settings.device)
    budget = Budget(settings.minutes, device)
    with (
        devices.process_group(device),
        _first_process_speaks(),
        progress.whole_run(budget.seconds),
        ExitStack() as lock,
    ):
        if devices.rank() == 0:
            lock.enter_context(folder.locked(out))
            lock.enter_context(space.within_limit())
        place, earlier = devices.from_first_process(lambda: folder.claim(out, resume, overwrite))
        seconds: dict[str, float] = {}
        with _timed(seconds, "data"):
            task = Task.of(data, settings, device, begun=earlier)
        if earlier:
            _check_same(earlier, data, task)
            if earlier.finished:
                log.info("%s has already finished.", out)
                return earlier
        terminal.announce_data(task)
        with _timed(seconds, "prior"):
            task, run, plan, prior, state = _begin(place, earlier, data, task, budget)
        terminal.announce_plan(run, plan, task)

        with folder.discarded_if_diverged(run):
            trained, measured = _train(run, plan, task, prior, state, budget, seconds)
        run.metrics |= {"device": device.type, "seconds": {**seconds, "training": trained.position.seconds}}
        if devices.rank() == 0:
            finishing.finish(run, plan, task, prior, trained, measured, title=out.name)
            folder.promote(out)
        devices.barrier()
    run.folder = out
    return run


def _begin(
    place: Path, earlier: Run | None, data: Data, task: Task, budget: Budget
) -> tuple[Task, Run, Plan, Prior, State | None]:
    """The task for the chosen network, the run and its plan, the prior, and the checkpoint to go on from."""
    state = earlier.read("checkpoint") if earlier and earlier.path("checkpoint").exists() else None
    if earlier and earlier.plan and state:
        plan = migration.plan_of(earlier, discard=devices.rank() == 0)
        task, opinions = teaching.restore(earlier, task.sampled(plan.most_pool))
        prior = task.prior(plan, opinions)
        return task.with_network(plan.architecture), earlier, plan, prior, migration.state_for(earlier, prior, state)

    chosen = choice.choose(task, budget, time_networks)
    plan = migration.plan_for(earlier, chosen.plan, state) if earlier and state else chosen.plan
    prior, task = chosen.task.prior(plan, chosen.opinions), chosen.task.with_network(plan.architecture)
    settings = _recorded(data, task) | planning.resolved(plan, task.settings)
    run = Run(place, task.corpus.labels, task.corpus.recipe, plan.architecture, settings, chosen.metrics)
    run.plan = plan.to_dict()
    if devices.rank() == 0:
        for name in ("folds",) if state else ("checkpoint", "folds"):  # --resume must not load an older run's.
            run.path(name).unlink(missing_ok=True)
    devices.barrier()
    return task, run, plan, prior, migration.state_for(earlier, prior, state) if earlier and state else None


def _train(
    run: Run, plan: Plan, task: Task, prior: Prior, state: State | None, budget: Budget, seconds: dict[str, float]
) -> tuple[Fit, Measured | None]:
    """The half that the folds share, the folds, and the rest of the run. Each part goes on where it was stopped."""
    held_out, validation = task.held_out, CrossValidation.of(plan, task)

    def save(name: str, tensors: State) -> None:
        if devices.rank() == 0:
            run.save()  # First, so that the folder is known for a run's.
            teaching.keep(run, task, prior.opinions)
            run.write(name, tensors)

    def score(network: Network) -> float:
        rows = slice(None, None, math.ceil(len(held_out) / SCORED))
        return float((network.margins_of(held_out.pixels[rows]).argmax(1).numpy() == held_out.targets[rows]).mean())

    margins: dict[str, Tensor] = run.read("folds") if run.path("folds").exists() else {}
    if progress_of(state) > validation.branch and len(margins) < len(validation.folds):
        validation = validation.unshared()  # The checkpoint has seen every label.
    folds_left = validation.fold_share * (len(validation.folds) - len(margins))
    progress.expect(progress.work_of(plan) * (1 - progress_of(state) + folds_left))
    watch: dict[str, Any] = {
        "score": score if len(held_out) else None,
        "checkpoint": lambda trained: save("checkpoint", trained.state()),
    }

    if (done := progress_of(state)) < validation.branch:
        allowed = budget.allowance((validation.branch - done) / (1 - done + folds_left))
        shared = task.data(plan.architecture, validation.shared_targets)
        state = fit(plan, shared, prior, start=state, until=validation.branch, seconds=allowed, **watch).state()
    with _timed(seconds, "folds"):
        for fold in range(len(margins), len(validation.folds)):
            allowed = budget.allowance(validation.fold_share / (1 - progress_of(state) + folds_left + 1e-9))
            margins[str(fold)] = validation.run_fold(fold, prior, state if validation.branch else None, allowed)
            folds_left -= validation.fold_share
            save("folds", margins)
    everything = task.data(plan.architecture, task.corpus.targets)
    trained = fit(plan, everything, prior, start=state, seconds=budget.allowance(1), **watch)
    if validation.folds:
        rounds = next((s["rounds"] for s in run.metrics.get("race", ()) if s["network"] == str(plan.architecture)), [0])
        answers = [margins[str(fold)] for fold in range(len(margins))]
        return trained, validation.measured(prior, answers, rounds[-1] - rounds[0])
    return trained, measure_held_out(trained.network, task)


def _recorded(data: Data, task: Task) -> dict[str, Any]:
    """The settings that were asked for, as JSON holds them, with where the data was and a hash of it."""
    values = {field.name: getattr(task.settings, field.name) for field in fields(TrainSettings)}
    values["arch"] = "auto" if task.chooses else task.architecture.name
    values["kernel"] = [*task.kernels] or task.settings.kernel
    values["data"] = Path(data) if isinstance(data, Path | str) else None
    values["data_hash"] = task.digest
    recorded: dict[str, Any] = json.loads(json.dumps(values, default=lambda path: str(path.absolute())))
    return recorded


def _check_same(earlier: Run, data: Data, task: Task) -> None:
    """Refuse to resume with other data or flags. A flag that is left open takes the value that it had."""
    free = ("device", "data", "unlabeled", "more_labels", "images", "tuned")  # Files may move: content is compared.
    changes = [
        "the images or labels" if name == "data_hash" else f"--{name.replace('_', '-')} (it was {was})"
        for name, value in _recorded(data, task).items()
        if name not in free and (was := earlier.settings.get(name, value)) != value
        if value is not None or name not in planning.OPEN
    ]
    if earlier.labels != task.corpus.labels:
        changes.append("the names of the classes")
    if changes:
        changed = ", ".join(changes)
        raise KcnnError(
            f"{earlier.folder} cannot resume, since these changed: {changed}. Or start anew with --overwrite."
        )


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
