"""What a run says on standard error before and after its steps."""

import logging
from pathlib import PurePath

import numpy as np

from kcnn.text import counted, some
from kcnn.trainer.plan import Plan
from kcnn.trainer.report.advice import next_steps
from kcnn.trainer.review.audit import Audit
from kcnn.trainer.runs.run import Run
from kcnn.trainer.task import Task

log = logging.getLogger(__name__)

NAMED_CLASSES = 12
STEPS_SHOWN = 3


def announce_data(task: Task) -> None:
    corpus = task.corpus
    counts = np.bincount(corpus.targets[corpus.targets >= 0], minlength=len(corpus.labels))
    classes = [f"{label} ({n:,})" for label, n in zip(corpus.labels, counts, strict=True)]
    log.info("%d classes: %s.", len(classes), some(classes, NAMED_CLASSES))
    unlabelled, held_out = f"{len(corpus) - counts.sum():,}", f"{len(task.held_out):,}"
    log.info("%s with labels, %s without, %s held out.", counted(int(counts.sum())), unlabelled, held_out)


def announce_plan(run: Run, plan: Plan, task: Task) -> None:
    prior = run.metrics["prior"]
    if plan.most_pool:
        log.info("The teacher is slow, so training uses a sample of %s unlabelled images.", f"{plan.most_pool:,}")
    if plan.kernels:
        heaviest = sorted(plan.kernels, key=plan.kernels.__getitem__, reverse=True)
        names = [*dict.fromkeys(PurePath(name).name.partition(".")[0] for name in heaviest)]
        tuned = ", and a network tuned on your labels" if plan.tuned_weight else ""
        log.info("The teacher is %s%s. It gets about %.0f%%.", some(names, 4), tuned, 100 * prior["accuracy"])
    if scores := run.metrics.get("race"):
        tried = (f"{s['network']} ({s['ms']:.3g} ms) {s['rounds'][-1]:.0%}" for s in scores)
        log.info("Tried briefly: %s.", ", ".join(tried))
    what, device = "the head of " * plan.freeze, "CPU" if task.device.type == "cpu" else "GPU"
    reflections = f", with reflections ({', '.join(plan.symmetries)}) unless you add --no-flip" * bool(plan.symmetries)
    log.info("Training %s%s on the %s%s.", what, plan.architecture, device, reflections)


def announce_result(run: Run) -> None:
    if "estimate" in run.metrics:
        log.info("%s", verdict(run))
    else:
        log.warning("%s", NOT_MEASURED)
    for warning in run.metrics["warnings"]:
        log.warning("WARNING: %s", warning)


def announce_steps(run: Run, audit: Audit) -> None:
    steps = next_steps(run, audit)
    for step in steps if len(steps) <= STEPS_SHOWN else [*steps[: STEPS_SHOWN - 1], steps[-1]]:
        log.info("%s", f"{step.reason}  {step.command}")


NOT_MEASURED = (
    "Accuracy is not measured, and scores are only rough. Measuring takes --folds of 2 or more and, in some class, two "
    "labelled images that are neither copies nor of one group. Or run `kcnn eval` on new images."
)


def verdict(run: Run) -> str:
    estimate, prior = run.metrics["estimate"], run.metrics["prior"]
    low, high = estimate["interval"]
    how = "by cross-validation on" if estimate["method"] == "cross-validation" else "on held-out labels,"
    things = f" of {counted(estimate['groups'], 'thing')}" * (estimate["groups"] < estimate["count"])
    text = (
        f"Estimated mean class accuracy of the network: {estimate['mean_class_accuracy']:.1%} "
        f"(95% interval {low:.1%} to {high:.1%}), {how} {counted(estimate['count'])}{things}."
    )
    if (kernel := estimate["kernel_mean_class_accuracy"]) is not None:
        return f"{text} Its teacher, which is not exported, gets {kernel:.1%} on the same images."
    if prior["accuracy"] is not None:
        return f"{text} Its teacher, which is not exported, gets {prior['accuracy']:.1%} on the training labels."
    return text
