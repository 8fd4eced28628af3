"""`train`, as the list of its stages. Each stage takes the values before it, and returns one immutable value."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from kcnn.hardware import explaining_gpu_memory
from kcnn.images.sources import path_of
from kcnn.settings import TrainSettings
from kcnn.stages import time_networks
from kcnn.trainer import devices, groups, progress
from kcnn.trainer.auto import inspecting, kernels, planning
from kcnn.trainer.auto.choice import Choice, choose_plan
from kcnn.trainer.auto.kernels import Downloads
from kcnn.trainer.auto.restarting import restarted_if_lossless
from kcnn.trainer.auto.teacher import POOL_LIMIT, Teacher, of_kernels, unless_guessing
from kcnn.trainer.auto.tuned import with_tuned_networks
from kcnn.trainer.budget import Budget
from kcnn.trainer.cache import space
from kcnn.trainer.data import Data, Dataset
from kcnn.trainer.judging.estimate import Measured
from kcnn.trainer.judging.validation import measure_held_out
from kcnn.trainer.judging.verdict import judge, judge_inspector
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.loop.fitting import Trained
from kcnn.trainer.report import advice, inspection, page, terminal
from kcnn.trainer.report.network import network_facts
from kcnn.trainer.request import Request
from kcnn.trainer.review import audit
from kcnn.trainer.runs import checkpoints, choices, folder, migration, results, settings
from kcnn.trainer.runs.run import Run
from kcnn.trainer.training import balanced, train_with_folds

log = logging.getLogger(__name__)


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
    out, asked = Path(out), planning.with_tuned(TrainSettings(**options))
    device = devices.choose_device(asked.device)
    budget = Budget(asked.minutes, device)
    with devices.process_group(device), progress.whole_run(budget.seconds), _exclusive(out):
        place, resumed = devices.from_first_process(lambda: folder.claim(out, resume, overwrite))
        run = _run_stages(read_request(asked, device), data, place, resumed, budget)
        if devices.rank() == 0:
            folder.promote(out)
        devices.barrier()
    return replace(run, folder=out)


def _run_stages(request: Request, data: Data, place: Path, resumed: Run | None, budget: Budget) -> Run:
    """Run every stage, and return the run in the folder `place`. `resumed` is the run that is there already, if any."""
    with progress.timed("data"):
        request = migration.request_for(resumed, request) if resumed else request
        dataset = request.load(data, resumed.recipe if resumed else None)
        recorded = settings.recorded(request, data, dataset.corpus)
    if resumed:
        settings.check_unchanged(resumed, recorded, dataset.corpus.labels)
        if resumed.finished:
            log.info("%s has already finished.", resumed.home)
            return resumed
        resumed = resumed if checkpoints.has_progress(resumed) else None
    terminal.announce_data(dataset)

    with progress.timed("prior"):
        choice = _reopen_choice(resumed, request, dataset, budget) if resumed else choose(request, dataset, budget)
        prior = choice.teacher.prior(choice.plan.training)
    terminal.announce_plan(choice)

    run = choices.new_run(place, recorded, choice)
    saved = checkpoints.Checkpoints(run, choice.teacher, prior, resumed)
    with saved.discarded_if_diverged():
        trained, measured = train_with_folds(choice, prior, saved, budget)
    if devices.rank() != 0:
        return run

    measured = measured or measure_held_out(request, choice.dataset.held_out, trained.network)
    if request.settings.good:
        assert measured
        return _finish_inspector(run, request, dataset, choice, trained, measured)
    measured, offsets = balanced(trained, measured)
    verdict = judge(request.settings, choice.teacher.mix, prior, trained, measured)
    terminal.announce_verdict(verdict, choice.teacher.mix)

    run = results.store(run, request, choice, trained, verdict, offsets, progress.stage_seconds())
    labels = audit.record(run, choice.dataset, [part.factor for part in prior.parts], measured)
    has_files = any(path_of(example.source) for example in choice.dataset.corpus.examples)
    steps = advice.next_steps(run, choice.teacher.mix, choice.race, verdict.estimate, len(labels.suspects), has_files)
    terminal.announce_steps(steps)
    page.write(run, request.settings, choice, trained, verdict, steps, network_facts(request, choice, time_networks))
    return results.complete(run)


def _finish_inspector(
    run: Run, request: Request, dataset: Dataset, choice: Choice, trained: Trained, measured: Measured
) -> Run:
    """Run the stages after training, for a run with --good."""
    verdict = judge_inspector(request.settings, choice.teacher.mix, trained, measured)
    assert verdict.limit
    terminal.announce_verdict(verdict, choice.teacher.mix)

    run = results.store(run, request, choice, trained, verdict, [], progress.stage_seconds())
    audit.record_parts(run, choice.dataset, verdict.limit)
    steps = inspection.next_steps(run, verdict.limit, dataset.corpus)
    terminal.announce_steps(steps)
    ms = network_facts(request, choice, time_networks).ms
    inspection.write(run, request.settings, dataset.corpus, trained, verdict, steps, ms)
    return results.complete(run)


def read_request(asked: TrainSettings, device: torch.device) -> Request:
    """Return the request for these settings, with the run that --init names."""
    return Request.of(asked, device, Run.open(asked.init).as_start() if asked.init else None)


def choose(request: Request, dataset: Dataset, budget: Budget) -> Choice:
    """Run the stages that choose the teacher, and then the plan."""
    if request.settings.good:
        return inspecting.choose(request, dataset, budget)
    downloads = devices.from_first_process(lambda: kernels.download(request, dataset.corpus))
    teacher = _kernel_teacher(request, dataset.sampled(POOL_LIMIT if downloads.kernels else 0), downloads, budget)
    if teacher.dataset.pool_limit and not teacher.has_earned(*downloads.kernels):
        # The pretrained models add little here, so the whole pool is worth more than they are.
        teacher = _kernel_teacher(request, dataset, Downloads(missed=teacher.mix.missed), budget)
    corpus = teacher.dataset.corpus
    if summary := groups.summary(corpus):
        log.info("%s", summary)

    training_set = TrainingSet(corpus, corpus.targets, request.device, request.earlier)
    if request.chooses_teacher:
        teacher = unless_guessing(with_tuned_networks(request, teacher, training_set, budget))
    choice = choose_plan(request, teacher, training_set, budget, time_networks)
    return restarted_if_lossless(choice, request.settings, dataset)


def _kernel_teacher(request: Request, dataset: Dataset, downloads: Downloads, budget: Budget) -> Teacher:
    """Run the stages that give a teacher of kernels: the features, the groups, and the mix."""
    features = kernels.compute_features(request, dataset, downloads, budget)
    units = devices.from_first_process(lambda: groups.merge_similar(dataset.corpus, features.embeddings()))
    return of_kernels(request, dataset.with_units(units), features, budget)


def _reopen_choice(resumed: Run, request: Request, dataset: Dataset, budget: Budget) -> Choice:
    """Return the choice that a resumed run made. Format version 1 stored none, so the choice is made again."""
    if resumed.plan is None:
        return migration.choice_for(resumed, choose(request, dataset, budget))
    return choices.reopen(migration.with_current_race(migration.with_current_plan(resumed)), request, dataset)


@contextmanager
def _exclusive(out: Path) -> Iterator[None]:
    """Have the first process lock the run folder and trim the cache. The other processes log only errors."""
    with ExitStack() as stack:
        if devices.rank() == 0:
            stack.enter_context(folder.locked(out))
            stack.enter_context(space.within_limit())
        else:
            logger = logging.getLogger("kcnn")
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
