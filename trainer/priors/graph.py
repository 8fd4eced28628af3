"""A cluster kernel (Chapelle et al. 2003) on the nearest-neighbour graph.

With A the graph's symmetric 0/1 adjacency, D its degrees and (w, V) the top eigenpairs of D^-½ A D^-½, U = V wᵗ:
images are alike if random walks from them meet. The paper gives no formula; this one is ours.
"""

import math

import numpy as np
import torch
from scipy.linalg import eigh
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import eigsh
from torch import Tensor

from kcnn.trainer import neighbours
from kcnn.trainer.devices import seeded
from kcnn.trainer.priors.factors import CHUNK, sample_rows
from kcnn.trainer.priors.store import Rows

NEIGHBOURS = 10
COMPONENTS = 80
EXACT_UP_TO = 20_000
DENSE_UP_TO = 2000
LAST_WEIGHT = 0.1
"""t is set so that the last eigenvector has this weight, which fits the walk's length to the size of the graph."""


def principal_components(features: Rows, device: torch.device) -> Tensor:
    """Return the features projected on their first `COMPONENTS` principal axes."""
    sample = sample_rows(features, 5000, device)
    with seeded(0):
        _, _, axes = torch.pca_lowrank(sample, q=min(COMPONENTS, *sample.shape), niter=4)
    mean = sample.mean(0)
    parts = (torch.tensor(features[i : i + CHUNK], device=device) for i in range(0, len(features), CHUNK))
    return torch.cat([(part - mean) @ axes for part in parts])


def normalised_adjacency(nearest: Tensor) -> csr_array:
    """Return D^-½ A D^-½ for the symmetric graph that joins each row to its `nearest` rows [m, count]."""
    m, count = nearest.shape
    edges = np.arange(m).repeat(count), nearest.flatten().cpu().numpy()
    directed = csr_array((np.ones(m * count, np.float32), edges), (m, m))
    adjacency = (directed + directed.T).sign()
    scale = diags_array(adjacency.sum(1) ** -0.5)
    return csr_array(scale @ adjacency @ scale)


def top_eigenpairs(matrix: csr_array, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` largest eigenvalues of a symmetric matrix and their eigenvectors, the largest first."""
    if (m := matrix.shape[0]) <= max(DENSE_UP_TO, 2 * count):
        values, vectors = eigh(matrix.toarray(), subset_by_index=(max(0, m - count), m - 1))
    else:
        values, vectors = eigsh(matrix, count, which="LA", tol=1e-5, v0=np.random.default_rng(0).standard_normal(m))
    return torch.from_numpy(values).flip(0), torch.from_numpy(vectors).flip(1)


def graph_factor(features: Rows, rank: int, device: torch.device) -> Tensor:
    """Return the graph kernel's factor U [m, rank], before its rows are scaled to unit length."""
    points = principal_components(features, device)
    if (m := len(points)) <= EXACT_UP_TO:
        _, nearest = neighbours.exact(points, min(NEIGHBOURS + 1, m))
    else:
        _, nearest = neighbours.approximate(points, NEIGHBOURS + 1, cells=2 * math.isqrt(m), searched=10)
    values, vectors = top_eigenpairs(normalised_adjacency(nearest), rank)
    steps = math.log(LAST_WEIGHT) / math.log(float(values[-1].clamp(1e-3, 0.99)))
    return (vectors * values.clamp(0, 1) ** steps).to(device)
