"""Setting up `kcnn label` for a run or a pile, and building the command that will train on the new labels."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from kcnn.datasets import DataSettings, Example
from kcnn.datasets.example import identity
from kcnn.errors import KcnnError
from kcnn.files import relative_path
from kcnn.images.sources import path_of
from kcnn.shell import command
from kcnn.text import counted, some
from kcnn.trainer.data.sources import gather
from kcnn.trainer.report.commands import train_again
from kcnn.trainer.review import audit
from kcnn.trainer.review.embedding import Embedder, RunFeatures, read_images
from kcnn.trainer.review.labelling.features import FeatureWorker
from kcnn.trainer.review.labelling.guesses import Guess
from kcnn.trainer.review.labelling.labels import Labels
from kcnn.trainer.review.labelling.selector import Selector
from kcnn.trainer.review.reopening import data_of
from kcnn.trainer.runs.run import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelOptions:
    """The arguments of `kcnn label`. `target` is the run or the pile."""

    target: Path
    settings: DataSettings
    classes: Sequence[str] = ()
    out: Path | None = None
    data: Path | None = None
    count: int | None = None
    pretrained: bool = True

    @property
    def sheet(self) -> Path:
        """The CSV for the labels. By default it is beside the target and named after it, so no projects share one."""
        target = Path(os.path.normpath(self.target.absolute()))
        beside = target.parent / f"{target.stem if target.is_file() else target.name}-labels.csv"
        return self.out or Path(relative_path(beside, Path()))

    @property
    def flags(self) -> dict[str, Any]:
        """The data settings that differ from their defaults."""
        values = ((field, getattr(self.settings, field.name)) for field in fields(self.settings))
        return {field.name: value for field, value in values if value != field.default}


def open_selector(options: LabelOptions) -> tuple[Selector, Callable[[], str]]:
    """Return the selector for the run or pile, and a function that gives the command to train on its labels."""
    if options.count is not None and options.count < 1:
        raise KcnnError(f"--count is {options.count}. Give 1 or more.")
    return _for_run(options) if (options.target / "run.json").exists() else _for_pile(options)


def _for_pile(options: LabelOptions) -> tuple[Selector, Callable[[], str]]:
    """Do the work of `open_selector` for a folder, table or clip that no run has been trained on."""
    target, settings, sheet = options.target, options.settings, options.sheet
    if options.data:
        raise KcnnError(f"--data is for a run, and {target} has no run.json.")
    examples = read_images(target, settings)
    labels = _open_labels(options, examples, options.classes, [target, *settings.unlabeled])
    worker = FeatureWorker(Embedder(labels.examples, settings, pretrained=options.pretrained), lambda: labels.targets)
    own = read_images(target, DataSettings()) if settings.more_labels and target.is_file() else examples
    has_labels = target.is_file() and any(example.label for example in own)
    data, *more_labels = _join_paths([*[target] * has_labels, *settings.more_labels], [sheet])
    unlabeled = _join_paths([target] * (not has_labels and target.resolve() != sheet.resolve()), settings.unlabeled)

    def next_command() -> str:
        out = next(path for n in count(1) if not (path := Path(f"run-{n}" if n > 1 else "run")).exists())
        words: list[object] = ["train", data, "--out", out]
        for name, value in (
            options.flags | {"unlabeled": unlabeled, "more_labels": more_labels} | _skip(worker)
        ).items():
            flag = f"--{name.replace('_', '-')}"
            values = value if isinstance(value, list) else [value]
            words += [flag] if value is True else chain.from_iterable((flag, each) for each in values)
        return command(*words, *["--no-pretrained"] * (not options.pretrained))

    return Selector(labels, worker, {}, "", options.count), next_command


def _for_run(options: LabelOptions) -> tuple[Selector, Callable[[], str]]:
    """Do the work of `open_selector` for a run, whose data set, classes and doubtful labels are used."""
    run, flags = Run.open(options.target), options.flags
    flags.pop("unlabeled", None)
    flags.pop("more_labels", None)
    data, own = data_of(run, options.data, **flags)
    own = replace(own, more_labels=tuple(_join_paths(own.more_labels, options.settings.more_labels)))
    examples = gather(data, replace(own, unlabeled=options.settings.unlabeled or own.unlabeled))
    if options.settings.unlabeled:  # These replace the data set's own unlabelled images too.
        named = {*map(identity, gather([], replace(options.settings, more_labels=())))}
        examples = [example for example in examples if example.label or identity(example) in named]
    present = {example.label for example in examples}
    classes = [*options.classes, *(label for label in run.labels if label in present)]
    labels = _open_labels(
        options, examples, classes, [path for path in (data, *own.unlabeled) if isinstance(path, Path)]
    )
    pretrained = options.pretrained and run.settings.get("pretrained") is not False
    embedder = Embedder(labels.examples, own, pretrained=pretrained, recipe=run.recipe, fallback=RunFeatures(run))
    reading = "images", "group_pattern", "group_column", "group_by_subfolder", "parts", "empty"
    changes = {name: getattr(own, name) for name in reading}
    changes |= {
        "data": data,
        "unlabeled": _join_paths(own.unlabeled, options.settings.unlabeled),
        "more_labels": [path for path in _join_paths(own.more_labels, [labels.path]) if not _is_same_path(path, data)],
    }
    name, doubts = f"run-{(run.weights_sha256 or '')[:8]}", _doubtful_labels(run, options, labels)
    worker = FeatureWorker(embedder, lambda: labels.targets)
    selector = Selector(labels, worker, doubts, name, options.count)
    return selector, lambda: command(*train_again(run, **changes, **_skip(worker)))


def _skip(worker: FeatureWorker) -> dict[str, bool]:
    """Return the flag that trains in spite of unreadable files, unless the teacher has read every file."""
    return {} if worker.processed.all() and not worker.embedder.failures else {"skip_unreadable": True}


def _open_labels(
    options: LabelOptions, examples: Sequence[Example], classes: Sequence[str], places: Sequence[Path]
) -> Labels:
    """Open the CSV of labels, and refuse one that cannot be written or that belongs to another project."""
    sheet = options.sheet
    if not any(path_of(example.source) for example in examples):
        raise KcnnError("Images in MNIST-style IDX files have no paths for a CSV. Give image files with --unlabeled.")
    sheet.parent.mkdir(parents=True, exist_ok=True)
    if not all(os.access(path, os.W_OK) for path in (sheet.parent, sheet) if path.exists()):
        raise KcnnError(f"{sheet} cannot be written. Choose another place for the labels with --out.")
    labels = Labels(examples, sheet, classes, places)
    saved = sorted({row.example.label for row in labels.sheet.values() if row.example.label})
    shared = {*map(labels.class_list.current, classes)} & {*saved, *labels.stored_classes.names}
    if options.classes and saved and not options.out and not shared:
        raise KcnnError(
            f"{sheet} holds labels of other classes: {some(saved)}. "
            "For another project, choose another file with --out. To add to this one, name it with --out."
        )
    return labels


def _doubtful_labels(run: Run, options: LabelOptions, labels: Labels) -> dict[int, Guess]:
    """Return the audit's guess for each row whose label it doubts, the most doubtful first."""
    try:
        found = audit.read(run, options.data)
    except KcnnError as error:
        log.warning("%s No doubtful labels are shown.", error)
        return {}
    if found.unchecked:
        log.warning("Not checked for mistakes: %s. `kcnn audit` says why.", counted(found.unchecked, "label"))
    rows = [(labels.row_of.get(identity(Example(f.path, Path(f.path)))), f) for f in found.suspects if f.is_file]
    if gone := sum(row is None for row, _ in rows):
        log.warning("No longer in the data set: %s with a doubtful label.", counted(gone))
    current = labels.class_list.current
    doubts = {
        row: Guess(labels.number(current(finding.guess)), finding.score)
        for row, finding in rows
        if row is not None and labels.label(row) == current(finding.label) and current(finding.guess) in labels.classes
    }
    return dict([*doubts.items()][: options.count])


def _join_paths(earlier: Sequence[Path], added: Sequence[Path]) -> list[Path]:
    """Join two lists of paths. A path that is in both keeps only its later position."""
    return [*(path for path in earlier if not any(_is_same_path(path, other) for other in added)), *added]


def _is_same_path(path: Path, other: object) -> bool:
    return isinstance(other, Path | str) and path.resolve() == Path(other).resolve()
