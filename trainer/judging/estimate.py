"""Estimating the network's accuracy on images that it has not seen, with an interval."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kcnn.datasets.comparison import SIGNIFICANCE_LEVEL, sign_flip_test
from kcnn.trainer.data import Corpus
from kcnn.trainer.data.targets import FAIR, Indices
from kcnn.trainer.head.calibration import Answers, fit_temperature
from kcnn.trainer.judging.interval import Figure, figure

FEW_LABELS = 2
"""A class with no more labels than this is not measured, if the typical class has over twice as many fair ones."""
CORRECTED_WORTH, MOST_CORRECTED = 0.6, 50
"""Once the teacher has corrected for how `suggest` chose them, a chosen label counts as this much of a fair label, and
all the chosen labels together count as at most this many."""
UNCORRECTED, ENOUGH_FAIR = 3, 10
"""Without that correction, chosen labels can be 20 points harder. They then count as only this many labels in all, and
are ignored once there are this many fair ones."""
LEARNING = 0.3
"""The error rate is assumed to fall with this power of the number of labels."""


Method = Literal["cross-validation", "held-out"]


class TeacherLogits(NamedTuple):
    left_out: Tensor
    """The logits for the measured rows. Each row's come from the labels that its fold trained on."""
    pool: Tensor
    """The logits for a random sample of the unlabelled images, from all the labels."""


@dataclass(frozen=True)
class Measured:
    """The answers for the labelled images `rows` of `corpus`, from networks and teachers that had not seen them."""

    method: Method
    corpus: Corpus
    rows: Indices
    margins: Tensor
    teacher: TeacherLogits | None = None
    allowance: float = 0.0
    """The final network may be this much more accurate than the networks that were measured."""
    share: float = 1.0
    """The measured networks trained on this share of the final network's labels."""

    @property
    def answers(self) -> Answers:
        return Answers(self.margins, self.corpus.targets[self.rows], self.corpus.labels, self.corpus.units[self.rows])


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """The accuracy to expect on new images. run.json holds it as `metrics.estimate`."""

    mean_class_accuracy: float
    interval: tuple[float, float]
    chance: float
    """The mean class accuracy of guessing among the classes that were measured."""
    method: Method
    count: int
    groups: int
    chosen: int
    """How many of the measured images `suggest` chose for being typical or hard, and not at random."""
    kernel_mean_class_accuracy: float | None
    """The teacher's accuracy on the same images."""
    unmeasured_classes: tuple[str, ...]

    @property
    def may_be_chance(self) -> bool:
        """Whether the model may be no better than guessing."""
        return self.interval[0] <= self.chance


def estimate(measured: Measured) -> Estimate:
    """Estimate the final network's accuracy. If only one class was measured, the interval is 0 to 1."""
    corpus, teacher = measured.corpus, measured.teacher
    truth = corpus.targets[measured.rows]
    fair = np.array([corpus.examples[row].chosen in FAIR for row in measured.rows])
    sizes = np.bincount(truth, minlength=len(corpus.labels))
    counts = sizes > (FEW_LABELS if np.median(sizes[sizes > 0]) * fair.mean() > 2 * FEW_LABELS else 0)
    kept = counts[truth]
    rows, truth, fair = measured.rows[kept], truth[kept], fair[kept]
    units = corpus.units[rows]

    def answered(logits: Tensor, among: NDArray[np.bool_]) -> Figure:
        """Return the accuracy of these logits on the images that `among` marks."""
        return figure((logits.argmax(1).numpy()[kept] == truth)[among], truth[among], units[among])

    everything, correction = np.ones(len(rows), bool), None
    if teacher and len(teacher.pool) and not fair.all():
        expected = _expected_on_pool(teacher, corpus.targets[measured.rows], counts)
        correction = expected - answered(teacher.left_out, everything).mean

    def judged(logits: Tensor) -> Figure:
        """Return the accuracy to expect on random images, allowing for the labels that `suggest` chose."""
        whole = answered(logits, everything)
        if fair.all():
            return whole
        if correction is None and fair.sum() >= ENOUGH_FAIR:
            return answered(logits, fair)
        worth = min(
            UNCORRECTED if correction is None else MOST_CORRECTED, CORRECTED_WORTH * whole.worth * (~fair).mean()
        )
        chosen = Figure(float(np.clip(whole.mean + (correction or 0), 0, 1)), worth)
        return chosen.pooled(answered(logits, fair)) if fair.any() else chosen

    own, chance = judged(measured.margins), 1 / int(counts.sum())
    low, high = own.interval if chance < 1 and len(np.unique(units)) > 1 else (0.0, 1.0)
    learnt = min(1 - own.mean, own.mean - chance) * (1 - measured.share**LEARNING)
    return Estimate(
        mean_class_accuracy=own.mean,
        interval=(low, min(1.0, high + max(measured.allowance, learnt))),
        chance=chance,
        method=measured.method,
        count=len(rows),
        groups=len(np.unique(units)),
        chosen=int((~fair).sum()),
        kernel_mean_class_accuracy=judged(teacher.left_out).mean if teacher else None,
        unmeasured_classes=tuple(label for label, counted in zip(corpus.labels, counts, strict=True) if not counted),
    )


def differs_from_teacher(measured: Measured) -> bool:
    """Return whether the network's mean class accuracy differs from its teacher's by more than noise.

    Both answered the same images, so the test is the paired one by which `kcnn eval` compares two models.
    """
    if measured.teacher is None:
        return False
    truth, units = measured.corpus.targets[measured.rows], measured.corpus.units[measured.rows]
    own, teacher = ((each.argmax(1).numpy() == truth) * 1.0 for each in (measured.margins, measured.teacher.left_out))
    return sign_flip_test(np.bincount(units, (own - teacher) / np.bincount(truth)[truth]) * 1.0) < SIGNIFICANCE_LEVEL


def _expected_on_pool(teacher: TeacherLogits, truth: Indices, counts: NDArray[np.bool_]) -> float:
    """Return the teacher's mean class accuracy on the pool, as its own calibrated scores predict it.

    Only the classes that `counts` marks are averaged. `suggest` chooses images by how they look and not by their
    labels, so chosen images calibrate the scores as fairly as random ones.
    """
    # A class that a fold lacks has no finite logit.
    left_out, pool = (logits.log_softmax(1).clamp(min=-20).double() for logits in teacher)
    scores = (pool / fit_temperature(left_out, torch.tensor(truth))).softmax(1)
    best, guesses = scores.max(1)
    return float((guesses.bincount(best, len(counts)) / scores.sum(0).clamp(min=1e-9)).numpy()[counts].mean())
