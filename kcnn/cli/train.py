"""`kcnn train` and `kcnn tune`: train a classifier, and search for its settings."""

import json
import logging
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from kcnn.errors import needs_extra
from kcnn.settings import Flags, TrainSettings

Numbers = Annotated[tuple[float, ...], Parameter(consume_multiple=True)]


def train(
    data: Path,
    /,
    *,
    out: Path,
    resume: bool = False,
    overwrite: bool = False,
    verbose: bool = False,
    settings: Flags = None,
) -> None:
    """Train a classifier on labelled and unlabelled images, and write a run folder.

    Args:
        data: A folder of class folders, a table of labels (CSV, JSON, Parquet or text), or MNIST-style IDX files.
        out: The run folder to write.
        resume: Go on from the run's checkpoint. The other flags must be as they were.
        overwrite: Replace the run in that folder, which stays usable until the new one is complete.
        verbose: Also print each kernel's accuracy, each round of the race, and the loss.
    """
    with needs_extra("train"):
        from kcnn.trainer import devices, train

    if verbose:
        logging.getLogger("kcnn").setLevel(logging.DEBUG)
    train(data, out, resume=resume, overwrite=overwrite, **vars(settings or TrainSettings()))
    if devices.rank() == 0:
        print(f"Wrote {out}, with {out / 'report.html'}.")


def tune(
    data: Path,
    /,
    *,
    out: Path,
    learning_rates: Numbers = (),
    gammas: Numbers = (),
    deltas: Numbers = (),
    overwrite: bool = False,
    settings: Flags = None,
) -> None:
    """Choose the learning rate, gamma and delta by 5-fold cross-validation.

    Args:
        data: As for `kcnn train`.
        out: The JSON file to write, for `kcnn train --tuned`.
        learning_rates: Values to try. With any of the three lists, every combination is tried.
        gammas: Values to try.
        deltas: Values to try.
        overwrite: Replace the file if it exists.
    """
    with needs_extra("train"):
        from kcnn.trainer import tune

    options = vars(settings or TrainSettings())
    result = tune(
        data, out, learning_rates=learning_rates, gammas=gammas, deltas=deltas, overwrite=overwrite, **options
    )
    print(json.dumps(result["best"]))
