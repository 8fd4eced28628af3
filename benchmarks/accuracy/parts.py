"""What each part of `auto` is worth: python -m benchmarks.accuracy.parts SETS [--data FOLDER].

Each part is switched off in turn, wherever that changes the run. The networks are scored on a third of the unlabelled
images in `train/`, which none of them trains on. No test image is used, because the table decides which parts stay.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import torch

from benchmarks import splits
from benchmarks.accuracy.cells import Cell, Figures, Results, fill
from benchmarks.accuracy.suite import DRAWS, LABELS, draw
from benchmarks.reporting import RESULTS
from benchmarks.sources import Sources
from benchmarks.splits import Split
from kcnn.settings import TrainSettings
from kcnn.stages import time_networks
from kcnn.trainer.auto import choice, kernels, picking, planning
from kcnn.trainer.auto import teacher as teachers
from kcnn.trainer.auto.budget import Budget
from kcnn.trainer.auto.teacher import Teacher
from kcnn.trainer.loop.data import LEFT_OUT, Indices
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.regression import class_weights
from kcnn.trainer.task import Task

CPU = torch.device("cpu")
DIGITS = 8000
"""A set of this size gets both views and self-training, which none of the ten sets is large enough for."""
Arm = tuple[Teacher, Plan]


def _default_arms(task: Task) -> Iterator[tuple[str, Arm]]:
    """Yield the default run, and then the run without each part that it uses."""
    budget = Budget(None, CPU)
    teacher = untuned = teachers.of_kernels(task, budget)
    if teacher.is_doubtful:
        teacher = teachers.with_tuned(teacher, choice._plan_to_tune(teacher), budget)
    plan, scores = choice._raced(teacher, budget, time_networks)
    yield "default", (teacher, plan)
    yield "another seed", (teacher, replace(plan, seed=plan.seed + 1))
    if teacher.opinions:
        yield "tuned teacher", (untuned, choice._raced(untuned, budget, time_networks)[0])
    if scores and (first := picking.pick([replace(s, rounds=s.rounds[:1]) for s in scores])) is not None:
        networks = {
            str(r.architecture): r.architecture for r in picking.rungs(task.settings, choice._findings(teacher))
        }
        if first.network != str(plan.architecture):
            other = planning.plan_for(task.settings, choice._facts(teacher), networks[first.network])
            yield "second round", (teacher, other)
    if plan.region_weight and teacher.task.prior(plan).regions is not None:
        yield "region targets", (teacher, replace(plan, region_weight=0.0))
    offered = {name: teacher.task.kernel(name) for name in untuned.mix.candidates}
    hand_made = [name for name, kernel in offered.items() if not kernel.pretrained]
    for name, dropped in {"hand-made kernels": hand_made, **{name: [name] for name in hand_made}}.items():
        if set(dropped) & set(teacher.mix.weights):
            mix = kernels.mix(teacher.task, {key: kernel for key, kernel in offered.items() if key not in dropped})
            yield name, (replace(teacher, mix=mix), replace(plan, kernels=mix.weights))


def _named_arms(task: Task) -> Iterator[tuple[str, Arm]]:
    """Yield the run of one named network, and then the run without each part of its recipe."""
    chosen = choice.choose(task, Budget(None, CPU), time_networks)
    teacher, plan = Teacher(chosen.task, teachers.Structure(), kernels.Mix(), (), chosen.opinions), chosen.plan
    yield "default", (teacher, plan)
    for name, other in {
        "blends": replace(plan, blends=False),
        "views": replace(plan, views=1),
        "self-training": replace(plan, self_training=False),
    }.items():
        if other != plan:
            yield name, (teacher, other)


def _validation_rows(task: Task, truth: Indices) -> Indices:
    """Return a third of each class's unlabelled images, a group at a time. Groups without a label come first."""
    targets, groups = task.corpus.targets, task.corpus.units
    order = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
    rows = np.lexsort([order, np.isin(groups, groups[targets >= 0])])
    classes = (rows[(targets[rows] < 0) & (truth[rows] == label)] for label in np.unique(truth))
    return np.sort(np.concatenate([members[: len(members) // 3] for members in classes]))


def measure(split: Split, settings: TrainSettings) -> Figures:
    task = Task.of(split.training(), settings, CPU)
    labels = {example.name: str(example.label) for example in split.labelled + split.unlabelled}
    arms = {}
    for name, (teacher, plan) in (_default_arms if task.chooses else _named_arms)(task):
        task, corpus = teacher.task, teacher.task.corpus
        truth = np.array([corpus.labels.index(labels[example.name]) for example in corpus.examples])
        rows, targets = _validation_rows(task, truth), corpus.targets.copy()
        targets[rows] = LEFT_OUT
        started, prior = time.process_time(), task.prior(plan, teacher.opinions)
        answers = {
            "accuracy": fit(plan, task.data(plan.architecture, targets), prior).margins_of(rows),
            "teacher_accuracy": prior.logits(corpus.targets, len(corpus.labels), rows),
        }
        weights = class_weights(truth[rows])
        arms[name] = {
            **{key: float((each.argmax(1).numpy() == truth[rows]) @ weights) for key, each in answers.items()},
            "network": str(plan.architecture),
            "kernels": {kernel: round(weight, 2) for kernel, weight in plan.kernels.items()},
            "training_seconds": round(time.process_time() - started),
        }
    return {"arms": arms, "scored": len(rows)}


def _of_set(folder: Path, settings: TrainSettings, seed: int, _: Path) -> Figures:
    return measure(draw(folder, seed), settings)


def _of_digits(sources: Sources, seed: int, _: Path) -> Figures:
    digits = splits.keep_labels(splits.mnist(sources.mnist, 60_000).labelled, DIGITS // 10, 0).labelled
    return measure(splits.keep_labels(digits, LABELS, seed), TrainSettings(arch="compact", pretrained=False))


def main(sets: Path, /, *, data: Path | None = None, only: str = "", results: Path | None = None) -> None:
    """Measure the rows that the results file lacks.

    Args:
        sets: A folder of data sets, each with train/CLASS/ and test/CLASS/.
        data: A folder that holds mnist/. Without it the digits are downloaded.
        only: A regular expression for the rows to measure, whose names are like flowers/default.
        results: Another results file.
    """
    cells = [Cell("mnist/compact", partial(_of_digits, Sources(data)), DRAWS)]
    for folder in sorted(path.parent for path in sets.glob("*/train")):
        for column, arch in (("default", "auto"), ("mobile-small", "mobile-small")):
            cells.append(Cell(f"{folder.name}/{column}", partial(_of_set, folder, TrainSettings(arch=arch)), DRAWS))
    fill(cells, Results(results or RESULTS / "parts.json"), only, None)


if __name__ == "__main__":
    cyclopts.run(main)
