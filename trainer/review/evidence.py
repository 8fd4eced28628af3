"""Finding where in an image the evidence for a class lies, by covering one part of the image at a time.

This occlusion test uses only the network's outputs, so it suits every family.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kcnn.images.geometry import Pixels

Logits = Callable[[Pixels], Tensor]
"""Such a function gives the logits [batch, classes] of images [batch, H, W, C]."""
PLACES = 12
"""A square image is covered at this many places in each direction."""
RADIUS = 1.5
"""A cover's radius is this many times the distance between neighbouring places."""


def evidence_map(logits_of: Logits, image: Pixels, target: int, average: NDArray[np.floating]) -> NDArray[np.float32]:
    """Return a map [H, W] of how far the log-odds of class `target` fall when the area round each pixel is covered.

    The network may react to the cover itself. So each area is covered in two ways, with the image's median colour and
    with `average`, the mean of the labelled images, and the two falls are averaged.
    """
    height, width, channels = image.shape
    step = max(1.0, math.sqrt(height * width) / PLACES)
    down, across = (_offsets(side, step) for side in (height, width))
    fills = (np.median(image.reshape(-1, channels), 0), average)
    falls = torch.zeros(len(down), len(across))
    whole = log_odds(logits_of(image[None]), target)
    for row, offsets in enumerate(down):
        squares = offsets[None, :, None] ** 2 + across[:, None, :] ** 2
        covers = np.exp(-((squares / (RADIUS * step) ** 2) ** 2))[..., None]  # A hard edge would be a feature.
        for fill in fills:
            covered = (image + covers * (fill - image)).round().astype(np.uint8)
            falls[row] += (whole - log_odds(logits_of(covered), target)) / len(fills)
    return F.interpolate(falls[None, None], (height, width), mode="bicubic")[0, 0].numpy()


def _offsets(side: int, step: float) -> NDArray[np.floating]:
    """Return the distances [places, side] from the middle of each of some equal cells to the middle of each pixel."""
    places = max(1, round(side / step))
    return np.arange(side) + 0.5 - (np.arange(places)[:, None] + 0.5) * side / places


def log_odds(logits: Tensor, target: int) -> Tensor:
    """Return the log-odds [batch] of class `target` against all the others."""
    return logits[:, target] - logits.index_fill(1, torch.tensor(target), -math.inf).logsumexp(1)
