"""One image's way through the server: its pixels, then the model's outputs, or else the reason why it has none."""

import asyncio
import logging
from dataclasses import dataclass
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from kcnn.cuda import GpuLostError
from kcnn.decision import Decision, Prediction
from kcnn.errors import KcnnError
from kcnn.images import load_flagged
from kcnn.metadata import Metadata
from kcnn.recipe import Recipe
from kcnn.runtime import Outputs
from kcnn.serve.errors import busy, failed, gpu_lost
from kcnn.serve.model import Model

log = logging.getLogger(__name__)


class Answer(NamedTuple):
    outputs: Outputs
    """The model's for one image, as a batch of one."""
    out_of_range: bool

    def prediction(self, metadata: Metadata, top: int) -> Prediction:
        return Decision(metadata, self.outputs).prediction(self.outputs, top, 0, self.out_of_range)


@dataclass(slots=True)
class Job:
    model: Model
    image: Any
    loop: asyncio.AbstractEventLoop
    future: asyncio.Future[Any]
    """Of `loop`. It gets the outcome."""
    arrived: float
    recipe: Recipe
    metadata: Metadata | None = None
    only_decode: bool = False
    pixels: Any = None
    out_of_range: bool = False
    outcome: Any = None
    decode_seconds: float = 0

    def check_wait(self, timeout: float) -> None:
        if perf_counter() - self.arrived > timeout:
            raise busy(f"the image waited for over {timeout:g} s")

    def decode(self, timeout: float) -> None:
        """Give the job its pixels or its error."""
        try:
            self.check_wait(timeout)
            if isinstance(self.image, bytes):
                began = perf_counter()
                self.pixels, self.out_of_range = load_flagged(self.image, self.recipe)
                self.outcome = self.pixels if self.only_decode else None
                self.decode_seconds = perf_counter() - began
            else:
                self.pixels = self.image
        except Exception as error:
            fail([self], error)


def infer(jobs: list[Job]) -> None:
    """As one batch. All have the same model."""
    try:
        outputs = jobs[0].model.session.outputs(np.array([job.pixels for job in jobs]))
        for row, job in enumerate(jobs):
            job.outcome = Answer({name: values[row : row + 1] for name, values in outputs.items()}, job.out_of_range)
    except GpuLostError as error:
        _log_once(str(error))
        fail(jobs, gpu_lost())
    except Exception as error:  # Whatever it says, the images are sound by now, so the fault is not the client's.
        fail(jobs, _logged(jobs, error))


def fail(jobs: list[Job], error: Exception) -> None:
    if not isinstance(error, KcnnError):
        error = _logged(jobs, error)
    error.__traceback__ = error.__cause__ = error.__context__ = None  # Their frames hold the half-decoded image.
    for job in jobs:
        job.image, job.pixels, job.outcome = None, None, error


@cache
def _log_once(failure: str) -> None:
    log.error("Restart the server: %s.", failure)


def _logged(jobs: list[Job], error: Exception) -> KcnnError:
    log.error("%s failed on %d images.", jobs[0].model.name, len(jobs), exc_info=error)
    return failed()
