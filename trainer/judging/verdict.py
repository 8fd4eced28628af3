"""The value that the judging stage gives to the later stages: a network's calibration, accuracy and warnings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from kcnn.datasets.scoring import roc_figures, score
from kcnn.decision import Decision
from kcnn.metadata import OUTPUT_NAME, Metadata
from kcnn.settings import TrainSettings
from kcnn.trainer.augment import Augmentation, warp
from kcnn.trainer.auto.kernels import Mix
from kcnn.trainer.data.targets import evenly
from kcnn.trainer.head import calibration
from kcnn.trainer.judging.diagnosis import diagnose, too_few_steps
from kcnn.trainer.judging.estimate import Estimate, Measured, differs_from_teacher, estimate
from kcnn.trainer.judging.inspecting import Limit, set_limit, warnings_for
from kcnn.trainer.loop.fitting import Trained
from kcnn.trainer.networks.inspector import Inspector
from kcnn.trainer.priors.prior import Prior

HARSH = Augmentation(turn=0.25, zoom=0.2, shear=0.25, shift=0.2)


@dataclass(frozen=True)
class Verdict:
    temperature: float
    """The margins are divided by this number before the softmax."""
    threshold: float | None
    """A prediction with a lower score is flagged as uncertain."""
    warnings: tuple[str, ...]
    measured: Measured | None
    """The answers for images that were not trained on. Without them, the next two fields are None too."""
    estimate: Estimate | None
    figures: dict[str, Any] | None
    """What `kcnn eval --json` would print for the measured images."""
    differs_from_teacher: bool
    """Whether the gap between the network and its teacher is more than noise."""
    limit: Limit | None = None
    """Only a run with --good has this. It has no `estimate` and no `figures` unless defects were measured."""


def judge(settings: TrainSettings, mix: Mix, prior: Prior, trained: Trained, measured: Measured | None) -> Verdict:
    """Calibrate the network's scores, estimate its accuracy, and look for signs that it should not be trusted."""
    answers = measured.answers if measured else _warped_answers(trained)
    temperature = calibration.fit_temperature(answers.margins, torch.tensor(answers.targets))
    if measured:
        threshold = calibration.choose_threshold(answers, temperature, settings.target_precision)
        found, figures = estimate(measured), _figures(measured, temperature, threshold)
    else:
        threshold, found, figures = calibration.FLAG_EVERYTHING if settings.target_precision else None, None, None
    missed = (f"Part of the teacher was left out, so the model may be less accurate. {cause}" for cause in mix.missed)
    differs = measured is not None and differs_from_teacher(measured)
    warnings = (*diagnose(trained, prior, found, settings.minutes, differs), *missed)
    return Verdict(temperature, threshold, warnings, measured, found, figures, differs)


def judge_inspector(settings: TrainSettings, mix: Mix, trained: Trained, measured: Measured) -> Verdict:
    """Set the limit of a network that was trained with --good, in place, and look for reasons not to trust it."""
    assert isinstance(trained.network, Inspector)
    limit = set_limit(trained.network, measured)
    missed = (f"A pretrained model was left out, so this one may miss more. {cause}" for cause in mix.missed)
    warnings = (*warnings_for(limit, trained.network.good), *too_few_steps(trained, settings.minutes), *missed)
    trusted = limit.trusted
    if not limit.figures["missed"]["of"]:
        return Verdict(1.0, None, warnings, trusted, None, None, False, limit)
    return Verdict(1.0, None, warnings, trusted, estimate(trusted), _figures(trusted, 1.0, None), False, limit)


def _figures(measured: Measured, temperature: float, threshold: float | None) -> dict[str, Any]:
    """Return the figures of `kcnn eval` for the measured images, and their calibration error at a temperature of 1."""
    answers, corpus = measured.answers, measured.corpus
    decision = Decision(Metadata(corpus.labels, corpus.recipe, threshold))

    def figures_at(temperature: float) -> dict[str, Any]:
        outputs = {OUTPUT_NAME: (answers.margins / temperature).softmax(1).numpy()}
        return score([corpus.labels[target] for target in answers.targets], decision.predictions(outputs, top=1))

    return {
        **figures_at(temperature),
        "roc_auc": roc_figures(answers.scored(temperature), corpus.labels).get("roc_auc"),
        "calibration_error_before": figures_at(1.0)["expected_calibration_error"],
    }


def _warped_answers(trained: Trained) -> calibration.Answers:
    """Return the network's answers for training images, warped so hard that it misses some as it would new images."""
    corpus = trained.data.corpus
    rows = np.resize(evenly(corpus.targets, 1000), 1000)
    warps = torch.tensor(HARSH.warps(np.random.default_rng(0), len(rows)))
    parts = zip(np.split(rows, 20), warps.chunk(20), strict=True)
    warped = (warp(torch.tensor(trained.pixels[part]), maps).numpy() for part, maps in parts)
    margins = torch.cat([trained.network.margins_of(images) for images in warped])
    return calibration.Answers(margins, corpus.targets[rows], corpus.labels)
