"""The help of `kcnn train` and `kcnn tune`, whose many flags are shown in groups, the common ones first."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cyclopts.help import HelpPanel
    from rich.console import Console, ConsoleOptions

REST = "Other"
GROUPS = {
    "Common": "out unlabeled good more-labels arch max-ms minutes steps size target-precision resume overwrite",
    "What to search": "learning-rates gammas deltas",
    "Reading the data": "parts empty path-column label-column images skip-unreadable labels-per-class",
    "Preparing the images": "channels fit region bands augment flip",
    "Measuring accuracy": "folds validation group-column group-by-subfolder group-pattern",
    "The kernel and the network": "kernel pretrained freeze init",
    REST: "device seed verbose",
    "Advanced: the objective and the optimiser": "tuned learning-rate gamma delta ridge batch-size optimizer plain",
    "Advanced: the kernel's factor": "factor rank landmarks views fresh-views",
}


def in_groups(console: "Console", options: "ConsoleOptions", panel: "HelpPanel") -> None:
    """Print a command's flags under the titles in `GROUPS`. A flag that `GROUPS` does not name goes under `REST`."""
    from cyclopts.help import DefaultFormatter  # Only help should pay for this import.

    entries = {entry.names[0].removeprefix("--"): entry for entry in panel.entries}
    groups = {
        title: [entries.pop(flag) for flag in flags.split() if flag in entries] for title, flags in GROUPS.items()
    }
    groups[REST] += entries.values()
    for title, members in groups.items():
        DefaultFormatter()(console, options, panel.copy(title=title, entries=members))
