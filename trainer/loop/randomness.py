"""Random numbers made on the device, from the seed and the step's number alone.

A generator has a state, which a checkpoint would have to save and each kind of device advances differently. A hash of
a counter has none, so a step that is replayed or resumed draws what it would have drawn anyway.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

_GOLDEN, _FIRST, _SECOND = (value - 2**64 for value in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
"""SplitMix64's constants (Steele, Lea and Flood 2014), as signed integers."""


def uniform(seed: int, step: Tensor, count: int) -> Tensor:
    """Return `count` uniform random numbers in [0, 1), in float64. `step` is a tensor that holds one int64."""
    start = _scramble(_scramble(step * _GOLDEN) + seed)
    bits = _scramble(start + torch.arange(1, count + 1, device=step.device) * _GOLDEN)
    return _shift(bits, 11).double() / 2**53


@dataclass(frozen=True)
class Draws:
    """One step's random numbers, which are handed out in turn. A draw [count, 1, 1, 1] has one for each image."""

    numbers: Tensor
    count: int
    used: list[int]
    """The one item is how many numbers have been handed out. Every view from `for_images` shares it."""

    @classmethod
    def of(cls, seed: int, step: Tensor, count: int, each: int) -> Self:
        """Return the draws for `count` images, which may take `each` numbers on average."""
        return cls(uniform(seed, step, count * each).float().clamp(max=1 - 1e-6), count, [0])

    def for_images(self, count: int) -> Self:
        return replace(self, count=count)

    def uniform(self, low: float, high: float) -> Tensor:
        return low + (high - low) * self._take(1, 1, 1)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def sign(self, chance: float) -> Tensor:
        """Return 1 with this chance, and otherwise -1."""
        return 2.0 * (self._take(1, 1, 1) < chance) - 1

    def normal(self, channels: int, side: int = 1) -> Tensor:
        """Return values [count, channels, side, side] from the standard normal distribution."""
        return math.sqrt(2) * (2 * self._take(channels, side, side).clamp(min=1e-6) - 1).erfinv()

    def field(self, knots: int, height: int, width: int) -> Tensor:
        """Return smooth noise [count, 1, height, width], which runs through a square grid of normal values."""
        return F.interpolate(self.normal(1, knots), (height, width), mode="bilinear", align_corners=True)

    def _take(self, *shape: int) -> Tensor:
        start = self.used[0]
        self.used[0] += self.count * math.prod(shape)
        return self.numbers[start : self.used[0]].view(self.count, *shape)


def _scramble(x: Tensor) -> Tensor:
    """Apply SplitMix64's mixing function."""
    x = (x ^ _shift(x, 30)) * _FIRST
    x = (x ^ _shift(x, 27)) * _SECOND
    return x ^ _shift(x, 31)


def _shift(x: Tensor, bits: int) -> Tensor:
    """Shift signed integers to the right as if they were unsigned."""
    return (x >> bits) & ((1 << 64 - bits) - 1)
