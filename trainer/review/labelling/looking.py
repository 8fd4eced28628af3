"""The teacher goes through the pile in the background, so that labelling starts at once however large it is."""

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
from kcnn.trainer.review.pile import CHUNK, SAMPLE, Pile, directions

log = logging.getLogger(__name__)

STEP = 16
"""Images at a time, until there is a sample."""
CENTRED = 500
"""The mean of this many images is taken for the pile's."""


class Seen(NamedTuple):
    rows: Indices
    points: Tensor
    """[len(rows), d], of unit length."""


class Looker:
    """`targets` gives the labels as they are now. Labelled images are looked at ahead of their turn."""

    def __init__(self, pile: Pile, targets: Callable[[], Indices]) -> None:
        self.pile, self._targets = pile, targets
        self.seen = Seen(np.zeros(0, np.int64), torch.zeros(0, 0))
        self.tried = np.zeros(len(pile.examples), bool)
        self.failed = False
        self._first: list[Tensor] = []
        self._points = torch.zeros(0, 0)
        self._centre = torch.zeros(0)

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self.look, args=[stop], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def look(self, stop: threading.Event) -> None:
        try:
            with explaining_gpu_memory():
                for rows in self._turns():
                    if stop.is_set():
                        break
                    for readable, features in self.pile.chunks(np.sort(rows)):
                        fresh = ~self.tried[readable]
                        self._add(readable[fresh], features[fresh])
                    self.tried[rows] = True
        except Exception as error:  # A full disk or GPU must not end the labelling.
            log.error("The teacher has stopped looking at new images: %s", error)
            self.failed = True

    def _turns(self) -> Iterator[Indices]:
        """The pile's chunks are the same whatever has a label, so that the cache has them at the next start."""
        order = self.pile.shuffled
        for rows in np.split(order, [*range(STEP, SAMPLE, STEP), *range(SAMPLE, len(order), CHUNK)]):
            if self.tried.all():
                return
            fitted = evenly(self._targets(), guessing.MOST_FITTED)
            yield fitted[~self.tried[fitted]][:CHUNK]
            if not self.tried[rows].all():
                yield rows

    def _add(self, rows: Indices, features: Tensor) -> None:
        start, end = len(self.seen.rows), len(self.seen.rows) + len(rows)
        if start < CENTRED:
            self._first.append(features)
            features, start = torch.cat(self._first), 0
            self._centre = features.mean(0)
            self._points = torch.empty(len(self.tried), features.shape[1] * features.shape[2])  # Untouched, it is free.
        self._points[start:end] = directions(features, self._centre)
        self.seen = Seen(np.r_[self.seen.rows, rows], self._points[:end])
