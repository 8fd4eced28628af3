"""Targets for each region of an image, from a teacher that gives features for each patch.

One image then teaches the network as much as several would, and the targets follow any warp at no cost.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.data import Corpus
from kcnn.trainer.priors.describing import GRID, Describer
from kcnn.trainer.priors.reduction import leading_directions
from kcnn.trainer.priors.store import Rows, scratch_rows

DIRECTIONS = 64
SAMPLED = 128


@torch.no_grad()
def region_targets(describer: Describer, corpus: Corpus) -> Rows:
    """Return each region's features, centred, reduced by PCA and at unit length, as [m, directions, GRID, GRID]."""
    images = corpus.resized(*describer.shape)

    def features(rows: slice | np.ndarray) -> Tensor:
        return torch.unflatten(describer.describe(images[rows])[:, 2:], 1, (GRID, GRID))

    sample = features(np.sort(np.random.default_rng(0).permutation(len(images))[:SAMPLED]))
    mean = sample.mean(0)  # Each region has its own mean, which removes what only encodes position.
    directions = leading_directions(F.normalize(sample - mean, dim=3).flatten(0, 2), DIRECTIONS)

    def reduced(rows: slice) -> Tensor:
        return F.normalize((features(rows) - mean) @ directions, dim=3).permute(0, 3, 1, 2)

    return scratch_rows(len(images), SAMPLED, reduced, "regions")
