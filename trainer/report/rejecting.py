"""The report's section on misses against false rejects."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from kcnn.datasets.scoring import good_class, roc_figures
from kcnn.evidence import fewest_images
from kcnn.rejecting import FALSE_ALARMS, Tradeoff
from kcnn.reports.pages import render
from kcnn.shell import flag
from kcnn.thresholds import RECALLS, offered_thresholds
from kcnn.trainer.head.calibration import Answers

MOST_CLASSES = 12
USABLE_FALSE_REJECTS = 0.1
"""A table's command is for the strictest threshold that rejects at most this share of the good images."""


def fragment(unseen: Answers, temperature: float, export_command: Callable[..., str], checked: bool = True) -> str:
    """Return the section's HTML. `export_command` takes a file's stem and flags, and gives the command.

    A model that is `checked` rejects unfamiliar images too. Each class is the only bad one, and then the only good one.
    A class whose name says that it is good is never bad.
    """
    scored, labels, measured = unseen.scored(temperature), unseen.labels, np.unique(unseen.targets).tolist()
    if len(measured) < 2:
        return ""
    stored, good, stems = scored.kept(), good_class(labels), (f"rule{number}" for number in count(1))

    def table(title: str, classes: Sequence[int], flags: Sequence[str]) -> dict[str, Any]:
        tradeoff = replace(Tradeoff.of(stored, classes), false_alarms=FALSE_ALARMS * checked)
        rows, tested = tradeoff.table(offered_thresholds(tradeoff)), int(tradeoff.bad.sum())
        usable = [row for row in rows if (row["false_rejects"]["rate"] or 0) <= USABLE_FALSE_REJECTS] or rows[-1:]
        target = usable and usable[0]["target_recall"]
        next_target = next((recall for recall in RECALLS if fewest_images(recall) > tested), None)
        return {
            "title": title,
            "rows": rows,
            "has_ties": len({(row["missed"]["count"], row["false_rejects"]["count"]) for row in rows}) < len(rows),
            "command": export_command(next(stems), *flags, *(("--target-recall", target) if target else ())),
            "threshold": usable and usable[0]["threshold"],
            "next_target": next_target,
            "needed": next_target and fewest_images(next_target),
            "tested": tested,
        }

    bad = [k for k in measured if k != good]
    passing = [] if len(labels) == 2 else [good] if good in measured else measured * (len(labels) <= MOST_CLASSES)
    tables = [
        table(f"Rejecting every class but {label}", [k for k in range(len(labels)) if k != own], flag("good", label))
        for own, label in enumerate(labels)
        if own in passing
    ]
    tables += [table(f"Rejecting {labels[k]}", [k], flag("reject", labels[k])) for k in bad[:MOST_CLASSES]]
    return render(
        "kcnn.trainer.report/decisions.html",
        tables=tables,
        others=len(bad) > MOST_CLASSES,
        figures=roc_figures(scored, labels),
        false_alarms=FALSE_ALARMS * checked,
    )
