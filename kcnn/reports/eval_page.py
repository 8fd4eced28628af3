"""The page of `kcnn eval --report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kcnn.datasets import Example
from kcnn.decision import unjudged_reason
from kcnn.reports.breakdown import MOST_EXAMPLES, Breakdown, Mistake
from kcnn.reports.comparing import Comparison
from kcnn.reports.evaluation import Evaluation
from kcnn.reports.pages import write_page
from kcnn.reports.verdicts import escape_rows, sentences
from kcnn.shell import command
from kcnn.text import some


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
        comparisons=[{**each, "sentences": sentences(each), "rows": escape_rows(each)} for each in named],
    )


def _page_figures(evaluation: Evaluation, name: str, folder: Path) -> dict[str, Any]:
    """Return what the page shows of one model. The page's command runs in `folder`."""
    threshold, rejects = evaluation.figures["threshold"], evaluation.rejects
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
