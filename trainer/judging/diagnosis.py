"""Signs that a trained network should not be trusted, each with what to try."""

import numpy as np

from kcnn.text import some
from kcnn.trainer.networks.network import Network
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.priors.regression import evenly
from kcnn.trainer.runs.run import Run
from kcnn.trainer.task import Task

MOST_CHECKED = 3000
LEAST_FOUND = 10
"""Images of a class that the kernel must be sure of in the pool, before the network is expected to find any."""
SURE = 0.6
HARDLY_EVER = 0.2
FAR_UNDER = 0.1
FEW_STEPS = 0.25
"""Of the plan's steps."""


def diagnose(run: Run, plan: Plan, task: Task, prior: Prior, network: Network) -> list[str]:
    found = []
    if (constant := _constant_answer(task, network)) is not None:
        found.append(
            f"The model answers {constant!r} for every labelled image, so it has learnt nothing, and export will "
            "refuse it. Check that the classes look different, and train with the default --steps and --learning-rate."
        )
    elif lost := _lost_classes(task, prior, network):
        found.append(
            f"The model hardly ever predicts {some(lost, 10)}. Label more images of these classes (`kcnn suggest` "
            f"finds some), or {_advice(plan, task)}."
        )
    if estimate := run.metrics.get("estimate"):
        own, kernel = estimate["mean_class_accuracy"], estimate["kernel_mean_class_accuracy"]
        if kernel is not None and kernel - own > FAR_UNDER:
            found.append(f"The model ({own:.0%}) is far under its teacher ({kernel:.0%}): {_advice(plan, task)}.")
        if unmeasured := estimate["unmeasured_classes"]:
            found.append(
                f"The estimate leaves out {some(unmeasured, 10)}, which had too few labelled images to test. "
                "Label more images of these, of different things."
            )
        if estimate["chance"] == 1:
            found.append("Only one class was tested, so the estimate does not show that the model tells classes apart.")
        elif estimate["interval"][0] <= estimate["chance"] and estimate["interval"][1] < 1 and constant is None:
            found.append("The model is not clearly better than chance. Check the labels, and add more.")
    if task.settings.minutes and not plan.freeze and (steps := run.metrics["steps"]) < FEW_STEPS * plan.steps:
        found.append(
            f"Only {steps:,} steps fitted in --minutes {task.settings.minutes:g}, where this data would get "
            f"{plan.steps:,}. The model is probably undertrained: give it more time."
        )
    return found


def _constant_answer(task: Task, network: Network) -> str | None:
    corpus = task.corpus
    answers = network.margins_of(corpus.pixels, evenly(corpus.targets, 256)).argmax(1).unique()
    return corpus.labels[int(answers[0])] if len(answers) == 1 else None


def _lost_classes(task: Task, prior: Prior, network: Network) -> list[str]:
    """The classes that the kernel finds in the pool and the network does not, each with both counts."""
    corpus, classes = task.corpus, len(task.corpus.labels)
    pool = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(corpus.targets < 0))[:MOST_CHECKED])
    if not prior.parts or len(pool) < LEAST_FOUND:
        return []
    scores, guesses = prior.logits(corpus.targets, classes, pool).softmax(1).max(1)
    found = guesses[scores >= SURE].bincount(minlength=classes).tolist()
    predicted = network.margins_of(corpus.pixels, pool).argmax(1).bincount(minlength=classes).tolist()
    return [
        f"{label!r} ({own} of the unlabelled images, where the teacher finds {kernel})"
        for label, own, kernel in zip(corpus.labels, predicted, found, strict=True)
        if kernel >= LEAST_FOUND and own < HARDLY_EVER * kernel
    ]


def _advice(plan: Plan, task: Task) -> str:
    if not plan.imitation:
        return "try the default network and recipe, in which the teacher labels the unlabelled images"
    longer = "more --minutes" if task.settings.minutes else f"--steps {3 * plan.steps}"
    return f"try more unlabelled images, or {longer}"
