"""The last step of training an `Inspector`: measuring what is usual for good parts, and solving for its classes."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer.data.targets import Indices, evenly
from kcnn.trainer.head import solver
from kcnn.trainer.head.losses import SHARPNESS
from kcnn.trainer.networks.inspector import Inspector

MOST_PIXELS, FEWEST_IMAGES = 2**24, 32
"""The statistics are taken over images with this many pixels in all, but never over fewer images than this."""
RIDGE = 0.01
"""This share of the features' mean variance is added to each direction's variance."""
ROUNDING = 2e-3
"""This share of the features' mean square is added too, so that int8's rounding cannot swamp very uniform parts."""
HIGH = 0.8
"""Each measure is scaled by this quantile of the good parts' worst cells, which is near the limit and below any few bad
parts among them. The folds' limit then suits the final network, even if good parts come in two kinds."""
LEAST_SPREADS = 1.0, 1.0
"""The good parts' worst cell counts as at least this far above a typical cell, in each measure's own units.
Otherwise images with no noise at all would make rounding errors look like defects."""


@torch.no_grad()
def settle(network: Inspector, pixels: NDArray[np.uint8], good: Indices, targets: Indices) -> None:
    """Fit everything that the steps do not: the distance and the scales to the `good` rows, and β to the labels."""
    most = max(FEWEST_IMAGES, MOST_PIXELS // (pixels.shape[1] * pixels.shape[2]))
    _fit_measures(network, pixels, np.sort(np.random.default_rng(0).permutation(good)[:most]))
    network.beta.weight.zero_()
    network.beta.bias.zero_()
    for side, columns in enumerate((network.good, network.bad)):
        rows = np.sort(evenly(np.where(np.isin(targets, columns), targets, -1), max(most, 2 * len(columns))))
        if len(columns) > 1 and len(rows):
            phi = network.in_batches(lambda batch: torch.stack(_head_features(network, batch), 1), pixels, rows)
            truth = torch.tensor(np.searchsorted(columns, targets[rows]), device=phi.device)
            weights = len(truth) / (truth.bincount()[truth] * len(columns))
            weight, bias = torch.enable_grad()(solver.solve)(phi[:, side], truth, weights, len(columns))
            network.beta.weight[columns], network.beta.bias[columns] = SHARPNESS * weight, SHARPNESS * bias


def _head_features(network: Inspector, pixels: Tensor) -> tuple[Tensor, Tensor]:
    compared, last = network.cells(pixels)
    return network.head_features(last, network.defect_map(compared, last))


def _fit_measures(network: Inspector, pixels: NDArray[np.uint8], rows: Indices) -> None:
    """Set the mean of each cell, one covariance for all cells, and each measure's centre and scale."""

    def cells(batch: Tensor) -> Tensor:
        compared, last = network.cells(batch)
        return torch.cat([network.mark_logits(last), compared], 1)

    found = network.in_batches(cells, pixels, rows)
    logits, compared, mean = found[:, :1], found[:, 1:], found[:, 1:].mean(0)
    deviations = (compared - mean).movedim(1, 3).flatten(0, 2)
    variances, axes = torch.linalg.eigh((deviations.T @ deviations).double() / len(deviations))
    floor = RIDGE * variances.mean() + ROUNDING * compared.square().mean() + 1e-9
    network.whitening.copy_((axes / (variances.clamp(min=0) + floor).sqrt()).T)
    network.usual.copy_(F.conv2d(mean, network.whitening[:, :, None, None]))

    measures = torch.cat([logits, network.distances(compared)], 1)
    network.centres.copy_(measures.transpose(0, 1).flatten(1).median(1).values)
    spreads = network.smoothed(measures).amax((2, 3)).quantile(HIGH, 0)
    network.scales.copy_(1 / spreads.maximum(spreads.new_tensor(LEAST_SPREADS)))
