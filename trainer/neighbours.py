"""Finding each point's nearest neighbours. Each row is among its own neighbours, and the nearest come first."""

import numpy as np
import torch
from torch import Tensor

_CHUNK = 256
_POINTS_A_CELL = 40
"""The cells' centres are fitted to this many points for each cell."""
_KMEANS_STEPS = 8


def exact(points: Tensor, count: int, among: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the squared distances and the rows [m, count] of the nearest of `among`, or else of `points` [m, d]."""
    among = points if among is None else among
    norms = among.square().sum(1)
    found = [torch.addmm(norms, part, among.T, alpha=-2).topk(count, largest=False) for part in points.split(_CHUNK)]
    squares = torch.cat([each.values for each in found]) + points.square().sum(1, keepdim=True)
    return squares.clamp(min=0), torch.cat([each.indices for each in found])


def approximate(points: Tensor, count: int, cells: int, searched: int) -> tuple[Tensor, Tensor]:
    """Return about the same as `exact`, from only the nearest `searched` of `cells` k-means clusters.

    If those hold too few points, a row's last neighbours are the row itself, at an infinite distance.
    """
    nearest_cells = exact(points, min(searched, cells), _centres(points, cells))[1]
    squares = points.new_full((len(points), count), torch.inf)
    rows = torch.arange(len(points), device=points.device)[:, None].repeat(1, count)
    for cell in nearest_cells[:, 0].unique():
        members, asking = (nearest_cells[:, 0] == cell).nonzero()[:, 0], (nearest_cells == cell).nonzero()[:, 0]
        new_squares, places = exact(points[asking], min(count, len(members)), points[members])
        squares[asking], best = torch.cat([squares[asking], new_squares], 1).topk(count, largest=False)
        rows[asking] = torch.cat([rows[asking], members[places]], 1).gather(1, best)
    return squares, rows


def _centres(points: Tensor, cells: int) -> Tensor:
    """Return the centres [cells, d] of k-means clusters of a sample of the points."""
    sample = points[np.random.default_rng(0).permutation(len(points))[: _POINTS_A_CELL * cells]]
    centres = sample[:cells]
    for _ in range(_KMEANS_STEPS):
        owners = exact(sample, 1, centres)[1].expand_as(sample)
        centres = centres.scatter_reduce(0, owners, sample, "mean", include_self=False)
    return centres
