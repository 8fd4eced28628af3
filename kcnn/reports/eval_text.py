"""What `kcnn eval` prints, as text or as CSV."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kcnn.datasets import csv_line
from kcnn.decision import UNJUDGED
from kcnn.errors import printable
from kcnn.metadata import UNCALIBRATED
from kcnn.rejecting import EVEN_ODDS
from kcnn.reports.comparing import Comparison
from kcnn.reports.evaluation import Evaluation
from kcnn.reports.verdicts import error_count, escape_rows, percent_range, sentences
from kcnn.text import counted, percent, some


def as_text(evaluations: Sequence[Evaluation], comparisons: Sequence[Comparison]) -> str:
    """Return one model's table of classes, or several models' figures side by side with their comparisons."""
    if len(evaluations) == 1:
        return _class_table(evaluations[0].figures, has_chances=not evaluations[0].inspects)
    lines = []
    if not any(each.inspects for each in evaluations):
        lines.append("accuracy  mean class accuracy       F1  model")
        for each in evaluations:
            accuracy, mean, f1 = (_percent(each.figures[key]) for key in ("accuracy", "mean_class_accuracy", "f1"))
            lines.append(f"{accuracy:>8}  {mean:>19}  {f1:>7}  {each.name}")
    for each in evaluations:
        if "roc_auc" in each.figures:
            lines.append(f"Area under the ROC curve of {each.name}: {each.figures['roc_auc']:.3f}")
    lines += _left_out_lines(evaluations[0].figures)
    lines += ["", f"On the same {counted(len(evaluations[0].examples))}:"]
    for comparison in comparisons:
        if rows := escape_rows(comparison):
            cells = [["", *(f"{comparison[side]} (95% interval)" for side in ("first", "second")), "p"], *rows]
            cells = [[*map(printable, row)] for row in cells]
            widths = [max(len(row[column]) for row in cells) for column in range(4)]
            lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)]
        lines += ["", *sentences(comparison)]
    return "\n".join(map(printable, lines)).lstrip("\n")


def as_csv(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    """Yield a CSV header, and then a line for each mistake of each model."""
    yield csv_line(("path", "label", "guess", "score", "model"))
    for each in evaluations:
        for example, result in each.mistakes():
            yield csv_line((example.name, example.label, result["label"], f"{result['score']:.6f}", each.name))


def _class_table(figures: Mapping[str, Any], has_chances: bool) -> str:
    """Return one model's figures as text: a row for each class, and then the totals."""
    lines = [f"{'images':>7}  accuracy  precision       F1  class"]
    for label, row in figures["classes"].items():
        accuracy, precision, f1 = (_percent(row[key]) for key in ("accuracy", "precision", "f1"))
        line = f"{row['count']:7}  {accuracy:>8}  {precision:>9}  {f1:>7}  {label}"
        mistakes = [f"{answer} {count}" for answer, count in row["mistaken_for"].items()]
        lines.append(printable(line + (f"  (mistaken for: {some(mistakes, 3)})" if mistakes else "")))
    interval = percent_range(figures["interval"])
    lines += [
        "",
        f"Accuracy: {_percent(figures['accuracy'])} of {counted(figures['count'])}",
        f"Mean class accuracy: {_percent(figures['mean_class_accuracy'])} (95% interval: {interval})",
        f"F1, averaged over the classes: {_percent(figures['f1'])}",
        *[f"Expected calibration error: {_percent(figures['expected_calibration_error'])}"] * has_chances,
    ]
    if not figures["calibrated"]:
        lines.append(UNCALIBRATED)
    if figures["threshold"] is not None:
        why = f"score under {figures['threshold']:.3f}" + (", or rejected under another label" * ("reject" in figures))
        lines.append(f"Flagged as uncertain ({why}): {_percent(figures['flagged'])}")
        lines.append(f"Precision of the rest: {_percent(figures['unflagged_precision'])}")
    lines += [f"Flagged as {flag.replace('_', ' ')}: {_percent(figures[flag])}" for flag in UNJUDGED if flag in figures]
    return "\n".join([*lines, *map(printable, _reject_lines(figures)), *_left_out_lines(figures)])


def _reject_lines(figures: Mapping[str, Any]) -> list[str]:
    """Return the lines on the ROC area and the reject rule, for whichever of the two `figures` has."""
    lines = [f"Area under the ROC curve: {figures['roc_auc']:.3f}"] if "roc_auc" in figures else []
    if rule := figures.get("reject"):
        lines += ["", f"Rejecting {' or '.join(rule['classes'])}, with 95% intervals:"]
        if unknown := figures["unknown_labels"]:
            lines.append(f"Images of {some(unknown)} count as bad, since the model has no such class.")
        lines.append(f"{'threshold':>10}  {'missed':<36}false rejects")
        for row in rule["thresholds"]:
            line = f"{row['threshold']:>10g}  {error_count(row['missed']):<36}{error_count(row['false_rejects']):<36}"
            origin = "the default" * (row["threshold"] == EVEN_ODDS and not row["chosen"])
            origin = f"--target-recall {row['target_recall']:g}" if row["target_recall"] else origin
            lines.append(f"{line}  {', '.join(filter(None, (origin, 'in use' * row['chosen'])))}".rstrip())
    return lines


def _left_out_lines(figures: Mapping[str, Any]) -> list[str]:
    """Return the lines that count the training images that were left out, if there were any."""
    copies, alike = figures["left_out"]["copies"], figures["left_out"]["look_alikes"]
    line = f"Left out: {copies:,} of the training images and {counted(alike, 'look-alike')}."
    return ["", line] if copies or alike else []


def _percent(share: float | None) -> str:
    return percent(share, 2)
