"""Random numbers made on the device, from the seed and the step's number alone.

A generator has a state, which a checkpoint would have to save and each kind of device advances differently. A hash of
a counter has none, so a step that is replayed or resumed draws what it would have drawn anyway.
"""

import torch
from torch import Tensor

_GOLDEN, _FIRST, _SECOND = (value - 2**64 for value in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
"""SplitMix64's constants (Steele, Lea and Flood 2014), as signed integers."""


def uniform(seed: int, step: Tensor, count: int) -> Tensor:
    """Return `count` uniform random numbers in [0, 1), in float64. `step` is a tensor that holds one int64."""
    start = _scramble(_scramble(step * _GOLDEN) + seed)
    bits = _scramble(start + torch.arange(1, count + 1, device=step.device) * _GOLDEN)
    return _shift(bits, 11).double() / 2**53


def _scramble(x: Tensor) -> Tensor:
    """Apply SplitMix64's mixing function."""
    x = (x ^ _shift(x, 30)) * _FIRST
    x = (x ^ _shift(x, 27)) * _SECOND
    return x ^ _shift(x, 31)


def _shift(x: Tensor, bits: int) -> Tensor:
    """Shift signed integers to the right as if they were unsigned."""
    return (x >> bits) & ((1 << 64 - bits) - 1)
