"""What a run with `--good` says of itself: in the terminal, and in its report.html."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kcnn.datasets.scoring import roc_figures
from kcnn.images.sources import path_of
from kcnn.rejecting import EVEN_ODDS, FALSE_REJECTS, FEWEST_FAMILIAR, MISSES_UNKNOWN, Reject
from kcnn.reports.maps import GREY, RED, with_map
from kcnn.reports.pages import thumbnail, write_page
from kcnn.settings import TrainSettings
from kcnn.shell import command
from kcnn.text import counted, percent
from kcnn.trainer.auto.choice import Choice
from kcnn.trainer.data import Corpus
from kcnn.trainer.data.targets import Indices, shuffled_pool
from kcnn.trainer.judging.inspecting import Limit, log_odds
from kcnn.trainer.judging.verdict import Verdict
from kcnn.trainer.loop.fitting import Trained
from kcnn.trainer.loop.inspecting import good_rows
from kcnn.trainer.networks import FAMILIES
from kcnn.trainer.networks.inspector import Inspector
from kcnn.trainer.report.advice import Step, time_steps
from kcnn.trainer.report.commands import export_words, free_name
from kcnn.trainer.report.settings import given_flags, without_absolute_path
from kcnn.trainer.runs.run import Run

log = logging.getLogger(__name__)

SHOWN, SIDE = 12, 320
MOST_PIXELS = 2**27
"""The report searches a random sample of the unlabelled images with this many pixels in all."""
SHRUNK = 3
"""Training says that small flaws may be lost if the images' sides are at least this many times the input's."""
PLAIN = "This network starts from no pretrained weights, and usually misses more defects than one that does."


class Shown(NamedTuple):
    """One picture in a gallery of the report."""

    image: Image.Image
    name: str
    label: str | None
    score: float


def announce_plan(choice: Choice) -> None:
    """Say what the teacher made of the unlabelled images, and what the network and its input may cost."""
    corpus, network = choice.dataset.corpus, choice.plan.architecture
    if pool := len(corpus) - corpus.label_count:
        joined = (corpus.targets[good_rows(corpus.targets, network.good, choice.teacher.strangeness)] < 0).sum()
        log.info("The teacher takes %s of %s for good parts.", f"{joined:,}", counted(pool, "unlabelled image"))
    if not choice.plan.training.fine_tune:
        log.info("%s", PLAIN)
    if corpus.recipe.fit == "crop":
        log.warning("--fit crop cuts off the sides of an image with other proportions, and a defect there will pass.")
    height, width = corpus.native_size
    if (factor := (height * width / (network.height * network.width)) ** 0.5) >= SHRUNK:
        log.info(
            "The images are shrunk by a factor of %.0f, so a flaw under about %.0f pixels may be lost. "
            "To keep it, give a larger --size, up to %dx%d, or a --region.",
            *(factor, 3 * factor, width, height),
        )


def summary(limit: Limit) -> str:
    """Return the measured false rejects and misses in words."""

    def likely(errors: dict[str, Any]) -> str:
        return "probably between " + " and ".join(percent(each, 0) for each in errors["interval"])

    false, missed = limit.figures["false_rejects"], limit.figures["missed"]
    text = (
        f"Its threshold is set to reject {FALSE_REJECTS:.0%} of new good parts. It rejects {false['count']:,} of "
        f"{counted(false['of'], 'good image')} that it had not trained on, so the real share is {likely(false)}."
    )
    if not missed["of"]:
        return f"{text} {MISSES_UNKNOWN}"
    return (
        f"{text} It misses {missed['count']:,} of {counted(missed['of'], 'labelled defect')}, so the share of bad "
        f"parts that would pass is {likely(missed)}."
    )


def next_steps(run: Run, limit: Limit, corpus: Corpus) -> list[Step]:
    """Return the commands to try next. Export comes last, with the flags that a small run needs."""
    steps, tested = time_steps(run), limit.figures["false_rejects"]["of"]
    if suspects := limit.figures["suspects"]:
        steps.append(Step(f"Check {counted(suspects, 'good image')} that may show a defect.", ("audit", run.home)))
    if run.settings["data"] and corpus.label_count < len(corpus) and path_of(corpus.examples[0].source):
        sheet = free_name(run, "strangest", "csv")
        reason = f"List the strangest unlabelled images. Fill in their labels, and train with --more-labels {sheet}."
        steps.append(Step(reason, ("suggest", run.home, "--count", 20, "--out", sheet)))
    elif not limit.figures["missed"]["of"]:
        reason = "Count its misses. For TEST_IMAGES, give labelled images with some defects among them."
        steps.append(Step(reason, ("eval", run.home, "TEST_IMAGES")))
    least = np.ceil(100 / (tested + 1)) / 100
    flags = ("--false-rejects", f"{least:g}") * bool(least > FALSE_REJECTS)
    reason = "If it is good enough, export it. With --precision int8 its numbers are coarser, and a CPU runs it faster."
    images, targets = run.samples()
    if len({image.tobytes() for image in images[np.isin(targets, run.architecture.good)]}) < FEWEST_FAMILIAR:
        reason += f" With under {FEWEST_FAMILIAR} good images to trust, it cannot check for blurred or empty ones."
        flags += ("--no-unfamiliar",)
    return [*steps, Step(reason, (*export_words(run), *flags))]


def write(
    run: Run,
    asked: TrainSettings,
    everything: Corpus,
    trained: Trained,
    verdict: Verdict,
    steps: Sequence[Step],
    ms: float | None,
) -> None:
    """Write report.html. `everything` holds all the unlabelled images, of which training may have seen a sample."""
    limit, network = verdict.limit, trained.network
    assert limit and isinstance(network, Inspector)
    measured, shown = limit.measured, partial(without_absolute_path, folder=run.home)
    odds, is_bad = log_odds(network.good, measured.margins), np.isin(measured.answers.targets, network.bad)
    pool = shuffled_pool(everything.targets)[: max(SHOWN, MOST_PIXELS // (run.recipe.height * run.recipe.width))]
    pool_odds = log_odds(network.good, network.margins_of(everything.pixels, pool)) if len(pool) else np.zeros(0)
    gallery, rule = partial(_gallery, network, shown), Reject(tuple(run.labels[k] for k in network.bad), EVEN_ODDS)
    write_page(
        run.folder / "report.html",
        "kcnn.trainer.report/inspection.html",
        title=run.home.absolute().name,
        run=run,
        figures=limit.figures,
        share=FALSE_REJECTS,
        misses_unknown=MISSES_UNKNOWN,
        method=measured.method,
        unlabelled=len(everything) - everything.label_count,
        warnings=verdict.warnings,
        ms=ms,
        plain=not FAMILIES[run.architecture.family].pretrained and PLAIN,
        steps=[(step.reason, command(*step.words, folder=run.home.absolute().parent)) for step in steps],
        searched=len(pool),
        pool_rejected=int((pool_odds >= 0).sum()),
        pool=gallery(everything, pool, pool_odds),
        good=gallery(measured.corpus, measured.rows[~is_bad], odds[~is_bad]),
        bad=gallery(measured.corpus, measured.rows[is_bad], odds[is_bad], lowest=True),
        roc=roc_figures(limit.trusted.answers.scored(1.0), run.labels, rule),
        training=trained.plan.training,
        flags=given_flags(asked, run),
    )


def _gallery(
    network: Inspector,
    shown: Callable[[str], str],
    corpus: Corpus,
    rows: Indices,
    odds: NDArray[np.float64],
    lowest: bool = False,
) -> list[Shown]:
    """Return those of the `rows` that have the highest log-odds, or the `lowest`, with the network's map drawn on."""
    pictures = []
    for place in np.argsort(odds if lowest else -odds, kind="stable")[:SHOWN]:
        pixels, example = corpus.pixels[rows[place]], corpus.examples[rows[place]]
        defect_map, frame = network.maps_of(pixels[None])[0].numpy(), RED if odds[place] >= 0 else GREY
        image = with_map(thumbnail(pixels, SIDE), defect_map, corpus.recipe, frame)
        pictures.append(Shown(image, shown(example.name), example.label, (1 + np.tanh(odds[place] / 2)) / 2))
    return pictures
