"""Data augmentation: random changes that leave an image's label as it is."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, Self, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

Matrices = NDArray[np.float64]
"""Affine maps [..., 3, 3] from a point in the new image to a point in the old one, in units of half its height."""
MIRROR = np.diag([-1.0, 1.0, 1.0])
REFLECTIONS = {"left to right": MIRROR, "upside down": np.diag([1.0, -1.0, 1.0]), "diagonal": np.eye(3)[[1, 0, 2]]}
Numbers = TypeVar("Numbers", Matrices, Tensor)


@dataclass(frozen=True)
class Augmentation:
    """The limits of each kind of random change, in either direction."""

    turn: float = 0.0
    """The rotation is in radians."""
    zoom: float = 0.0
    """This is the logarithm of the scale. Each axis is also stretched by up to half as much."""
    shear: float = 0.0
    shift: float = 0.0
    """The shift is a fraction of half the image's height."""
    contrast: float = 0.0
    """This is the logarithm of the gain. Brightness moves by up to 64 times this many grey levels."""

    def halved(self) -> Self:
        """Return half of each limit. That is enough to vary a view, yet the view's precomputed target still holds."""
        return type(self)(*(most / 2 for most in astuple(self)))

    def warps(self, random: np.random.Generator, count: int) -> Matrices:
        """Return `count` random affine maps within the limits."""
        return self.warps_from(random.uniform(-1, 1, (7, count)))

    def warps_from(self, numbers: Numbers) -> Numbers:
        """Return affine maps [count, 3, 3] from random `numbers` [7, count] between -1 and 1."""
        xp: Any = torch if isinstance(numbers, Tensor) else np
        turn, zoom, wide, tall, shear, across, down = numbers
        cos, sin = xp.cos(turn * self.turn), xp.sin(turn * self.turn)
        x, y = xp.exp(self.zoom * (zoom + wide / 2)), xp.exp(self.zoom * (zoom + tall / 2))
        zero, one = xp.zeros_like(x), xp.ones_like(x)
        rows = [
            [cos * x, (shear * self.shear - sin) * y, across * self.shift],
            [sin * x, cos * y, down * self.shift],
            [zero, zero, one],
        ]
        warps: Numbers = xp.stack([xp.stack(row, 1) for row in rows], 1)
        return warps

    def lights_from(self, numbers: Tensor) -> Tensor:
        """Return a gain and an offset [count, 2] for each image, from random `numbers` [2, count] between -1 and 1."""
        gain, offset = numbers * self.contrast
        return torch.stack([gain.exp(), 128 * (1 - gain.exp()) + 64 * offset], 1)


AUGMENTATIONS = {
    "none": Augmentation(),
    "light": Augmentation(turn=0.1, zoom=0.1, shear=0.05, shift=0.1, contrast=0.15),
    "strong": Augmentation(turn=0.2, zoom=0.15, shear=0.2, shift=0.15, contrast=0.3),
}
AUGMENTATIONS["mixed"] = AUGMENTATIONS["strong"]  # `Batches` adds the crops and blends.


def combinations(reflections: Sequence[str]) -> Matrices:
    """Return the product of each subset of the named reflections, as [2 ** count, 3, 3]. The identity is first."""
    products = np.eye(3)[None]
    for name in reflections:
        products = np.concatenate([products, REFLECTIONS[name] @ products])
    return products


def view_warps(augmentation: Augmentation, flip: bool, count: int, views: int) -> Matrices:
    """Return a fixed affine map for each view of each image, as [count, views, 3, 3].

    View 0 is the image itself. With `flip`, the odd views are mirrored.
    """
    warps = augmentation.warps(np.random.default_rng(0), count * views).reshape(count, views, 3, 3)
    warps[:, : 1 + flip] = np.eye(3)
    if flip:
        warps[:, 1::2] = MIRROR @ warps[:, 1::2]
    return warps


def warp(pixels: Tensor, warps: Tensor) -> Tensor:
    """Resample pixels [batch, H, W, C] through `warps` [batch, 3, 3], to floats. Edge pixels fill what is missing."""
    height, width = pixels.shape[1:3]
    across = (torch.arange(width, device=pixels.device) * 2 + 1 - width) / height
    down = (torch.arange(height, device=pixels.device) * 2 + 1 - height) / height
    maps = warps[:, :2, :, None, None].float()
    grid = maps[:, :, 0] * across + (maps[:, :, 1] * down[:, None] + maps[:, :, 2])
    grid[:, 0] *= height / width
    planes = pixels.permute(0, 3, 1, 2).contiguous().float()
    warped = F.grid_sample(planes, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)
    return warped.permute(0, 2, 3, 1).contiguous()


def warp_maps(maps: Tensor, warps: Tensor, aspect: float) -> Tensor:
    """Apply `warps` to feature maps [batch, d, rows, columns] of images that are `aspect` times as wide as high."""
    (a, b, c), (d, e, f) = (row.unbind(1) for row in warps[:, :2].float().unbind(1))
    affine = torch.stack([a, b / aspect, c / aspect, d * aspect, e, f], 1).view(-1, 2, 3)
    grid = F.affine_grid(affine, list(maps.shape), align_corners=False)
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)


def relight(pixels: Tensor, lights: Tensor) -> Tensor:
    """Apply each image's gain and offset from `lights` [batch, 2], and clip the result to the range 0 to 255."""
    gain, offset = lights.float().T[:, :, None, None, None].unbind()
    return (pixels * gain).add_(offset).clamp_(0, 255)
