"""Measuring models on labelled images, counting each image once and leaving out the models' training images."""

import functools
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kcnn.datasets import Example
from kcnn.datasets.example import identity, in_order
from kcnn.datasets.scoring import mean_interval, reject_figures, roc_figures, score, units_of
from kcnn.decision import Decision, Prediction, unjudged_reason
from kcnn.errors import ImageError, KcnnError
from kcnn.evidence import Scored
from kcnn.images import load_flagged
from kcnn.images.batches import attempts, default_threads, failure_report, in_batches, with_progress
from kcnn.metadata import OUTPUT_NAME, Metadata
from kcnn.parts.settings import PartSettings
from kcnn.reports.evaluation import Evaluation
from kcnn.runtime import LoadedModel
from kcnn.seen import Match, Seen
from kcnn.text import counted, lines, some

log = logging.getLogger(__name__)


class Answer(NamedTuple):
    """A model's result for one image. `match` says whether the model was trained on a copy or a look-alike of it."""

    prediction: Prediction
    probabilities: NDArray[np.float32]
    match: Match | None


@dataclass(frozen=True)
class NamedModel:
    """An ONNX file or a run that is to be measured, with the name that the results show for it."""

    name: str
    model: LoadedModel
    decision: Decision
    station: PartSettings | None = None
    """With --parts, an image of a part gets the verdict of all that part's frames."""

    def answers(self, examples: Sequence[Example]) -> list[Answer | ImageError]:
        """Run the model on every image, and return each one's answer or the error from reading it."""
        metadata = self.decision.metadata
        seen = Seen.from_text(metadata.trained_on, self.name) if metadata.trained_on else None
        if seen is None:
            log.info("%s keeps no record of its training images, so any that are here are not left out.", self.name)

        columns = {label: column for column, label in enumerate(metadata.labels)}

        def run(batch: Sequence[Example]) -> list[Answer | ImageError]:
            loaded = attempts(lambda source: load_flagged(source, metadata.recipe), [each.source for each in batch])
            readable = [item for item in loaded if not isinstance(item, ImageError)]
            pixels = np.array([item.pixels for item in readable])
            found: Iterator[Answer] = iter(())
            if len(pixels):
                outputs = self.model.outputs(pixels)
                labels = (each.label for each, item in zip(batch, loaded, strict=True) if isinstance(item, tuple))
                targets = [columns.get(label or "", -1) for label in labels]
                matches = seen.matches(pixels, targets, metadata.trained_classes) if seen else [None] * len(pixels)
                found = map(Answer, self.decision.predictions(outputs, 1, readable), outputs[OUTPUT_NAME], matches)
            return [item if isinstance(item, ImageError) else next(found) for item in loaded]

        answers = list(with_progress(in_batches(run, examples, default_threads()), len(examples), self.name))
        if self.station:
            from kcnn.parts.replaying import replay  # OpenCV is slow to import, and is an extra.

            sources = {row: examples[row].source for row, got in enumerate(answers) if isinstance(got, Answer)}
            verdicts = replay(self.model, self.decision, sources, self.station.empty)
            for row, (prediction, probabilities) in verdicts.items():
                if isinstance(single := answers[row], Answer):
                    answers[row] = Answer(prediction, probabilities, single.match)
            log.info("%s judged %s as `predict --parts` does.", self.name, counted(len(verdicts), "part"))
            if stills := len(sources) - len(verdicts):
                log.warning("%s judged %s alone, with no clip to vote in.", self.name, counted(stills, "still image"))
        return answers


def measure(
    models: Sequence[NamedModel],
    listed: Sequence[Example],
    *,
    skip_unreadable: bool = False,
    include_seen: bool = False,
) -> list[Evaluation]:
    """Measure each model on the same images: those that every model can read and that no model was trained on."""
    examples = _without_repeats(listed)
    all_reject = all(model.decision.reject for model in models)
    labelled = [_with_defects_renamed(model, examples) if all_reject else examples for model in models]
    unknown = [*map(_unknown_labels, models, labelled)]
    results = [model.answers(each) for model, each in zip(models, labelled, strict=True)]
    failures = {row: str(got) for each in results for row, got in enumerate(each) if isinstance(got, ImageError)}
    _report_failures(list(failures.values()), len(examples), skip_unreadable)
    answers = [
        {r: got for r, got in enumerate(each) if isinstance(got, Answer) and r not in failures} for each in results
    ]

    seen = _seen(labelled[0], answers)
    rows = [row for row in answers[0] if include_seen or row not in seen]
    _report_seen([examples[row].name for row in seen], Counter(seen.values()), len(answers[0]), include_seen)
    kinds = Counter(() if include_seen else seen.values())
    left_out = {"copies": kinds["copy"], "look_alikes": kinds["look-alike"], "repeats": len(listed) - len(examples)}
    evaluations = []
    for model, given, labels, each in zip(models, labelled, unknown, answers, strict=True):
        metadata, own, kept = model.decision.metadata, [each[row] for row in rows], [given[row] for row in rows]
        figures = _figures(metadata, kept, own) | {
            "unknown_labels": labels,
            "unreadable": len(failures),
            "seen_in_training": sum(each[row].match is not None for row in seen) if metadata.trained_on else None,
            "left_out": left_out,
        }
        bad = np.isin(metadata.labels, metadata.reject.classes if metadata.reject else ())
        predictions = [got.prediction | {"chance_of_bad": float(got.probabilities[bad].sum())} for got in own]
        given_labels, scores = tuple(examples[row].label or "" for row in rows), [got.probabilities for got in own]
        evaluations.append(
            Evaluation(
                model.name,
                metadata.labels,
                metadata.recipe,
                kept,
                predictions,
                figures,
                model.model,
                given_labels,
                np.array(scores),
            )
        )
    return evaluations


def _seen(examples: Sequence[Example], answers: Sequence[Mapping[int, Answer]]) -> dict[int, Match]:
    """Return the rows to leave out because some model was trained on them, each as a copy or a look-alike.

    A look-alike of an unlabelled image may be a bad part under the same camera as a good one. So a class's such images
    stay if a model does worse on them than on the class's other images, since they cannot then be flattering it.
    """
    kinds: defaultdict[int, set[Match]] = defaultdict(set)
    for row, match in ((row, got.match) for each in answers for row, got in each.items() if got.match):
        kinds[row].add(match)
    unsure, unseen = defaultdict[str | None, list[int]](list), defaultdict[str | None, list[int]](list)
    for row in answers[0]:
        if kinds.get(row, set()) <= {"unlabelled look-alike"}:
            (unsure if row in kinds else unseen)[examples[row].label].append(row)

    def wrong(model: Mapping[int, Answer], rows: list[int]) -> float:
        return fmean(model[row].prediction["label"] != examples[row].label for row in rows) if rows else 0.5

    for label, rows in unsure.items():
        if any(wrong(model, rows) > wrong(model, unseen[label]) for model in answers):
            for row in rows:
                del kinds[row]
    return {row: "copy" if "copy" in found else "look-alike" for row, found in sorted(kinds.items())}


def _figures(metadata: Metadata, examples: list[Example], answers: list[Answer]) -> dict[str, Any]:
    """Return the figures of `kcnn eval --json` that follow from one model's answers."""
    truths, predictions = [example.label or "" for example in examples], [got.prediction for got in answers]
    columns, units = {label: k for k, label in enumerate(metadata.labels)}, units_of(examples)
    targets = np.array([columns.get(truth, -1) for truth in truths])
    probabilities, known, rule = np.array([got.probabilities for got in answers]), targets >= 0, metadata.reject
    scored, unjudged = Scored(probabilities, targets, units), [bool(unjudged_reason(each)) for each in predictions]
    ranked = scored if rule else Scored(probabilities[known], targets[known], units[known])
    return {
        **score(truths, predictions),
        "interval": mean_interval(truths, [result["label"] for result in predictions], units),
        **({"reject": reject_figures(scored, metadata, rule, unjudged)} if rule else {}),
        **roc_figures(ranked, metadata.labels, rule),
        "threshold": metadata.threshold,
        "calibrated": metadata.calibrated,
        "version": metadata.version,
    }


def _without_repeats(examples: Sequence[Example]) -> list[Example]:
    """Return the examples with each image listed once. Raises KcnnError if one image has two labels."""
    real_folder, clashes = functools.cache(os.path.realpath), []
    first: dict[object, Example] = {}
    for example in examples:
        source = example.source
        key = identity(example, real_folder), hash(source.tobytes()) if isinstance(source, np.ndarray) else None
        if (earlier := first.setdefault(key, example)).label != example.label:
            clashes.append(f"{example.name} ({earlier.label} and {example.label})")
    if clashes:
        raise KcnnError(f"The same file is under two labels. Keep one for each:{lines(clashes)}")
    if len(first) < len(examples):
        log.warning("Left out %s of images that are listed already.", counted(len(examples) - len(first), "row"))
    return list(first.values())


def _with_defects_renamed(model: NamedModel, examples: list[Example]) -> list[Example]:
    """If the model is from --good and knows one kind of defect, count each label that it lacks as that kind."""
    metadata, truths = model.decision.metadata, {each.label or "" for each in examples}
    kinds, new = metadata.reject.classes if metadata.reject else (), truths - set(metadata.labels)
    if not (metadata.false_rejects and len(kinds) == 1 and new and new != truths):
        return examples
    log.info("%s counts these labels as %r: %s", model.name, kinds[0], some(in_order(new), 20))
    return [replace(each, label=kinds[0]) if each.label in new else each for each in examples]


def _unknown_labels(model: NamedModel, examples: list[Example]) -> tuple[str, ...]:
    """Return the data's labels that the model has no class for. Raises KcnnError if the model knows no label."""
    truths, classes = {example.label or "" for example in examples}, model.decision.metadata.labels
    unknown = in_order(truths - set(classes))
    if len(unknown) == len(truths):
        raise KcnnError(
            f"No label of the data ({some(unknown)}) is a class of {model.name} ({some(classes)}). "
            "Labels are matched by name."
        )
    if unknown:
        log.warning(
            "%s has no class for these labels, so their images count as errors: %s", model.name, some(unknown, 20)
        )
    return unknown


def _report_failures(causes: list[str], total: int, skip: bool) -> None:
    """Raise KcnnError for unreadable images, or only log them if `skip` is true and some image could be read."""
    if not causes:
        return
    report = failure_report(causes, total)
    if len(causes) == total:
        raise KcnnError(report)
    if not skip:
        raise KcnnError(f"{report}\nRepair or remove them, or measure without them with --skip-unreadable.")
    log.warning("%s\nThe figures leave them out.", report)


def _report_seen(names: list[str], kinds: Counter[Match], total: int, include: bool) -> None:
    """Log which images were in training. Raises KcnnError if leaving them out would leave nothing to measure."""
    if not names:
        return
    found = (
        f"{len(names):,} of the {counted(total)} were in training, {kinds['copy']:,} as copies and "
        f"{kinds['look-alike']:,} as look-alikes: {some(names, 3)}."
    )
    if len(names) == total and not include:
        raise KcnnError(f"{found} Measure on new images, or pass --include-seen for figures that are too good.")
    log.warning("%s %s", found, "So the figures may be too good." if include else "The figures leave them out.")
