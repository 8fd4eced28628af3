"""What each part of `auto` is worth: python -m benchmarks.accuracy.parts SETS [--data FOLDER].

Each part is switched off in turn, wherever that changes the run. The networks are scored on a third of the unlabelled
images in `train/`, which none of them trains on. No test image is used, because the table decides which parts stay.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import cyclopts
import numpy as np
import torch

from benchmarks import splits
from benchmarks.accuracy.cells import Cell, Figures, Results, fill
from benchmarks.accuracy.suite import DRAWS, LABELS, draw
from benchmarks.reporting import RESULTS, table, update_page
from benchmarks.sources import Sources
from benchmarks.splits import Split
from kcnn.settings import TrainSettings
from kcnn.stages import time_networks
from kcnn.trainer.auto import kernels, race
from kcnn.trainer.auto.choice import Choice, choose_plan
from kcnn.trainer.auto.teacher import Teacher, of_kernels
from kcnn.trainer.budget import Budget
from kcnn.trainer.data import Corpus
from kcnn.trainer.data.targets import LEFT_OUT, Indices, class_weights
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.pipeline import choose
from kcnn.trainer.plan import Plan
from kcnn.trainer.request import Request

CPU = torch.device("cpu")
DIGITS = 8000
"""A set of this size gets self-training. The ten sets are too small for that, and for views, which Caltech101 gets."""
RECIPE_PARTS: dict[str, dict[str, Figures]] = {
    "compact": {
        "region targets": {"region_weight": 0.0},
        "views": {"views": 1},
        "self-training": {"self_training": False},
    },
    "mobile-small": {"blends": {"blends": False}},
}
"""For each network that is tried by name, the optional parts of its recipe and the change that switches each off."""
NOISE = "Change from another seed"
Arm = tuple[Teacher, Plan]


def _default_arms(request: Request, choice: Choice) -> Iterator[tuple[str, Arm]]:
    """Yield the default run without each part that it uses. The network stays, unless the part helps to choose it."""
    teacher, plan, budget = choice.teacher, choice.plan, Budget(None, CPU)
    data = replace(choice.training_set, corpus=teacher.dataset.corpus)
    yield "another seed", (teacher, replace(plan, seed=plan.seed + 1))
    if teacher.tuned_answers:
        untuned = of_kernels(request, teacher.dataset, teacher.features, budget)
        yield "tuned teacher", (untuned, choose_plan(request, untuned, data, budget, time_networks).plan)
    if choice.race:
        with mock.patch.object(race, "ROUNDS", race.ROUNDS[:1]):
            first = choose_plan(request, teacher, data, budget, time_networks).plan
        if first.architecture != plan.architecture:
            yield "second round", (teacher, first)
    if teacher.prior(plan.training).regions is not None:
        yield "region targets", (teacher, plan.with_training(region_weight=0.0))
    hand_made = [name for name, kernel in teacher.features.kernels.items() if not kernel.pretrained]
    for name, dropped in {"hand-made kernels": hand_made, **{name: [name] for name in hand_made}}.items():
        others = {key: kernel for key, kernel in teacher.features.kernels.items() if key not in dropped}
        if others and set(dropped) & set(teacher.mix.weights):
            weights = kernels.mix(replace(teacher.features, kernels=others), data.corpus, automatic=True).weights
            yield name, (replace(teacher, mix=replace(teacher.mix, weights=weights)), plan)


def _recipe_arms(choice: Choice) -> Iterator[tuple[str, Arm]]:
    """Yield the run without each optional part of its training recipe."""
    teacher, plan = choice.teacher, choice.plan
    prior = teacher.prior(plan.training)  # The teacher may have no targets for the views or regions of the plan.
    plan = plan.with_training(
        views=prior.views, region_weight=plan.training.region_weight * (prior.regions is not None)
    )
    for name, off in RECIPE_PARTS[plan.architecture.name].items():
        if plan.with_training(**off) != plan:
            yield name, (teacher, plan.with_training(**off))


def _validation_rows(corpus: Corpus, truth: Indices) -> Indices:
    """Return a third of each class's unlabelled images, a group at a time. Groups without a label come first."""
    targets, groups = corpus.targets, corpus.units
    order = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
    rows = np.lexsort([order, np.isin(groups, groups[targets >= 0])])
    classes = (rows[(targets[rows] < 0) & (truth[rows] == label)] for label in np.unique(truth))
    return np.sort(np.concatenate([members[: len(members) // 3] for members in classes]))


def measure(split: Split, settings: TrainSettings) -> Figures:
    request = Request.of(settings, CPU)
    choice = choose(request, request.load(split.training()), Budget(None, CPU))
    corpus, labels = choice.dataset.corpus, {each.name: str(each.label) for each in split.labelled + split.unlabelled}
    truth = np.array([corpus.labels.index(labels[example.name]) for example in corpus.examples])
    rows, targets = _validation_rows(corpus, truth), corpus.targets.copy()
    targets[rows] = LEFT_OUT
    others = _default_arms(request, choice) if request.chooses_network else _recipe_arms(choice)
    arms, weights = {}, class_weights(truth[rows])
    for name, (teacher, plan) in [("default", (choice.teacher, choice.plan)), *others]:
        started, prior = time.process_time(), teacher.prior(plan.training)
        answers = {
            "accuracy": fit(plan, replace(choice.training_set, targets=targets), prior).margins_of(rows),
            "teacher_accuracy": prior.logits(corpus.targets, len(corpus.labels), rows),
        }
        arms[name] = {
            **{key: float((each.argmax(1).numpy() == truth[rows]) @ weights) for key, each in answers.items()},
            "network": str(plan.architecture),
            "kernels": {kernel: round(weight, 2) for kernel, weight in teacher.mix.weights.items()},
            "training_seconds": round(time.process_time() - started),
        }
    return {"arms": arms, "scored": len(rows)}


def _of_set(folder: Path, settings: TrainSettings, seed: int, _: Path) -> Figures:
    return measure(draw(folder, seed), settings)


def _of_digits(sources: Sources, seed: int, _: Path) -> Figures:
    digits = splits.keep_labels(splits.mnist(sources.mnist, 60_000).labelled, DIGITS // 10, 0).labelled
    return measure(splits.keep_labels(digits, LABELS, seed), TrainSettings(arch="compact", pretrained=False))


def _of_photos(sources: Sources, seed: int, _: Path) -> Figures:
    photos = splits.caltech101(sources.caltech101).labelled
    return measure(splits.keep_labels(photos, LABELS, seed), TrainSettings(arch="compact", pretrained=False))


def gains(cells: dict[str, Figures]) -> dict[str, dict[str, float]]:
    """Return the points of accuracy that each part adds, by part and then by set, as a mean over the draws.

    The reference is the mean of the default's seeds. A part gains 0 on a draw that does not use it.
    """
    found: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for name, cell in cells.items():
        draws, (data_set, column) = cell["seeds"].values(), name.split("/")
        network = "" if column == "default" else f", `{column}`"
        for figures in draws:
            accuracy = {arm: 100 * each["accuracy"] for arm, each in figures["arms"].items()}
            seeds = [accuracy.pop(arm) for arm in ("default", "another seed") if arm in accuracy]
            if len(seeds) == 2:
                found[NOISE][data_set] += abs(seeds[0] - seeds[1]) / len(draws)
            for part, without in accuracy.items():
                found[part + network][data_set] += (statistics.mean(seeds) - without) / len(draws)
    return found


def publish(store: Results) -> None:
    """Write the table into the docs. It leaves out the sets that lack a draw."""
    found = gains({name: cell for name, cell in store.read().items() if len(cell["seeds"]) == DRAWS})
    sets = sorted({name for by_set in found.values() for name in by_set})

    def row(part: str) -> list[str]:
        form = ".1f" if part == NOISE else "+.1f"
        return [part, *(format(found[part][name], form) if name in found[part] else "" for name in sets)]

    rows = map(row, sorted(found, key=lambda part: (part == NOISE, -max(found[part].values()))))
    markdown = table(["Part", *(f"`{name}`" for name in sets)], rows)
    update_page("docs/results.md", "parts", f"{markdown}\n\n{store.origin()}")


def main(sets: Path, /, *, data: Path | None = None, only: str = "", results: Path | None = None) -> None:
    """Measure the rows that the results file lacks, then write the table into the docs.

    Args:
        sets: A folder of data sets, each with train/CLASS/ and test/CLASS/.
        data: A folder that holds mnist/ and caltech101/. Without it they are downloaded.
        only: A regular expression for the rows to measure, whose names are like flowers/default.
        results: Another results file. The docs are then left alone.
    """
    larger = {"mnist/compact": _of_digits, "caltech101/compact": _of_photos}
    cells = [Cell(name, partial(measure_set, Sources(data)), DRAWS) for name, measure_set in larger.items()]
    for folder in sorted(path.parent for path in sets.glob("*/train")):
        for column, arch in {"default": "auto", **{name: name for name in RECIPE_PARTS}}.items():
            cells.append(Cell(f"{folder.name}/{column}", partial(_of_set, folder, TrainSettings(arch=arch)), DRAWS))
    store = Results(results or RESULTS / "parts.json")
    fill(cells, store, only, None)
    if results is None:
        publish(store)


if __name__ == "__main__":
    cyclopts.run(main)
