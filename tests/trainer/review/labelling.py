"""`kcnn label`'s selector and server, without the command."""

import threading
from contextlib import contextmanager

import httpx

from kcnn.datasets import DataSettings, read_sheet
from kcnn.trainer.review.labelling import server
from kcnn.trainer.review.labelling.opening import LabelOptions, open_selector
from kcnn.trainer.review.labelling.selector import Choice
from tests.trainer.review.spots import COLOURS

TOKEN, TICKET = "token", "ticket"


def opened(target, classes=(), *, look=True, out=None, data=None, count=None, **settings):
    """The selector, once the teacher has seen every image, and the command that trains."""
    selector, command = open_selector(
        LabelOptions(target, DataSettings(**settings), classes, out, data, count, pretrained=False)
    )
    if look:
        selector.worker.run(threading.Event())
        assert not selector.worker.failed
    return selector, command


def truth(name):
    """The class of a file from `each_class`."""
    return [*COLOURS][int(str(name).rpartition("/")[2][0])]


def give(selector, row, label):
    return selector.save([Choice(row, selector.labels.label(row), selector.asked.get(row, "grid"))], label, is_new=True)


def saved(selector, column="label"):
    """From the disk, by file name."""
    rows = read_sheet(selector.labels.path)
    return {row.example.source.name: getattr(row.example, column) for row in rows if row.example.label}


@contextmanager
def serving(selector, command=str):
    running = server.server_for(server.create_app(selector, "Label", command, TOKEN, TICKET))
    with server.listen(0) as listener:
        host, port = listener.getsockname()
        assert host == "127.0.0.1"
        thread = threading.Thread(target=running.run, args=[[listener]])
        thread.start()
        try:
            with httpx.Client(base_url=f"http://{host}:{port}/{TOKEN}/", trust_env=False, timeout=60) as client:
                yield client
        finally:
            running.should_exit = running.force_exit = True
            thread.join()
