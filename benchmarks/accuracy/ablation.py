"""What the paper's objective adds to plain distillation: python -m benchmarks.accuracy.ablation SET...

One network takes the same steps under each loss. Each loss's weight is chosen on images from `train/` that no arm
trains on, and only the chosen run is scored on the test images.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import torch

from benchmarks.accuracy.cells import Cell, Figures, Results, accuracies, fill
from benchmarks.accuracy.suite import draw
from benchmarks.reporting import RESULTS, table, update_page
from kcnn.images import load_image
from kcnn.settings import TrainSettings
from kcnn.trainer.auto import race
from kcnn.trainer.budget import Budget
from kcnn.trainer.data.targets import LEFT_OUT, class_weights
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.pipeline import choose
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.request import Request

STEPS = 400
WEIGHTS = (0.25, 1.0, 4.0)
"""Times the default γ."""
TITLES = {"labels": "Labels alone", "paper": "Paper's objective", "guesses": "Guesses alone", "both": "Both"}


def arms(plan: Plan) -> dict[str, list[Plan]]:
    """Return the plans to try for each loss. No plan has region targets, because those are not the paper's."""
    plan = plan.with_training(region_weight=0.0, kernel_share=1.0)
    weighted = [plan.with_training(gamma=plan.training.gamma * weight) for weight in WEIGHTS]
    return {
        "labels": [plan.with_training(distillation=0.0)],
        "paper": [each.with_training(distillation=0.0) for each in weighted],
        "guesses": [each.with_training(kernel_share=0.0) for each in weighted],
        "both": weighted,
    }


def measure(folder: Path, seed: int, _: Path) -> Figures:
    split, device = draw(folder, seed), torch.device("cpu")
    request = Request.of(TrainSettings(arch="compact", steps=STEPS), device)
    choice = choose(request, request.load(split.training()), Budget(None, device))
    corpus = choice.dataset.corpus
    rows = race.set_aside(corpus, seed, has_teacher=True)[1]
    rows, targets = rows[corpus.targets[rows] < 0], corpus.targets.copy()
    targets[rows] = LEFT_OUT
    known = {example.name: corpus.labels.index(str(example.label)) for example in split.unlabelled}
    truth = np.array([known[corpus.examples[row].name] for row in rows])
    test = np.stack([load_image(example.source, corpus.recipe) for example in split.test])

    figures, data = {}, replace(choice.training_set, targets=targets)
    for name, plans in arms(choice.plan).items():
        prior = Prior() if name == "labels" else choice.teacher.prior(plans[0].training)
        fits = [fit(plan, data, prior) for plan in plans]
        best = max(fits, key=lambda each: (each.margins_of(rows).argmax(1).numpy() == truth) @ class_weights(truth))
        answers = (corpus.labels[k] for k in best.network.margins_of(test).argmax(1))
        figures[name] = accuracies(split, answers)["mean_class_accuracy"]
        figures[f"{name}_weight"] = best.plan.training.gamma / choice.plan.training.gamma
    return figures


def main(*sets: Path, results: Path | None = None) -> None:
    """Measure the sets that the results file lacks, then write the table into the docs.

    Args:
        sets: Data sets, each with train/CLASS/ and test/CLASS/.
        results: Another results file. The docs are then left alone.
    """
    store = Results(results or RESULTS / "ablation.json")
    fill([Cell(folder.name, partial(measure, folder)) for folder in sets], store, "", None)
    if results is None:
        means = {name: [100 * np.mean(store.values(name, arm)) for arm in TITLES] for name in store.read()}
        means = {f"`{name}`": row for name, row in means.items()} | {"Mean": list(np.mean([*means.values()], 0))}
        rows = ([name, *(f"{value:.1f}" for value in row)] for name, row in means.items())
        update_page("docs/results.md", "ablation", f"{table(['Set', *TITLES.values()], rows)}\n\n{store.origin()}")


if __name__ == "__main__":
    cyclopts.run(main)
