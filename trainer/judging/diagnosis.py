"""Signs that a trained network should not be trusted, each with what to try."""

from kcnn.text import some
from kcnn.trainer.data.targets import evenly, shuffled_pool
from kcnn.trainer.judging.estimate import Estimate
from kcnn.trainer.loop.fitting import Trained
from kcnn.trainer.networks.training import TrainingRecipe
from kcnn.trainer.priors.prior import Prior

MOST_CHECKED = 3000
LEAST_FOUND = 10
"""The network is expected to find a class in the pool only if the teacher is sure of this many images of it there."""
SURE = 0.6
HARDLY_EVER = 0.2
FAR_UNDER = 0.1
FEW_STEPS = 0.25
"""A run under --minutes is probably undertrained if it took less than this share of its plan's steps."""


def diagnose(
    trained: Trained, prior: Prior, estimate: Estimate | None, minutes: float | None, differs_from_teacher: bool
) -> list[str]:
    """Return a warning for each sign of trouble."""
    advice, found = _advice(trained.plan.training, minutes), []
    if (constant := _constant_answer(trained)) is not None:
        found.append(
            f"The model answers {constant!r} for every labelled image, so it has learnt nothing, and export will "
            "refuse it. Check that the classes look different, and train with the default --steps and --learning-rate."
        )
    elif lost := _lost_classes(trained, prior):
        found.append(
            f"The model hardly ever predicts {some(lost, 10)}. Label more images of these classes (`kcnn suggest` "
            f"finds some), or {advice}."
        )
    if estimate:
        own, teacher = estimate.mean_class_accuracy, estimate.kernel_mean_class_accuracy
        if teacher is not None and differs_from_teacher and teacher - own > FAR_UNDER:
            found.append(f"The model ({own:.0%}) is far under its teacher ({teacher:.0%}): {advice}.")
        if estimate.unmeasured_classes:
            found.append(
                f"The estimate leaves out {some(estimate.unmeasured_classes, 10)}, which had too few labelled images "
                "to test. Label more images of these, of different things."
            )
        if estimate.chance == 1:
            found.append("Only one class was tested, so the estimate does not show that the model tells classes apart.")
        elif estimate.may_be_chance and estimate.interval[1] < 1 and constant is None:
            found.append("The model is not clearly better than chance. Check the labels, and add more.")
    return found + too_few_steps(trained, minutes)


def too_few_steps(trained: Trained, minutes: float | None) -> list[str]:
    """Return a warning if --minutes cut the run very short, and otherwise none."""
    training, steps = trained.plan.training, trained.position.step
    if not minutes or training.freeze or steps >= FEW_STEPS * training.steps:
        return []
    return [
        f"--minutes {minutes:g} ran out after {steps:,} of the usual {training.steps:,} training steps. The model is "
        "probably undertrained: train again with more minutes, or without that flag."
    ]


def _constant_answer(trained: Trained) -> str | None:
    """Return the label that the network gives to all labelled images, or None if its answers differ."""
    corpus = trained.data.corpus
    answers = trained.margins_of(evenly(corpus.targets, 256)).argmax(1).unique()
    return corpus.labels[int(answers[0])] if len(answers) == 1 else None


def _lost_classes(trained: Trained, prior: Prior) -> list[str]:
    """Return the classes that the teacher finds in the pool and the network does not, each with both counts."""
    corpus, classes = trained.data.corpus, len(trained.data.corpus.labels)
    pool = shuffled_pool(corpus.targets)[:MOST_CHECKED]
    if not prior.parts or len(pool) < LEAST_FOUND:
        return []
    scores, guesses = prior.logits(corpus.targets, classes, pool).softmax(1).max(1)
    found = guesses[scores >= SURE].bincount(minlength=classes).tolist()
    predicted = trained.margins_of(pool).argmax(1).bincount(minlength=classes).tolist()
    return [
        f"{label!r} ({own} of the unlabelled images, where the teacher finds {teacher})"
        for label, own, teacher in zip(corpus.labels, predicted, found, strict=True)
        if teacher >= LEAST_FOUND and own < HARDLY_EVER * teacher
    ]


def _advice(training: TrainingRecipe, minutes: float | None) -> str:
    """Return the end of a sentence that says how a network could learn more from its teacher."""
    if not training.distillation:
        return "try the default network and recipe, in which the teacher labels the unlabelled images"
    return f"try more unlabelled images, or {'more --minutes' if minutes else f'--steps {3 * training.steps}'}"
