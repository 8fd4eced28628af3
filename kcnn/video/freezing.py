"""Noticing that a live source keeps repeating one picture, as a camera whose sensor has hung does."""

import logging
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kcnn.repeats import ChangeDetector

FROZEN_SECONDS = 5.0
"""A source is frozen once it has repeated one picture for this long. A sensor's noise would change some bits."""
_STILL_SECONDS = 0.3
"""A picture is still once no bit of it has changed for this long."""
_SETTLING_SECONDS = 1.5
"""An encoder changes some bits at each key frame, so slight changes are ignored for this long after a still picture."""

log = logging.getLogger(__name__)


class FreezeWatch:
    def __init__(self, name: str) -> None:
        self._name, self._frozen = name, False
        self._last: NDArray[Any] = np.empty((0, 0, 0))
        self._since, self._last_changed, self._last_still = 0.0, 0.0, -math.inf
        self._picture: ChangeDetector | None = None

    def is_frozen(self, pixels: NDArray[Any], seconds: float) -> bool:
        # Comparing a few rows first is enough to tell most frames apart.
        if not (np.array_equal(pixels[::32], self._last[::32]) and np.array_equal(pixels, self._last)):
            self._last, self._last_changed = pixels, seconds
            if seconds - self._last_still > _SETTLING_SECONDS or self._picture is None or self._picture.is_new(pixels):
                self._since, self._last_still, self._picture = seconds, -math.inf, None
        elif seconds - self._last_changed >= _STILL_SECONDS:
            self._last_still = seconds
            if self._picture is None and pixels.dtype == np.uint8:
                self._picture = ChangeDetector()
                self._picture.is_new(pixels)
        was_frozen, self._frozen = self._frozen, seconds - self._since >= FROZEN_SECONDS
        if self._frozen and not was_frozen:
            log.warning("%s has shown the same picture for %g seconds. It may have hung.", self._name, FROZEN_SECONDS)
        return self._frozen
