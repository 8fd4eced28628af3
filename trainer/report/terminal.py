"""What a run says on standard error before and after it trains."""

import logging
from collections.abc import Sequence
from pathlib import PurePath

from kcnn.text import counted, percent, some
from kcnn.trainer.auto.choice import Choice
from kcnn.trainer.auto.kernels import Mix
from kcnn.trainer.data import Dataset
from kcnn.trainer.judging.estimate import Estimate
from kcnn.trainer.judging.verdict import Verdict
from kcnn.trainer.report import inspection
from kcnn.trainer.report.advice import Step

log = logging.getLogger(__name__)

NAMED_CLASSES = 12
STEPS_SHOWN = 3
NOT_MEASURED = (
    "Accuracy is not measured, and scores are only rough. Measuring takes --folds of 2 or more and, in some class, two "
    "labelled images that are neither copies nor of one group. Or run `kcnn eval` on new images."
)


def announce_data(dataset: Dataset) -> None:
    corpus = dataset.corpus
    classes = [f"{label} ({n:,})" for label, n in zip(corpus.labels, corpus.class_sizes, strict=True)]
    log.info("%d classes: %s.", len(classes), some(classes, NAMED_CLASSES))
    unlabelled, held_out = f"{len(corpus) - corpus.label_count:,}", f"{len(dataset.held_out):,}"
    log.info("%s with labels, %s without, %s held out.", counted(corpus.label_count), unlabelled, held_out)


def announce_plan(choice: Choice) -> None:
    mix, training = choice.teacher.mix, choice.plan.training
    if pool_limit := choice.dataset.pool_limit:
        log.info("The teacher is slow, so training uses a sample of %s unlabelled images.", f"{pool_limit:,}")
    if mix.weights:
        heaviest = sorted(mix.weights, key=mix.weights.__getitem__, reverse=True)
        names = [*dict.fromkeys(PurePath(name).name.partition(".")[0] for name in heaviest)]
        tuned = ", and a network tuned on your labels" if mix.tuned_weight else ""
        log.info("The teacher is %s%s. It gets about %.0f%%.", some(names, 4), tuned, 100 * (mix.accuracy or 0))
    if choice.race:
        tried = (f"{score.network} ({score.ms:.3g} ms) {score.rounds[-1]:.0%}" for score in choice.race)
        log.info("Tried briefly: %s.", ", ".join(tried))
    if choice.plan.architecture.good:
        inspection.announce_plan(choice)
    what, device = "the head of " * training.freeze, "CPU" if choice.training_set.device.type == "cpu" else "GPU"
    reflections = f", with reflections ({', '.join(training.symmetries)}) unless you add --no-flip"
    reflections *= bool(training.symmetries)
    log.info("Training %s%s on the %s%s.", what, choice.plan.architecture, device, reflections)


def announce_verdict(verdict: Verdict, mix: Mix) -> None:
    if verdict.limit:
        log.info("%s", inspection.summary(verdict.limit))
    elif verdict.estimate:
        log.info("%s", _accuracy_in_words(verdict.estimate, mix))
    else:
        log.warning("%s", NOT_MEASURED)
    for warning in verdict.warnings:
        log.warning("WARNING: %s", warning)


def announce_steps(steps: Sequence[Step]) -> None:
    """Log the first few next steps, and always the last one."""
    for step in steps if len(steps) <= STEPS_SHOWN else [*steps[: STEPS_SHOWN - 1], steps[-1]]:
        log.info("%s\n    %s", step.reason, step.command)


def _accuracy_in_words(estimate: Estimate, mix: Mix) -> str:
    low, high = estimate.interval
    how = "by cross-validation on" if estimate.method == "cross-validation" else "on held-out labels,"
    things = f" of {counted(estimate.groups, 'thing')}" * (estimate.groups < estimate.count)
    text = (
        f"Estimated mean class accuracy of the network: {percent(estimate.mean_class_accuracy)} "
        f"(95% interval {percent(low)} to {percent(high)}), {how} {counted(estimate.count)}{things}."
    )
    if (teacher := estimate.kernel_mean_class_accuracy) is not None:
        return f"{text} Its teacher, which is not exported, gets {percent(teacher)} on the same images."
    if mix.accuracy is not None:
        return f"{text} Its teacher, which is not exported, gets {percent(mix.accuracy)} on the training labels."
    return text
