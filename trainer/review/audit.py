"""A run's audit.json lists its labels, the most doubtful first. Training writes it, and `kcnn audit` reads it."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path, PureWindowsPath

import numpy as np
import torch
from torch import Tensor

from kcnn.datasets import Example
from kcnn.errors import KcnnError
from kcnn.files import atomic, regular, relative_path
from kcnn.images import sources
from kcnn.trainer.data import Corpus, Dataset
from kcnn.trainer.judging.estimate import Measured
from kcnn.trainer.judging.inspecting import SUSPECT, Limit
from kcnn.trainer.priors.store import Rows
from kcnn.trainer.review import doubt
from kcnn.trainer.review.reopening import relocated
from kcnn.trainer.runs.run import Run, reading

FILE = "audit.json"


@dataclass(frozen=True)
class Finding:
    """One labelled image, with the class that was guessed for it without its label, and that guess's score."""

    path: str
    """The absolute path, or only a name if not `is_file`. audit.json stores paths relative to the run folder."""
    label: str
    guess: str
    score: float
    doubt: float
    """The estimated chance that the label is wrong."""
    is_file: bool = True
    """Whether the image is a file of its own, and not an array such as an image inside an IDX file."""


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    unchecked: int
    """The number of labels with no finding, because no model predicted their images without training on them."""

    @property
    def suspects(self) -> list[Finding]:
        """The findings whose label is more likely wrong than right."""
        return [finding for finding in self.findings if finding.doubt > SUSPECT]


def record(run: Run, dataset: Dataset, factors: Sequence[Rows], measured: Measured | None) -> Audit:
    """Estimate how likely each label is to be wrong, write the run's audit.json, and return the audit.

    `factors` are the teacher's kernel factors, [m, 1, p] each, and may be empty. They must not depend on the labels.
    """
    corpus, held_out = dataset.corpus, dataset.held_out
    examples, logits = _left_out_logits(corpus, factors, measured)
    numbers = {label: number for number, label in enumerate(run.labels)}
    targets = torch.tensor([numbers[example.label or ""] for example in examples], dtype=torch.long)
    odds, (scores, guesses) = doubt.log_odds(logits, targets), logits.softmax(1).max(1)
    # Without its only label a class cannot be learnt, so that label would always look wrong.
    sizes = np.bincount(np.r_[corpus.targets[corpus.targets >= 0], held_out.targets])
    rows = zip(examples, guesses.tolist(), scores.tolist(), odds.sigmoid().tolist(), strict=True)
    findings = [
        Finding(path_of(e), e.label or "", run.labels[k], round(s, 4), round(d, 4), bool(sources.path_of(e.source)))
        for e, k, s, d in rows
    ]
    order = odds.argsort(descending=True, stable=True).tolist()
    findings = [findings[row] for row in order if sizes[numbers[findings[row].label]] > 1]
    return _written(run, Audit(findings, int(sizes.sum()) - len(findings)))


def record_parts(run: Run, dataset: Dataset, limit: Limit) -> Audit:
    """Write the audit of a run with --good. Only a good label is ever doubted: a faint defect is a miss."""
    measured, (scores, guesses) = limit.measured, limit.measured.margins.softmax(1).max(1)
    findings = []
    for place in np.lexsort((-scores.numpy(), -limit.doubts)):
        example, guess = measured.corpus.examples[measured.rows[place]], run.labels[guesses[place]]
        figures = round(float(scores[place]), 4), round(float(limit.doubts[place]), 4)
        findings.append(
            Finding(path_of(example), example.label or "", guess, *figures, bool(sources.path_of(example.source)))
        )
    return _written(run, Audit(findings, dataset.corpus.label_count + len(dataset.held_out) - len(findings)))


def _written(run: Run, audit: Audit) -> Audit:
    """Write `audit` to the run's audit.json, and return it."""
    columns = [field.name for field in fields(Finding)]
    stored = _map_folders(audit.findings, lambda folder: relative_path(Path(folder), run.home))
    with atomic(run.folder / FILE) as path:
        path.write_text(json.dumps({"unchecked": audit.unchecked, "columns": columns, "rows": [*map(astuple, stored)]}))
    return audit


def read(run: Run, data: Path | None = None) -> Audit:
    """Return the run's stored audit. `data` is the data set's new place, if it has moved without the run."""
    path = run.folder / FILE
    if run.plan is None:
        raise KcnnError(f"{run.folder} is from kcnn 0.1, which kept nothing to audit its labels with. Train it again.")
    with reading(path):
        stored = json.loads(regular(path).read_bytes())
        rows = (dict(zip(stored["columns"], row, strict=True)) for row in stored["rows"])
        # Format 2 has no `is_file`, and gives each file an absolute path.
        findings = [Finding(is_file=row.pop("is_file", bool(PureWindowsPath(row["path"]).root)), **row) for row in rows]
        return Audit(_map_folders(findings, lambda folder: relocated(run, folder, data)), stored["unchecked"])


def path_of(example: Example) -> str:
    """Return the image's absolute path, or its name if it is not a file."""
    if (path := sources.path_of(example.source)) is None:
        return Path(example.name).name if Path(example.name).is_absolute() else example.name
    return str(path.parent.resolve() / path.name if ".." in path.parts else path.absolute())


def _map_folders(findings: Sequence[Finding], convert: Callable[[str], Path | str]) -> list[Finding]:
    """Return the findings with each file's folder replaced by `convert(folder)`, which is called once a folder."""
    convert = functools.cache(convert)

    def moved(text: str) -> str:
        path = PureWindowsPath(text) if PureWindowsPath(text).drive else Path(text)
        return Path(convert(str(path.parent)), path.name).as_posix()

    return [replace(each, path=moved(each.path)) if each.is_file else each for each in findings]


def _left_out_logits(
    corpus: Corpus, factors: Sequence[Rows], measured: Measured | None
) -> tuple[list[Example], Tensor]:
    """Return the labelled images that the kernels or a network predicted without their labels, and those logits."""
    classes = len(corpus.labels)
    rows = np.flatnonzero(corpus.targets >= 0) if factors else np.zeros(0, np.int64)
    examples = [corpus.examples[row] for row in rows]
    logits = doubt.kernel_logits(factors, corpus.targets, classes, corpus.units) if factors else torch.zeros(0, classes)
    if measured is None:
        return examples, logits
    truth = torch.tensor(measured.answers.targets)
    network = doubt.best_scale(measured.margins, truth) * measured.margins
    if factors and measured.method == "cross-validation":
        places = np.searchsorted(rows, measured.rows)
        logits[places] = doubt.blend_logits(logits[places], network, truth)
        return examples, logits
    return examples + [measured.corpus.examples[row] for row in measured.rows], torch.cat([logits, network])
