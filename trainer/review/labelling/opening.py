"""From a run or a pile, as the user named it, to a desk and the command that trains on its labels."""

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
from kcnn.text import counted, some
from kcnn.trainer.data.sources import gather
from kcnn.trainer.report.commands import command, train_again
from kcnn.trainer.review import audit
from kcnn.trainer.review.labelling.desk import Desk
from kcnn.trainer.review.labelling.labels import Labels
from kcnn.trainer.review.labelling.looking import Looker
from kcnn.trainer.review.labelling.teacher import Guess
from kcnn.trainer.review.pile import Pile, RunFeatures, read_pile
from kcnn.trainer.review.reopening import data_of
from kcnn.trainer.runs.run import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    target: Path
    settings: DataSettings
    classes: Sequence[str] = ()
    out: Path | None = None
    data: Path | None = None
    count: int | None = None
    pretrained: bool = True

    @property
    def sheet(self) -> Path:
        """Beside the run or pile and named after it, so that no two projects share one."""
        target = Path(os.path.normpath(self.target.absolute()))
        beside = target.parent / f"{target.stem if target.is_file() else target.name}-labels.csv"
        return self.out or Path(relative_path(beside, Path()))

    @property
    def flags(self) -> dict[str, Any]:
        """The settings that the user gave."""
        values = ((field, getattr(self.settings, field.name)) for field in fields(self.settings))
        return {field.name: value for field, value in values if value != field.default}


def open_desk(request: Request) -> tuple[Desk, Callable[[], str]]:
    if request.count is not None and request.count < 1:
        raise KcnnError(f"--count is {request.count}. Give 1 or more.")
    return _for_run(request) if (request.target / "run.json").exists() else _for_pile(request)


def _for_pile(request: Request) -> tuple[Desk, Callable[[], str]]:
    target, settings, sheet = request.target, request.settings, request.sheet
    if request.data:
        raise KcnnError(f"--data is for a run, and {target} has no run.json.")
    examples = read_pile(target, settings)
    labels = _labels(request, examples, request.classes, [target, *settings.unlabeled])
    pile = Pile(labels.examples, settings, pretrained=request.pretrained)
    own = read_pile(target, DataSettings()) if settings.more_labels and target.is_file() else examples
    has_labels = target.is_file() and any(example.label for example in own)
    data, *more_labels = _joined([*[target] * has_labels, *settings.more_labels], [sheet])
    unlabeled = _joined([target] * (not has_labels and target.resolve() != sheet.resolve()), settings.unlabeled)

    def next_command() -> str:
        out = next(path for n in count(1) if not (path := Path(f"run-{n}" if n > 1 else "run")).exists())
        words: list[object] = ["train", data, "--out", out]
        for name, value in (request.flags | {"unlabeled": unlabeled, "more_labels": more_labels}).items():
            flag = f"--{name.replace('_', '-')}"
            values = value if isinstance(value, list) else [value]
            words += [flag] if value is True else chain.from_iterable((flag, each) for each in values)
        return command(*words, *["--no-pretrained"] * (not request.pretrained))

    return Desk(labels, Looker(pile, lambda: labels.targets), {}, "", request.count), next_command


def _for_run(request: Request) -> tuple[Desk, Callable[[], str]]:
    run, flags = Run.open(request.target), request.flags
    if fixed := [f"--{name}" for name in ("region", "bands") if name in flags]:
        raise KcnnError(f"{request.target} is a run, and reads images as it was trained to. Leave out {some(fixed)}.")
    flags.pop("unlabeled", None)
    flags.pop("more_labels", None)
    data, own = data_of(run, request.data, **flags)
    own = replace(own, more_labels=tuple(_joined(own.more_labels, request.settings.more_labels)))
    examples = gather(data, replace(own, unlabeled=request.settings.unlabeled or own.unlabeled))
    if request.settings.unlabeled:  # They stand in place of the data set's unlabelled images too.
        named = {*map(identity, gather([], replace(request.settings, more_labels=())))}
        examples = [example for example in examples if example.label or identity(example) in named]
    present = {example.label for example in examples}
    classes = [*request.classes, *(label for label in run.labels if label in present)]
    labels = _labels(request, examples, classes, [path for path in (data, *own.unlabeled) if isinstance(path, Path)])
    pretrained = request.pretrained and run.settings.get("pretrained") is not False
    pile = Pile(labels.examples, own, pretrained=pretrained, recipe=run.recipe, fallback=RunFeatures(run))
    changes = {name: getattr(own, name) for name in ("images", "group_pattern", "group_column", "group_by_subfolder")}
    changes |= {
        "data": data,
        "unlabeled": _joined(own.unlabeled, request.settings.unlabeled),
        "more_labels": [path for path in _joined(own.more_labels, [labels.path]) if not _is_same(path, data)],
    }
    name, doubts = f"run-{(run.weights_sha256 or '')[:8]}", _doubts(run, request, labels)
    desk = Desk(labels, Looker(pile, lambda: labels.targets), doubts, name, request.count)
    return desk, lambda: train_again(run, **changes)


def _labels(request: Request, examples: Sequence[Example], classes: Sequence[str], places: Sequence[Path]) -> Labels:
    sheet = request.sheet
    if not any(path_of(example.source) for example in examples):
        raise KcnnError("Images inside IDX files have no paths for a CSV. Give image files with --unlabeled.")
    sheet.parent.mkdir(parents=True, exist_ok=True)
    if not all(os.access(path, os.W_OK) for path in (sheet.parent, sheet) if path.exists()):
        raise KcnnError(f"{sheet} cannot be written. Choose another place for the labels with --out.")
    labels = Labels(examples, sheet, classes, places)
    saved = sorted({row.example.label for row in labels.sheet.values() if row.example.label})
    if request.classes and saved and not request.out and not set(saved) & set(classes):
        raise KcnnError(
            f"{sheet} holds labels of other classes: {some(saved)}. "
            "For another project, choose another file with --out. To add to this one, name it with --out."
        )
    return labels


def _doubts(run: Run, request: Request, labels: Labels) -> dict[int, Guess]:
    try:
        found = audit.read(run, request.data)
    except KcnnError as error:
        log.warning("%s No doubtful labels are shown.", error)
        return {}
    if found.unchecked:
        log.warning("Not checked for mistakes: %s. `kcnn audit` says why.", counted(found.unchecked, "label"))
    rows = [(labels.row_of.get(identity(Example(f.path, Path(f.path)))), f) for f in found.suspects if f.is_file]
    if gone := sum(row is None for row, _ in rows):
        log.warning("No longer in the data set: %s with a doubtful label.", counted(gone))
    doubts = {
        row: Guess(labels.number(finding.guess), finding.score)
        for row, finding in rows
        if row is not None and labels.label(row) == finding.label and finding.guess in labels.classes
    }
    return dict([*doubts.items()][: request.count])


def _joined(earlier: Sequence[Path], added: Sequence[Path]) -> list[Path]:
    """Each once, in its later place."""
    return [*(path for path in earlier if not any(_is_same(path, other) for other in added)), *added]


def _is_same(path: Path, other: object) -> bool:
    return isinstance(other, Path | str) and path.resolve() == Path(other).resolve()
