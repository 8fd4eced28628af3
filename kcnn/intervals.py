"""95% intervals for shares of images, where images of one group may fail together."""

import math

import numpy as np
from numpy.typing import NDArray

Z = 1.96


def share_interval(
    hits: NDArray[np.bool_], units: NDArray[np.int64], weights: NDArray[np.float64] | None = None
) -> tuple[float, float]:
    """Return Wilson's 95% interval for the weighted share of `hits` that are true.

    `units` gives each image's group. The interval uses the effective sample size, which is smaller if the images of a
    group tend to agree. If every image has the same outcome, that tendency cannot be measured, so each group counts as
    one image.
    """
    if not len(hits):
        return 0.0, 1.0
    weights = np.full(len(hits), 1 / len(hits)) if weights is None else weights / weights.sum()
    members = np.unique(units, return_inverse=True)[1]
    share, count = min(1.0, float(weights @ hits)), 1 / float(weights @ weights)
    if (groups := members.max() + 1) < len(hits):
        sizes, totals = np.bincount(members, weights), np.bincount(members, weights * (hits - share))
        variance = totals @ totals * groups / max(groups - 1, 1)
        count = min(count, float(share * (1 - share) / variance if variance > 1e-12 else 1 / (sizes @ sizes)))
    middle, half_width = share + Z**2 / (2 * count), Z * math.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2)
    low, high = ((middle + sign * half_width) / (1 + Z**2 / count) for sign in (-1, 1))
    return float(low) if hits.any() else 0.0, 1.0 if hits.all() else float(high)
