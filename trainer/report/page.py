"""A run's report.html, which is one file with its pictures inside it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kcnn.rejecting import FEWEST_FAMILIAR, FEWEST_FAMILIAR_LABELS
from kcnn.reports.breakdown import MOST_EXAMPLES, Breakdown, Mistake
from kcnn.reports.pages import thumbnail, write_page
from kcnn.settings import TrainSettings
from kcnn.shell import command
from kcnn.trainer.auto.choice import Choice
from kcnn.trainer.head.calibration import predictions
from kcnn.trainer.judging.estimate import Measured
from kcnn.trainer.judging.verdict import Verdict
from kcnn.trainer.loop.fitting import Trained
from kcnn.trainer.report import coverage, rejecting, terminal
from kcnn.trainer.report.advice import Step
from kcnn.trainer.report.commands import export_words
from kcnn.trainer.report.network import NetworkFacts, design
from kcnn.trainer.report.pictures import curves, filter_picture, race_picture
from kcnn.trainer.report.settings import given_flags, without_absolute_path
from kcnn.trainer.report.teacher import ways_of
from kcnn.trainer.runs.run import Run


def write(
    run: Run,
    asked: TrainSettings,
    choice: Choice,
    trained: Trained,
    verdict: Verdict,
    steps: Sequence[Step],
    network: NetworkFacts,
) -> None:
    """Write report.html into the run's folder. Its commands run in the folder that holds the run."""
    beside_run = partial(command, folder=run.home.absolute().parent)
    checked = run.metrics["images"] >= FEWEST_FAMILIAR and run.metrics["labelled"] >= FEWEST_FAMILIAR_LABELS

    def export_command(stem: str, *flags: object) -> str:
        return beside_run(*export_words(run, stem), *flags, *["--no-unfamiliar"] * (not checked))

    shown, measured = partial(without_absolute_path, folder=run.home), verdict.measured
    held_out_figures = verdict.figures if measured and measured.method == "held-out" else None
    write_page(
        run.folder / "report.html",
        "kcnn.trainer.report/page.html",
        title=run.home.absolute().name,
        verdict=verdict,
        corpus=choice.dataset.corpus,
        prior=choice.teacher.mix,
        errors=verdict.figures and Breakdown.of(verdict.figures),
        examples=measured and _worst_mistakes(measured, verdict.temperature, shown),
        coverage=measured and coverage.fragment(measured.answers, verdict.temperature, verdict.threshold),
        rejecting=measured and rejecting.fragment(measured.answers, verdict.temperature, export_command, checked),
        architecture=run.architecture,
        network=network,
        design=design,
        not_measured=terminal.NOT_MEASURED,
        steps=[(step.reason, beside_run(*step.words)) for step in steps],
        curves=curves(trained.position, held_out_figures["accuracy"] if held_out_figures else None),
        race=choice.race,
        race_picture=choice.race and race_picture(choice.race, str(run.architecture)),
        shown=shown,
        ways=ways_of(choice.teacher.mix),
        filters=filter_picture(trained.network),
        training=choice.plan.training,
        flags=given_flags(asked, run),
    )


def _worst_mistakes(measured: Measured, temperature: float, shown: Callable[[str], str]) -> list[Mistake]:
    """Return the measured images that the network got wrong, the most confident mistake first."""
    corpus, labels, rows = measured.corpus, measured.corpus.labels, measured.rows
    scores, answers = predictions(measured.margins, temperature)
    wrong = np.flatnonzero(answers != corpus.targets[rows])
    return [
        Mistake(
            thumbnail(corpus.pixels[rows[i]]),
            shown(corpus.examples[rows[i]].name),
            labels[corpus.targets[rows[i]]],
            {"label": labels[answers[i]], "score": float(scores[i])},
        )
        for i in wrong[np.argsort(-scores[wrong])][:MOST_EXAMPLES]
    ]
