"""The report's section on precision against coverage, and on misses against false rejects."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from kcnn.datasets.scoring import roc_figures
from kcnn.evidence import Curve, Evidence, fewest_images
from kcnn.rejecting import Tradeoff
from kcnn.reports.pages import render
from kcnn.text import counted
from kcnn.thresholds import describe
from kcnn.trainer.head.calibration import Answers, evidence, predictions

COVERAGES = (1.0, 0.9, 0.75, 0.5, 0.25)
TARGETS = (0.8, 0.9, 0.95, 0.99)
MOST_REJECT_CLASSES = 12
COLOURS = [to_hex(colormaps["tab10"](index)) for index in range(10)]


def fragment(unseen: Answers, temperature: float, threshold: float | None = None) -> str:
    """Return the section's HTML, with no heading. The overall plot marks the run's own `threshold`."""
    overall = evidence(unseen, temperature)
    classes = _by_predicted_class(unseen, temperature)
    cuts = _thresholds_at(overall)
    parts = [
        "<p>A prediction that scores under a <b>threshold</b> can be flagged as uncertain, for a person to check. "
        "<b>Coverage</b> is the share of images that are not flagged, and <b>precision</b> is the share of those that "
        f"are right. These figures come from {counted(overall.count(), 'labelled image')} that the network had not "
        f"seen. {'' if threshold is None else describe(threshold)}</p>",
        _plot([overall], "Precision against coverage, over all classes", threshold),
        _table(("Threshold", "Coverage", "Precision", "Mistakes"), (_overall_row(overall, cut) for cut in cuts)),
        "<p>Choose a threshold without retraining, with <code>kcnn export</code> and <code>--threshold</code> or "
        "<code>--target-precision</code>. A target counts as reached only if it would survive one more mistake.</p>",
        _table(("Target precision", "Threshold", "Coverage"), (_target_row(overall, share) for share in TARGETS)),
        *_class_parts(classes, cuts, len(unseen.labels)),
        _rejecting(unseen, temperature),
    ]
    return "\n".join(parts)


def _rejecting(unseen: Answers, temperature: float) -> str:
    """Return tables of misses against false rejects. Each class is the only bad one, and then the only good one."""
    scored, labels, measured = unseen.scored(temperature), unseen.labels, np.unique(unseen.targets).tolist()
    if len(measured) < 2:
        return ""
    shown = measured[:MOST_REJECT_CLASSES]
    rules = {f"Rejecting {labels[k]}": [k] for k in shown}
    if 2 < len(labels) <= MOST_REJECT_CLASSES:
        rules |= {f"Rejecting every class but {labels[k]}": [j for j in range(len(labels)) if j != k] for k in shown}
    tables = {title: Tradeoff.of(scored, classes).table() for title, classes in rules.items()}
    figures = roc_figures(scored, labels)
    return render("kcnn.trainer.report/decisions.html", tables=tables, others=shown != measured, figures=figures)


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
        f"{kept / overall.count():.0%}",
        f"{1 - mistakes / kept:.1%}",
        f"{mistakes:,} of {kept:,}",
    ]


def _target_row(overall: Evidence, share: float) -> list[str]:
    """Return a table's row with the threshold that reaches the precision `share`, or the reason why none does."""
    curve = Curve.precision(overall)
    if (threshold := curve.lowest(share)) is not None:
        return [f"{share:.0%}", f"{threshold:g}", f"{int(overall.kept(threshold)) / overall.count():.0%}"]
    if needed := curve.images_needed(share):
        return [f"{share:.0%}", f"needs about {needed:,} measured images", "-"]
    too_few = overall.count() < (fewest := fewest_images(share))
    return [f"{share:.0%}", f"needs at least {fewest:,} measured images" if too_few else "out of reach", "-"]


def _class_parts(classes: dict[str, Evidence], cuts: Sequence[float], total: int) -> list[str]:
    """Return the paragraphs, the plot and the table on each predicted class's precision."""

    def cell(images: Evidence, threshold: float) -> str:
        kept, mistakes = int(images.kept(threshold)), int(images.mistakes(threshold))
        return f"{1 - mistakes / kept:.0%} of {kept:,}" if kept else "-"

    plotted = dict(list(classes.items())[: len(COLOURS)])
    legend = " ".join(
        f'<span style="display: inline-block; margin-right: .75em"><span style="color: {colour}">■</span> '
        f"{escape(label)}</span>"
        for label, colour in zip(plotted, COLOURS, strict=False)
    )
    header = ("Predicted class", *(f"Threshold {cut:g}" if cut else "No threshold" for cut in cuts))
    table = _table(header, ([label, *(cell(images, cut) for cut in cuts)] for label, images in classes.items()))
    text = "By class, precision is the share of the unflagged predictions of that class that are right."
    if len(classes) > len(plotted):
        text += f" The plot shows the {len(plotted)} least precise classes."
        table = f"<details><summary>The table of {len(classes)} classes</summary>{table}</details>"
    if never := total - len(classes):
        text += f" {never:,} of the {total:,} classes {'was' if never == 1 else 'were'} never predicted."
    plot = _plot(plotted.values(), "Precision against coverage, by predicted class")
    return [f"<p>{text}</p>", plot, f"<p>{legend}</p>", table]


def _plot(lines: Iterable[Evidence], title: str, threshold: float | None = None) -> str:
    """Return an HTML image of precision against coverage.

    Class names stay out of the picture, because Matplotlib reads some as formulas and lacks most scripts' letters.
    """
    figure = Figure((5, 3.2), layout="constrained")
    axes = figure.subplots()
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
    figure.savefig(file := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<img src="{source}" alt="{title}" width="520" style="max-width: 100%">'


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return an HTML table, with every cell escaped."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<div style="overflow-x: auto"><table>{line("th", header)}{body}</table></div>'
