"""The work on one image: decoding it and running the model on it, or recording why that failed."""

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
from kcnn.images import Loaded, load_flagged
from kcnn.recipe import Recipe
from kcnn.runtime import Outputs
from kcnn.serve.errors import busy_error, gpu_lost_error, internal_error
from kcnn.serve.model import ServedModel

log = logging.getLogger(__name__)


class ImageResult(NamedTuple):
    """A model's result for one image, which is the row `row` of the outputs of a batch."""

    outputs: Outputs
    row: int
    image: Loaded

    def prediction(self, decision: Decision, top: int) -> Prediction:
        """Return the image's label and flags by `decision`, with its `top` best classes."""
        return decision.prediction(self.outputs, top, self.row, self.image)


@dataclass(slots=True)
class Job:
    """One queued image, with what has been computed for it so far."""

    model: ServedModel
    image: Any
    future: asyncio.Future[Any]
    """The request awaits this future, which receives `outcome`."""
    arrived: float
    recipe: Recipe
    decision: Decision | None = None
    """The request's decision chooses the images for `--keep`. If this is None, the model's own decision does."""
    request_id: Any = None
    """The client gave its request this `id`, which `--keep` logs."""
    only_decode: bool = False
    pixels: Any = None
    out_of_range: bool = False
    size: tuple[int, int] | None = None
    outcome: Any = None
    """A finished job has an `ImageResult` or a `KcnnError` here, or its pixels if `only_decode` is set."""
    decode_seconds: float = 0

    def check_wait(self, timeout: float) -> None:
        """Raise a 503 error if the job has been queued for over `timeout` seconds."""
        if perf_counter() - self.arrived > timeout:
            raise busy_error(f"the image waited for over {timeout:g} s")

    def decode(self, timeout: float) -> None:
        """Set the job's pixels. Fail the job if its image is bad, or has waited for over `timeout` seconds."""
        try:
            self.check_wait(timeout)
            if isinstance(self.image, bytes):
                began = perf_counter()
                self.pixels, self.out_of_range, self.size = load_flagged(self.image, self.recipe)
                self.outcome = self.pixels if self.only_decode else None
                self.decode_seconds = perf_counter() - began
            else:
                self.pixels = self.image
        except Exception as error:
            fail_jobs([self], error)


def run_model(jobs: list[Job]) -> None:
    """Run decoded jobs that share a model as one batch, and set each job's outcome."""
    try:
        outputs = jobs[0].model.session.outputs(np.array([job.pixels for job in jobs]))
        for row, job in enumerate(jobs):
            job.outcome = ImageResult(outputs, row, Loaded(job.pixels, job.out_of_range, job.size))
    except GpuLostError as error:
        _log_gpu_failure_once(str(error))
        fail_jobs(jobs, gpu_lost_error())
    except Exception as error:  # The images have been decoded, so even a KcnnError is not the client's fault.
        fail_jobs(jobs, _log_as_internal_error(jobs, error))


def fail_jobs(jobs: list[Job], error: Exception) -> None:
    """Make `error` the outcome of each job, and free the job's image. An unexpected error becomes a logged 500."""
    if not isinstance(error, KcnnError):
        error = _log_as_internal_error(jobs, error)
    error.__traceback__ = error.__cause__ = error.__context__ = None  # Tracebacks hold the half-decoded image.
    for job in jobs:
        job.image, job.pixels, job.outcome = None, None, error


@cache
def _log_gpu_failure_once(failure: str) -> None:
    log.error("Restart the server: %s.", failure)


def _log_as_internal_error(jobs: list[Job], error: Exception) -> KcnnError:
    """Log `error` with its traceback, and return the 500 error that the clients get in its place."""
    log.error("%s failed on %d images.", jobs[0].model.name, len(jobs), exc_info=error)
    return internal_error()
