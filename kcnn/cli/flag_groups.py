"""The help of each command, which shows its flags in groups, with the few that most people need first."""

from functools import partial
from typing import TYPE_CHECKING

from cyclopts import Group

if TYPE_CHECKING:
    from cyclopts.help import HelpPanel
    from rich.console import Console, ConsoleOptions

COMMON, REST = "Common", "Other"
_RULES = "target-recall reject target-precision threshold"
_GROUPS = "group-column group-by-subfolder group-pattern"
_TABLES = "path-column label-column images skip-unreadable"
_TRAINING = {
    COMMON: "out unlabeled good more-labels max-ms region overwrite",
    "What to search": "learning-rates gammas deltas",
    "How long to train": "minutes steps resume",
    "The network and its teacher": "arch size pretrained init kernel freeze",
    "Reading the data": f"parts empty {_TABLES} labels-per-class",
    "Preparing the images": "flip channels fit bands augment",
    "Measuring accuracy": f"{_GROUPS} folds validation target-precision",
    REST: "",
    "Advanced: the objective and the optimiser": "tuned learning-rate gamma delta ridge batch-size optimizer plain",
    "Advanced: the kernel's factor": "factor rank landmarks views fresh-views",
}
_LABELLING = {
    COMMON: "classes count out unlabeled more-labels",
    "Reading the images": "parts empty region bands group-by-subfolder group-pattern data",
    REST: "",
}
GROUPS = {
    "train": _TRAINING,
    "tune": _TRAINING,
    "export": {
        COMMON: "out precision overwrite",
        "When to reject or flag an image": f"false-rejects good {_RULES} unfamiliar",
        REST: "",
    },
    "predict": {
        COMMON: "json csv sort-into keep parts",
        "Clips and cameras": "smooth events empty cut-out camera-size certificate",
        "When to reject or flag an image": _RULES,
        REST: "",
    },
    "eval": {
        COMMON: "report json csv fail-if-worse",
        "Reading the data": f"split include-seen parts empty {_TABLES} {_GROUPS}",
        "When to reject or flag an image": _RULES,
        REST: "",
    },
    "serve": {
        COMMON: "MODELS host port api-key keep device",
        "Behind a proxy": "root-path cors-origins drain idle-timeout access-log",
        REST: "",
        "Limits, for each worker": "max-queue max-batch batch-wait-ms max-body-mb upload-memory-mb decode-memory-mb "
        "timeout",
    },
    "label": _LABELLING,
    "suggest": _LABELLING,
}
"""These are each command's titles and their flags. A flag that they do not name goes under `REST`."""
_EMPTY_DEFAULTS = ("()", "False", '""')


def grouped(command: str) -> Group:
    """Return the group that holds all of a command's flags, and that prints them under the command's titles."""
    return Group("Parameters", help_formatter=partial(_print, GROUPS.get(command, {REST: ""})))


def _print(titles: dict[str, str], console: "Console", options: "ConsoleOptions", panel: "HelpPanel") -> None:
    from cyclopts.help import DefaultFormatter  # Only help should pay for this import.

    entries = {
        entry.names[0].removeprefix("--"): entry.copy(default=None) if entry.default in _EMPTY_DEFAULTS else entry
        for entry in panel.entries
    }
    groups = {
        title: [entries.pop(flag) for flag in flags.split() if flag in entries] for title, flags in titles.items()
    }
    groups[REST] += entries.values()
    for title, members in groups.items():
        DefaultFormatter()(console, options, panel.copy(title=title if len(groups) > 1 else "Flags", entries=members))
