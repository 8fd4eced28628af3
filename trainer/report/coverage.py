"""The report's section on precision against coverage."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from html import escape

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import PercentFormatter

from kcnn.errors import KcnnError
from kcnn.evidence import Curve, Evidence, fewest_images
from kcnn.reports.pages import data_url
from kcnn.text import counted, percent
from kcnn.thresholds import MAX_FLAGGED, describe, threshold_for_precision
from kcnn.trainer.head.calibration import Answers, evidence, predictions
from kcnn.trainer.report.pictures import new_plot, picture_of

COVERAGES = (1.0, 0.9, 0.75, 0.5, 0.25)
TARGETS = (0.8, 0.9, 0.95, 0.99)
COLOURS = [to_hex(colormaps["tab10"](index)) for index in range(6)]
FEWEST_PLOTTED = 10
"""A class that was predicted less often than this has no curve to speak of."""
MOST_LISTED = 10


def fragment(unseen: Answers, temperature: float, threshold: float | None = None) -> str:
    """Return the section's HTML, with no heading. The overall plot marks the run's own `threshold`."""
    overall = evidence(unseen, temperature)
    classes = _by_predicted_class(unseen, temperature)
    cuts = _thresholds_at(overall)
    parts = [
        "<p>A prediction that scores under a <b>threshold</b> can be flagged as uncertain, for a person to check. "
        "<b>Coverage</b> is the share of images that are not flagged, and <b>precision</b> is here the share of "
        "those that are right, over all classes. "
        f"These figures come from {counted(overall.count(), 'labelled image')} in the test. "
        "A threshold is a score from 0 to 1, so 0.9 means 90%. It is not the threshold for rejecting, further down. "
        f"{'' if threshold is None else describe(threshold)}</p>",
        _plot([overall], "Over all classes", threshold),
        '<p class="note">At the right, no image is flagged. Further left the threshold is higher, so more are.</p>',
        _table(("Threshold", "Coverage", "Precision", "Mistakes"), (_overall_row(overall, cut) for cut in cuts)),
        *_class_parts(classes, cuts, len(unseen.labels)),
        "<p>To flag by a threshold, give <code>kcnn export</code> a target, as in <code>--target-precision 0.9</code> "
        "for 90%. To be safe, it assumes one more mistake than the test found, and it refuses a target that the test "
        "cannot show. <code>--threshold</code> sets the threshold itself, but <b>not in a command with "
        "<code>--reject</code></b>: there it sets the threshold for rejecting, and a high one passes bad images.</p>",
        _table(("Target precision", "Threshold", "Coverage"), (_target_row(overall, share) for share in TARGETS)),
    ]
    return "\n".join(parts)


def _by_predicted_class(unseen: Answers, temperature: float) -> dict[str, Evidence]:
    """Return, for each class that is ever predicted, the images that got it. The least precise class comes first."""
    scores, answers = predictions(unseen.margins, temperature)
    classes = {}
    for k in np.unique(answers):
        rows = answers == k
        classes[unseen.labels[k]] = Evidence.of(scores[rows], answers[rows], unseen.targets[rows], len(unseen.labels))
    return dict(sorted(classes.items(), key=lambda item: -int(item[1].mistakes(0)) / item[1].count()))


def _thresholds_at(overall: Evidence) -> list[float]:
    """Return the highest threshold that gives each of `COVERAGES`, without repeats. The first is 0."""
    coverage = overall.kept(overall.thresholds) / overall.count()
    found = {float(overall.thresholds[coverage >= share][-1]) for share in COVERAGES}
    return [0.0, *sorted(found)[1:]]


def _overall_row(overall: Evidence, threshold: float) -> list[str]:
    """Return a table's row with the coverage, precision and mistakes at this threshold."""
    kept, mistakes = int(overall.kept(threshold)), int(overall.mistakes(threshold))
    return [
        f"{threshold:g}" if threshold else "none",
        percent(kept / overall.count()),
        percent(1 - mistakes / kept),
        f"{mistakes:,} of {kept:,}",
    ]


def _target_row(overall: Evidence, share: float) -> list[str]:
    """Return a table's row with the threshold that reaches the precision `share`, or the reason why none does."""
    with suppress(KcnnError):
        threshold = threshold_for_precision(overall, share)
        return [f"{share:.0%}", f"{threshold:g}", percent(int(overall.kept(threshold)) / overall.count())]
    curve = Curve.precision(overall)
    if curve.lowest(share) is not None:
        return [f"{share:.0%}", "would flag nearly every image", "-"]
    if needed := curve.images_needed(share, 1 - MAX_FLAGGED):
        return [f"{share:.0%}", f"needs about {needed:,} test images in all", "-"]
    too_few = overall.count() < (fewest := fewest_images(share))
    return [f"{share:.0%}", f"needs at least {fewest:,} test images in all" if too_few else "out of reach", "-"]


def _class_parts(classes: dict[str, Evidence], cuts: Sequence[float], total: int) -> list[str]:
    """Return the paragraphs, the plot and the table on each predicted class's precision."""

    def cell(images: Evidence, threshold: float) -> str:
        kept, mistakes = int(images.kept(threshold)), int(images.mistakes(threshold))
        return f"{kept - mistakes:,} of {kept:,}" if kept else "-"

    # The curve of a class that is always right, or always wrong, is a flat line.
    curved = [(label, each) for label, each in classes.items() if 0 < each.mistakes(0) < each.count() >= FEWEST_PLOTTED]
    plotted = dict(curved[: len(COLOURS)])
    legend = " ".join(
        f'<span style="display: inline-block; margin-right: .75em"><span style="color: {colour}">■</span> '
        f"{escape(label)}</span>"
        for label, colour in zip(plotted, COLOURS, strict=False)
    )
    header = ("Predicted class", *(f"Threshold {cut:g}" if cut else "No threshold" for cut in cuts))
    table = _table(header, ([label, *(cell(images, cut) for cut in cuts)] for label, images in classes.items()))
    text = "At those thresholds, by class: a cell counts how many of the unflagged predictions of that class are right."
    if plotted and len(plotted) < len(classes):
        text += f" The plot leaves out classes with no mistakes, or with under {FEWEST_PLOTTED} predictions."
        text += f" It shows the {len(plotted)} least precise." * (len(curved) > len(plotted))
    if len(classes) > MOST_LISTED:
        table = f"<details><summary>The table of {len(classes)} classes</summary>{table}</details>"
    if never := total - len(classes):
        text += f" {never:,} of the {total:,} classes {'was' if never == 1 else 'were'} never predicted."
    caption = (
        '<p class="note">Each line is for the images that the model took for one class. As the threshold rises, fewer '
        "of them stay unflagged, and the line runs to the left. Its height is the share of those that are right.</p>"
    )
    plot = [_plot(plotted.values(), "By predicted class"), f"<p>{legend}</p>", caption] if plotted else []
    return [f"<p>{text}</p>", table, *plot]


def _plot(lines: Iterable[Evidence], title: str, threshold: float | None = None) -> str:
    """Return an HTML image of precision against coverage.

    Class names stay out of the picture, because Matplotlib reads some as formulas and lacks most scripts' letters.
    """
    axes = new_plot(2.6)
    for images, colour in zip(lines, COLOURS, strict=False):
        curve = Curve.precision(images)
        marker = "." if len(curve.totals) <= 30 else None
        axes.plot(curve.totals / images.count(), curve.hits / curve.totals, color=colour, marker=marker)
        if threshold is not None and (kept := int(images.kept(threshold))):
            axes.axvline(kept / images.count(), color="grey", linestyle=":", label="The run's threshold")
            axes.legend(loc="lower left")
    axes.set(xlabel="Coverage", ylabel="Precision", xlim=(0, 1.02), ylim=(min(axes.get_ylim()[0], 0.9), 1.01))
    axes.set_title(title, fontsize="medium")
    axes.grid(alpha=0.3)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return f'<img class="plot" src="{data_url(picture_of(axes))}" alt="Precision against coverage. {title}">'


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return an HTML table, with every cell escaped."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="scroll"><table>{line("th", header)}{body}</table></div>'
