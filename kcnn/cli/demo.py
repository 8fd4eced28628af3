"""`kcnn demo`: the whole job, on the digits that come with scikit-learn, and then on drawings of parts."""

import json
import logging
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from kcnn.errors import KcnnError, needs_extra

LABELS_PER_CLASS = 1
TEST_IMAGES = 500
HOST = "127.0.0.1"
KERNELS = {"CNN": "none", "kCNN": "graph"}
"""The title of each model that the demo trains, and its kernel."""


def demo(
    example: Literal["both", "digits", "inspection"] = "both",
    /,
    *,
    out: Path | None = None,
    seed: int = 0,
    steps: int = 400,
) -> None:
    """Learn digits from ten labels, and then find defects after seeing only good parts. Needs no download.

    Args:
        example: digits trains a CNN and a kCNN, and tests both through the server. inspection trains on good washers.
        out: A new folder for the images, runs and models. By default kcnn-demo, or the next free name.
        seed: Chooses the labelled digits, the washers and the first weights.
        steps: How many steps to train each network for.
    """
    names = (Path("kcnn-demo" + (f"-{number}" if number > 1 else "")) for number in count(1))
    out = out or next(path for path in names if not path.exists())
    if out.exists() and any(out.iterdir()):
        raise KcnnError(f"{out} is not empty. Choose another --out.")
    if example != "inspection":
        _learn_digits(out, seed, steps)
    if example != "digits":
        from kcnn.cli.demo_parts import inspect_washers

        print("Training on good washers.", file=sys.stderr)
        with _log_errors_only():
            print(*inspect_washers(out / "inspection", seed, steps), sep="\n")


def _learn_digits(out: Path, seed: int, steps: int) -> None:
    """Train both networks on the digits, and print how they do through the server."""
    with needs_extra("train"):
        from kcnn.export import export
        from kcnn.trainer import train

    unlabelled = _write_digits(out, seed)
    tests, lines = sorted(out.glob("digits/val/*/*.png")), []
    with tempfile.TemporaryDirectory() as scratch:
        for title, kernel in KERNELS.items():
            print(f"Training the {title}.", file=sys.stderr)
            folder = Path(scratch) if kernel == "none" else out
            with _log_errors_only():
                train(
                    out / "digits",
                    folder / "run",
                    unlabeled=[out / "pile"],
                    kernel=kernel,
                    steps=steps,
                    seed=seed,
                    augment="strong",
                )
                export(folder / "run", folder / "model.onnx")
            with _server(folder / "model.onnx") as connection:
                answers, seconds = zip(*(_timed_request(connection, path.read_bytes()) for path in tests), strict=True)
            accuracy = np.mean([answer == path.parent.name for answer, path in zip(answers, tests, strict=True)])
            lines.append(f"{title:<6}{accuracy:6.1%}   {1000 * statistics.median(seconds):.2f} ms an image, over HTTP")

    print(
        f"\nOne small network learnt handwritten digits from {10 * LABELS_PER_CLASS} labels, twice. Its accuracy on "
        f"{TEST_IMAGES} new digits:\n",
        *lines,
        f"\nThe first saw only the labels. The second also learnt which of {unlabelled:,} unlabelled digits are alike, "
        "from a teacher that is no part of the model.",
        f"Its report is {out / 'run' / 'report.html'}. Try next:\n",
        f"  kcnn predict {out / 'model.onnx'} {tests[0].parent}",
        f"  kcnn serve {out / 'model.onnx'}",
        f"  kcnn label {out / 'run'}",
        "  kcnn train YOUR_CLASS_FOLDERS --unlabeled YOUR_OTHER_IMAGES --out run",
        sep="\n",
    )


def _write_digits(folder: Path, seed: int) -> int:
    """Write the labelled and test digits to digits/ and the others to pile/. Return the number in pile/."""
    with needs_extra("train"):
        from sklearn.datasets import load_digits

    digits, labelled = load_digits(), Counter[int]()
    for place, row in enumerate(np.random.default_rng(seed).permutation(len(digits.images))):
        digit, path = int(digits.target[row]), folder / "pile"
        if place < TEST_IMAGES:
            path = folder / "digits" / "val" / str(digit)
        elif labelled[digit] < LABELS_PER_CLASS:
            path = folder / "digits" / "train" / str(digit)
            labelled[digit] += 1
        path.mkdir(parents=True, exist_ok=True)
        Image.fromarray((digits.images[row] * 255 / 16).astype(np.uint8)).save(path / f"{row}.png")
    return len(digits.images) - TEST_IMAGES - labelled.total()


@contextmanager
def _log_errors_only() -> Iterator[None]:
    """Hide training's progress and warnings inside the block. The run's report holds the same information."""
    log = logging.getLogger("kcnn")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _timed_request(connection: HTTPConnection, image: bytes) -> tuple[str, float]:
    """Send one image to the server, and return its label and the seconds that the request took."""
    started = time.perf_counter()
    connection.request("POST", "/predict", image)
    return json.load(connection.getresponse())["label"], time.perf_counter() - started


@contextmanager
def _server(model: Path) -> Iterator[HTTPConnection]:
    """Start `kcnn serve` on a free port, yield a connection to it, and stop it afterwards."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "kcnn", "serve", str(model), "--host", HOST, "--port", str(port), "--workers", "1"]
    with subprocess.Popen(command) as process:
        try:
            while not _is_ready(port):
                if process.poll() is not None:
                    raise KcnnError("The server did not start. Its own message is above.")
                time.sleep(0.1)
            with closing(HTTPConnection(HOST, port, timeout=30)) as connection:
                yield connection
        finally:
            process.terminate()


def _is_ready(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=30)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
