"""What `kcnn eval` found, as text, as CSV and as a page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from kcnn.datasets import Example, csv_line
from kcnn.datasets.comparison import compare
from kcnn.decision import UNJUDGED, unjudged_reason
from kcnn.errors import printable
from kcnn.images import load_image
from kcnn.metadata import DEFECT_MAP, UNCALIBRATED
from kcnn.recipe import Recipe
from kcnn.rejecting import EVEN_ODDS
from kcnn.reports.breakdown import MOST_EXAMPLES, Breakdown, Mistake
from kcnn.reports.maps import RED, with_map
from kcnn.reports.pages import thumbnail, write_page
from kcnn.runtime import LoadedModel
from kcnn.shell import command
from kcnn.text import counted, percent, some

Comparison = Mapping[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """One model's predictions for a list of labelled images, and the figures computed from them."""

    name: str
    labels: tuple[str, ...]
    recipe: Recipe
    examples: list[Example]
    predictions: list[dict[str, Any]]
    """Each prediction also has `chance_of_bad`, the summed probability of the classes that the model rejects."""
    figures: dict[str, Any]
    model: LoadedModel | None = None
    renamed: tuple[str, ...] = ()
    """These labels of the data count as the model's one class of defect."""

    @property
    def inspects(self) -> bool:
        """Whether the model was trained with --good, so that its scores are not chances."""
        return "defect_score" in self.predictions[0]

    @property
    def good(self) -> set[str]:
        """The classes that the model's reject rule passes."""
        return set(self.labels) - set(self.figures["reject"]["classes"])

    def picture(self, example: Example, prediction: Mapping[str, Any]) -> Image.Image:
        """Return a thumbnail of the model's input, with its defect map if it has one."""
        pixels = load_image(example.source, self.recipe)
        if not (self.model and self.inspects):
            return thumbnail(pixels)
        defect_map = self.model.outputs(pixels[None])[DEFECT_MAP][0]
        return with_map(thumbnail(pixels, 256), defect_map, self.recipe, RED if "where" in prediction else None)

    def mistakes(self) -> list[tuple[Example, dict[str, Any]]]:
        """Return each wrongly classified image with its prediction, the most confident first."""
        pairs = zip(self.examples, self.predictions, strict=True)
        return sorted((pair for pair in pairs if pair[0].label != pair[1]["label"]), key=lambda pair: -pair[1]["score"])

    def wrong_decisions(self, rejected: bool) -> list[tuple[Example, dict[str, Any]]]:
        """Return the good images that were `rejected`, or else the bad ones that passed, with their predictions.

        The worst error comes first.
        """
        pairs, good = zip(self.examples, self.predictions, strict=True), self.good
        wrong = (pair for pair in pairs if pair[1]["reject"] == (pair[0].label in good) == rejected)
        return sorted(wrong, key=lambda pair: pair[1].get("defect_score", pair[1]["chance_of_bad"]), reverse=rejected)


def compare_all(evaluations: Sequence[Evaluation]) -> list[dict[str, Any]]:
    """Compare every pair of models by their labels, or by pass and reject where `_by_decision` says so."""
    examples = evaluations[0].examples
    if not _by_decision(evaluations):
        return compare(examples, [(each.name, [one["label"] for one in each.predictions]) for each in evaluations])
    good, words = set.union(*(each.good for each in evaluations)), ("pass", "reject")
    is_bad = [not any(each.examples[row].label in good for each in evaluations) for row in range(len(examples))]
    sides = [replace(example, label=words[bad]) for example, bad in zip(examples, is_bad, strict=True)]
    return compare(sides, [(each.name, [words[one["reject"]] for one in each.predictions]) for each in evaluations])


def _by_decision(evaluations: Sequence[Evaluation]) -> bool:
    """Return whether to compare passes and rejects, since a model from --good may give a defect any name."""
    return any(each.inspects for each in evaluations) and all("reject" in each.figures for each in evaluations)


def as_text(evaluations: Sequence[Evaluation], comparisons: Sequence[Comparison]) -> str:
    """Return one model's table of classes, or several models' figures side by side with their comparisons."""
    if len(evaluations) == 1:
        return _class_table(evaluations[0].figures, has_chances=not evaluations[0].inspects)
    lines, by_decision = [], _by_decision(evaluations)
    if not by_decision:
        lines.append("accuracy  mean class accuracy       F1  model")
        for each in evaluations:
            accuracy, mean, f1 = (_percent(each.figures[key]) for key in ("accuracy", "mean_class_accuracy", "f1"))
            lines.append(f"{accuracy:>8}  {mean:>19}  {f1:>7}  {each.name}")
    for each in evaluations:
        if found := _reject_lines(each.figures):
            lines += ["", f"{each.name}:", *found]
    lines += _left_out_lines(evaluations[0].figures)
    lines += ["", f"On the same {counted(len(evaluations[0].examples))}{', as pass or reject' * by_decision}:"]
    for comparison in comparisons:
        lines += ["", *_comparison_sentences(comparison)]
    return "\n".join(map(printable, lines)).lstrip("\n")


def as_csv(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    """Yield a CSV header, and then a line for each mistake of each model."""
    yield csv_line(("path", "label", "guess", "score", "model"))
    for each in evaluations:
        for example, result in each.mistakes():
            yield csv_line((example.name, example.label, result["label"], f"{result['score']:.6f}", each.name))


def write_report(path: Path, data: Path, evaluations: Sequence[Evaluation], comparisons: Sequence[Comparison]) -> None:
    """Write the HTML page of `kcnn eval`."""
    names = _distinct_short_names([each.name for each in evaluations])
    models = [_page_figures(each, names[each.name], path.parent) for each in evaluations]
    title = f"{some([each['name'] for each in models], 3)} on {_shortened(str(data))}"
    named = [{**each, "first": names[each["first"]], "second": names[each["second"]]} for each in comparisons]
    write_page(
        path,
        "kcnn.reports/eval.html",
        title=title,
        models=models,
        comparisons=[*map(_comparison_sentences, named)],
        by_decision=_by_decision(evaluations),
    )


def _page_figures(evaluation: Evaluation, name: str, folder: Path) -> dict[str, Any]:
    """Return what the page shows of one model. The page's command runs in `folder`."""
    threshold, rejects = evaluation.figures["threshold"], "reject" in evaluation.figures
    mistakes = [] if evaluation.inspects else evaluation.mistakes()
    missed, wasted = (evaluation.wrong_decisions(rejected) if rejects else [] for rejected in (False, True))
    worst = [] if evaluation.inspects else missed + mistakes + wasted  # An inspector's pictures show its map already.
    file = next((example.source for example, _ in worst if isinstance(example.source, Path)), None)

    def gallery(pairs: Sequence[tuple[Example, dict[str, Any]]]) -> list[Mistake]:
        return [
            Mistake(evaluation.picture(example, got), _shortened(example.name), example.label or "", got)
            for example, got in pairs[:MOST_EXAMPLES]
        ]

    return {
        "name": name,
        "figures": evaluation.figures,
        "inspects": evaluation.inspects,
        "share": evaluation.model and evaluation.model.metadata.false_rejects,
        "renamed": evaluation.renamed,
        "chance": 1 / len(evaluation.labels),
        "errors": Breakdown.of(evaluation.figures),
        "under_threshold": np.mean([each["score"] < (threshold or 0) for each in evaluation.predictions]),
        "explain": file and command("explain", Path(evaluation.name), file, folder=folder),
        "examples": gallery(mistakes),
        "missed": gallery(missed),
        "wasted": gallery(wasted),
        "good_unjudged": sum(bool(unjudged_reason(got)) for _, got in wasted),
    }


def _shortened(name: str, parts: int = 2) -> str:
    """Cut an absolute path to its last parts, because pages get shared."""
    return "/".join(Path(name).parts[1:][-parts:]) if Path(name).is_absolute() else name


def _distinct_short_names(names: Sequence[str]) -> dict[str, str]:
    """Return each name shortened, with as many parts as it takes to tell them all apart."""
    for parts in range(2, max(len(Path(name).parts) for name in names)):
        short = {name: _shortened(name, parts) for name in names}
        if len(set(short.values())) == len(short):
            return short
    return {name: name for name in names}


def _comparison_sentences(comparison: Comparison) -> list[str]:
    """Say which of two models leads, by how much, and whether the lead could be noise."""
    first, second = comparison["first"], comparison["second"]
    only_first, only_second = comparison["only_first_right"], comparison["only_second_right"]
    if not only_first and not only_second:
        return [f"{first} and {second} get exactly the same images right."]
    measures = {"mean class accuracy": comparison["mean_class_accuracy"], "accuracy": comparison["accuracy"]}
    if len({(np.sign(test["difference"]), test["significant"]) for test in measures.values()}) == 1:
        del measures["accuracy"]  # Both measures agree, so one sentence is enough.
    sentences = []
    for measure, test in measures.items():
        if not (difference := test["difference"]):
            sentences.append(f"{first} and {second} have the same {measure}.")
            continue
        ahead, behind = (second, first) if difference > 0 else (first, second)
        verdict = "That is more than noise" if test["significant"] else "That could be noise"
        p = "p < 0.001" if test["p_value"] < 0.001 else f"p = {test['p_value']:.3f}"
        sentences.append(f"{ahead} leads {behind} by {100 * abs(difference):.1f} points of {measure}. {verdict} ({p}).")
    return [*sentences, f"Only {first} is right on {counted(only_first)}, and only {second} on {only_second:,}."]


def _class_table(figures: Mapping[str, Any], has_chances: bool) -> str:
    """Return one model's figures as text: a row for each class, and then the totals."""
    lines = [f"{'images':>7}  accuracy  precision       F1  class"]
    for label, row in figures["classes"].items():
        accuracy, precision, f1 = (_percent(row[key]) for key in ("accuracy", "precision", "f1"))
        line = f"{row['count']:7}  {accuracy:>8}  {precision:>9}  {f1:>7}  {label}"
        mistakes = [f"{answer} {count}" for answer, count in row["mistaken_for"].items()]
        lines.append(printable(line + (f"  (mistaken for: {some(mistakes, 3)})" if mistakes else "")))
    interval = _percent_range(figures["interval"])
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

    def errors(part: Mapping[str, Any]) -> str:
        return f"{part['count']:,} of {part['of']:,} ({_percent_range(part['interval'])})"

    lines = [f"Area under the ROC curve: {figures['roc_auc']:.3f}"] if "roc_auc" in figures else []
    if rule := figures.get("reject"):
        lines += ["", f"Rejecting {' or '.join(rule['classes'])}, with 95% intervals:"]
        if unknown := figures["unknown_labels"]:
            lines.append(f"Images of {some(unknown)} count as bad, since the model has no such class.")
        lines.append(f"{'threshold':>10}  {'missed':<36}false rejects")
        for row in rule["thresholds"]:
            line = f"{row['threshold']:>10g}  {errors(row['missed']):<36}{errors(row['false_rejects']):<36}"
            origin = "no target" * (row["threshold"] == EVEN_ODDS)
            origin = f"--target-recall {row['target_recall']:g}" if row["target_recall"] else origin
            lines.append(f"{line}  {', '.join(filter(None, (origin, 'in use' * row['chosen'])))}".rstrip())
    return lines


def _left_out_lines(figures: Mapping[str, Any]) -> list[str]:
    """Return the lines that count the training images that were left out, if there were any."""
    copies, alike = figures["left_out"]["copies"], figures["left_out"]["look_alikes"]
    line = f"Left out: {copies:,} of the training images and {counted(alike, 'look-alike')}."
    return ["", line] if copies or alike else []


def _percent_range(interval: Sequence[float]) -> str:
    return " to ".join(percent(end, 0) for end in interval)


def _percent(share: float | None) -> str:
    return percent(share, 2)
