"""A cluster kernel (Chapelle et al. 2003) on the nearest-neighbour graph.

With A the graph's symmetric 0/1 adjacency, D its degrees and (w, V) the top eigenpairs of D^-½ A D^-½, U = V wᵗ:
images are alike if random walks from them meet. The paper gives no formula; this one is ours.
"""

import math
import warnings

import numpy as np
import torch
from torch import Tensor

from kcnn.trainer.devices import seeded
from kcnn.trainer.priors.factors import CHUNK, sample_rows
from kcnn.trainer.priors.store import Rows

NEIGHBOURS = 10
COMPONENTS = 80
EXACT_UP_TO = 20_000
LAST_WEIGHT = 0.1
"""t is set so that the last eigenvector has this weight, which fits the walk's length to the size of the graph."""


def principal_components(features: Rows, device: torch.device) -> Tensor:
    sample = sample_rows(features, 5000, device)
    with seeded(0):
        _, _, axes = torch.pca_lowrank(sample, q=min(COMPONENTS, *sample.shape), niter=4)
    mean = sample.mean(0)
    parts = (torch.tensor(features[i : i + CHUNK], device=device) for i in range(0, len(features), CHUNK))
    return torch.cat([(part - mean) @ axes for part in parts])


def exact_neighbours(points: Tensor, count: int) -> Tensor:
    """[m, count]: the rows nearest to each row, itself among them."""
    norms = points.square().sum(1)
    return torch.cat(
        [torch.addmm(norms, part, points.T, alpha=-2).topk(count, largest=False).indices for part in points.split(256)]
    )


def approximate_neighbours(points: Tensor, count: int) -> Tensor:
    """The same from an inverted-file index, which searches the nearest 10 of 2√m cells."""
    import faiss

    array = points.contiguous().numpy()
    index = faiss.index_factory(array.shape[1], f"IVF{2 * math.isqrt(len(array))},Flat")
    index.train(array)
    index.add(array)
    faiss.extract_index_ivf(index).nprobe = 10
    found = index.search(array, count)[1]
    return torch.from_numpy(np.where(found < 0, np.arange(len(array))[:, None], found))


def normalised_adjacency(neighbours: Tensor) -> Tensor:
    """D^-½ A D^-½, sparse. Each image is its own neighbour."""
    m, count = neighbours.shape
    sources, targets = torch.arange(m, device=neighbours.device).repeat_interleave(count), neighbours.flatten()
    edges = torch.cat([sources * m + targets, targets * m + sources]).unique()
    rows, columns = edges // m, edges % m
    scale = torch.bincount(rows, minlength=m).float().rsqrt()
    starts = torch.searchsorted(rows, torch.arange(m + 1, device=rows.device))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # That CSR tensors are in beta.
        return torch.sparse_csr_tensor(starts, columns, scale[rows] * scale[columns], (m, m), check_invariants=False)


def top_eigenpairs(matrix: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Of a sparse symmetric matrix with eigenvalues from -1 to 1, the largest first.

    Subspace iteration, each round through a Chebyshev polynomial that damps all below the subspace's last eigenvalue.
    It takes 40 sparse products. `torch.svd_lowrank` and `torch.lobpcg` orthogonalise after each, which costs far more.
    """
    m = len(matrix)
    with seeded(0):
        vectors = torch.randn(m, min(count + count // 4 + 8, m), device=matrix.device)
    cutoff = 0.5
    for _ in range(5):
        centre, radius = (cutoff - 1) / 2, (cutoff + 1) / 2
        previous, vectors = vectors, torch.addmm(vectors, matrix, vectors, beta=-centre / radius, alpha=1 / radius)
        for _ in range(6):
            previous.add_(vectors, alpha=2 * centre / radius)
            previous, vectors = vectors, torch.addmm(previous, matrix, vectors, beta=-1, alpha=2 / radius)
        basis = torch.linalg.qr(vectors).Q.contiguous()
        values, rotation = torch.linalg.eigh(basis.T @ (matrix @ basis))
        vectors, cutoff = basis @ rotation, float(values[0].clamp(0, 0.99))
    return values.flip(0)[:count], vectors.flip(1)[:, :count]


def graph_factor(features: Rows, rank: int, device: torch.device) -> Tensor:
    """U [m, rank], before its rows are scaled to unit length."""
    points = principal_components(features, device)
    exact = len(points) <= EXACT_UP_TO or device.type == "cuda"
    neighbours = (exact_neighbours if exact else approximate_neighbours)(points, min(NEIGHBOURS + 1, len(points)))
    values, vectors = top_eigenpairs(normalised_adjacency(neighbours), rank)
    steps = math.log(LAST_WEIGHT) / math.log(float(values[-1].clamp(1e-3, 0.99)))
    return vectors * values.clamp(0, 1) ** steps
