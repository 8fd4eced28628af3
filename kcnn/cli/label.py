"""`kcnn label`: serve the labelling page."""

import os
import secrets
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kcnn.cli.flags import PileFlags, PileSettings
from kcnn.datasets import DataSettings
from kcnn.errors import needs_extra, printable
from kcnn.text import counted


def label(
    run_or_pile: Path,
    /,
    *,
    classes: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    out: Path | None = None,
    count: int | None = None,
    pile: PileFlags = None,
    data: Path | None = None,
    pretrained: Annotated[bool, Parameter(negative="--no-pretrained")] = True,
    port: int = 0,
    browser: Annotated[bool, Parameter(negative="--no-browser")] = True,
) -> None:
    """Label a pile of images, or correct and add to a run's labels, in your browser.

    Args:
        run_or_pile: A run folder from `kcnn train`, or a folder, table or clip of images.
        classes: The classes to start with. The page can add more.
        out: The CSV to save the labels in, or add them to. By default NAME-labels.csv, beside the run or pile.
        count: Ask about at most this many unlabelled images one at a time, and as many doubtful labels.
        data: The run's data set, if it has moved.
        pretrained: Guess with the teacher, which is downloaded once.
        port: The port on 127.0.0.1, or 0 for any that is free.
        browser: Open the page, where there is a desktop.
    """
    with needs_extra("train"):
        from kcnn.trainer.cache.space import within_limit
        from kcnn.trainer.review.labelling import server
        from kcnn.trainer.review.labelling.opening import LabelOptions, open_selector

    settings = DataSettings(**vars(pile or PileSettings()))
    with server.listen(port) as listener, within_limit():
        options = LabelOptions(run_or_pile, settings, classes, out, data, count, pretrained)
        selector, next_command = open_selector(options)
        token, ticket = secrets.token_urlsafe(16), secrets.token_urlsafe(16)
        app = server.create_app(selector, f"Label {run_or_pile.resolve().name}", next_command, token, ticket)
        site, sheet = f"http://{server.HOST}:{listener.getsockname()[1]}", selector.labels.path
        print(printable(f"Label at {site}/{token}/ and stop with Ctrl-C. Each choice is saved to {sheet}."), flush=True)
        # Without a desktop, Linux would start a text browser in this terminal.
        if browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)):
            threading.Thread(target=webbrowser.open, args=[f"{site}/{ticket}"], daemon=True).start()
        with suppress(KeyboardInterrupt), selector.worker.running():  # On exit, this waits for the teacher to finish.
            with suppress(KeyboardInterrupt):
                server.server_for(app).run([listener])
            selector.worker.embedder.report_failures()
            selector.labels.refresh()
            if saved := selector.counts_by_choice().total():
                print(printable(f"{sheet} holds {counted(saved, 'label')}. Next: {next_command()}"), flush=True)
