"""The `kcnn` command. Each command is a function in this package, and imports its stage when it is called."""

import io
import logging
import os
import re
import sys
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from cyclopts import App, CycloptsPanel, Group, Parameter

from kcnn import __version__
from kcnn.cli.flag_groups import grouped
from kcnn.errors import KcnnError, PrintableFormatter
from kcnn.hardware import explaining_gpu_memory
from kcnn.text import without_secrets

MAKE, IMPROVE, OTHER = (
    Group(title, sort_key=position)
    for position, title in enumerate(("Make and use a model", "Find and fix mistakes", "Other"))
)
# The summaries are here as well as in the docstrings, so that `kcnn --help` need import no command.
COMMANDS = {
    "train": ("train:train", MAKE, "Train a classifier, or with --good an inspector of parts, and write a run folder."),
    "export": ("export:export", MAKE, "Write a run's network as one ONNX file, in its fastest form."),
    "predict": (
        "predict:predict",
        MAKE,
        "Label images, clips or a camera's frames with a model.\n\n"
        "It goes on past a file that cannot be read, reports it, and exits with 1 at the end.",
    ),
    "serve": ("serve:serve", MAKE, "Serve models over HTTP."),
    "eval": ("evaluate:evaluate", IMPROVE, "Measure a model or a run on labelled images, or compare several."),
    "audit": ("review:audit", IMPROVE, "List the labels that are probably wrong."),
    "explain": (
        "review:explain",
        IMPROVE,
        "Draw where in an image the evidence lies, beside the nearest labelled images.",
    ),
    "label": ("label:label", IMPROVE, "Label a pile of images, or correct and add to a run's labels, in your browser."),
    "suggest": ("suggest:suggest", IMPROVE, "List the unlabelled images most worth labelling, as a CSV to fill in."),
    "demo": ("demo:demo", OTHER, "Try the whole job on digits and on drawn washers. It needs no data and no download."),
    "bench": ("bench:bench", OTHER, "Time a model on this machine."),
    "tune": ("train:tune", OTHER, "Choose the learning rate, gamma and delta by cross-validation."),
}
_USAGES = {
    "predict": "MODEL IMAGES...",
    "eval": "MODEL... DATA",
    "explain": "MODEL IMAGES...",
    "bench": "MODEL [IMAGES...]",
    "demo": "[EXAMPLE]",
}

app = App(
    name="kcnn",
    help="Train a tiny image classifier from a few labels, export it to ONNX and serve it.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    group_commands=OTHER,
    result_action="return_value",
)
for _position, (_name, (_function, _group, _summary)) in enumerate(COMMANDS.items()):
    # The serve command is an App of its own, so it sets its groups where it is defined.
    _options: dict[str, Any] = {} if _name == "serve" else {"group_parameters": grouped(_name)}
    if _name in _USAGES:
        _options["usage"] = f"Usage: kcnn {_name} [OPTIONS] {_USAGES[_name]}"
    app.command(f"kcnn.cli.{_function}", name=_name, help=_summary, group=_group, sort_key=_position, **_options)


def _fill_in_smooth(arguments: Sequence[str]) -> list[str]:
    """Give a bare `--smooth` the value 9, about a third of a second. Cyclopts has no flag with an optional value."""
    pairs = zip_longest(arguments, arguments[1:], fillvalue="")
    return [
        "--smooth=9" if argument == "--smooth" and not re.fullmatch(r"[1-9]\d*", following) else argument
        for argument, following in pairs
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Results go to standard output; progress, warnings and errors to standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page cannot print γ, or many file names.
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("kcnn")
    log.handlers = [logging.StreamHandler()]
    log.handlers[0].setFormatter(PrintableFormatter())
    log.setLevel(logging.INFO)
    arguments = _fill_in_smooth(sys.argv[1:] if arguments is None else arguments)
    try:
        with explaining_gpu_memory():
            app(arguments, error_formatter=lambda error: CycloptsPanel(without_secrets(str(error), arguments)))
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (KcnnError, OSError) as error:
        print(f"kcnn: {without_secrets(str(error), arguments)}", file=sys.stderr)
        sys.exit(1)
