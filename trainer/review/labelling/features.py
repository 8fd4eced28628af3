"""Computing the teacher's features in the background, so that labelling starts at once however large the pile is."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kcnn.hardware import explaining_gpu_memory
from kcnn.trainer.data.targets import Indices, evenly
from kcnn.trainer.review import guessing
from kcnn.trainer.review.embedding import CHUNK, SAMPLE, Embedder, unit_vectors

log = logging.getLogger(__name__)

FIRST_BATCH = 16
"""The first `SAMPLE` images go in batches of this size, so that the page soon has something to show."""
CENTRE_SAMPLE = 500
"""The mean features of this many images stand in for the mean of the whole pile."""


class Embeddings(NamedTuple):
    """The images that have features so far: their rows in the pile, and their points [len(rows), d] of unit length."""

    rows: Indices
    points: Tensor


class FeatureWorker:
    """This worker computes the images' features, the labelled ones first. `targets` returns the current labels."""

    def __init__(self, embedder: Embedder, targets: Callable[[], Indices]) -> None:
        self.embedder, self._targets = embedder, targets
        self.seen = Embeddings(np.zeros(0, np.int64), torch.zeros(0, 0))
        self.processed = np.zeros(len(embedder.examples), bool)
        self.failed = False
        self._first: list[Tensor] = []
        self._points = torch.zeros(0, 0)
        self._centre = torch.zeros(0)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Compute features on a background thread for as long as the block runs."""
        stop = threading.Event()
        thread = threading.Thread(target=self.run, args=[stop], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def run(self, stop: threading.Event) -> None:
        """Compute features until every image is done or `stop` is set. An error is logged, and sets `failed`."""
        try:
            with explaining_gpu_memory():
                for rows in self._batches():
                    if stop.is_set():
                        break
                    for readable, features in self.embedder.chunks(np.sort(rows)):
                        fresh = ~self.processed[readable]
                        self._add(readable[fresh], features[fresh])
                    self.processed[rows] = True
        except Exception as error:  # A full disk or GPU must not end the labelling.
            log.error("The teacher has stopped looking at new images: %s", error)
            self.failed = True

    def _batches(self) -> Iterator[Indices]:
        """Yield the rows to process next. The pile's batches ignore the labels, so a restart finds them cached."""
        order = self.embedder.shuffled
        for rows in np.split(order, [*range(FIRST_BATCH, SAMPLE, FIRST_BATCH), *range(SAMPLE, len(order), CHUNK)]):
            if self.processed.all():
                return
            fitted = evenly(self._targets(), guessing.MOST_FITTED)
            yield fitted[~self.processed[fitted]][:CHUNK]
            if not self.processed[rows].all():
                yield rows

    def _add(self, rows: Indices, features: Tensor) -> None:
        """Add new images to `seen`. Until `CENTRE_SAMPLE` images are in, all of them are centred again each time."""
        start, end = len(self.seen.rows), len(self.seen.rows) + len(rows)
        if start < CENTRE_SAMPLE:
            self._first.append(features)
            features, start = torch.cat(self._first), 0
            self._centre = features.mean(0)
            # The rows take no memory until they are written.
            self._points = torch.empty(len(self.processed), features.shape[1] * features.shape[2])
        self._points[start:end] = unit_vectors(features, self._centre)
        self.seen = Embeddings(np.r_[self.seen.rows, rows], self._points[:end])
