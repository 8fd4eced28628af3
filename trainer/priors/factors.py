"""Two ways to compute U with UUᵀ ≈ Σ. Neither holds an m × m matrix, and both extend to new images."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from kcnn.trainer.devices import seeded
from kcnn.trainer.priors.similarities import Similarity, linear
from kcnn.trainer.priors.store import Rows

CHUNK = 2048
NEGLIGIBLE = 1e-6  # An eigenvalue or pivot under this share of the largest one is float32 rounding.


@dataclass(frozen=True)
class Factorisation:
    """The values of --factor, --rank and --landmarks."""

    method: Literal["nystrom", "cholesky"]
    rank: int
    landmarks: int


@dataclass(frozen=True)
class Factor:
    """The map from features x to rows of U: u(x) = kernel(x, landmarks) @ projection."""

    kernel: Similarity
    landmarks: Tensor
    projection: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return self.kernel(features, self.landmarks) @ self.projection


def _factor(kernel: Similarity, landmarks: Tensor, projection: Tensor) -> Factor:
    if kernel is linear:  # The two products collapse into one.
        return Factor(kernel, projection.T @ landmarks, torch.eye(projection.shape[1]).to(projection))
    return Factor(kernel, landmarks, projection)


def sample_rows(features: Rows, count: int, device: torch.device) -> Tensor:
    """Return at most `count` random rows, which are the same ones each time."""
    rows = np.random.default_rng(0).permutation(len(features))[:count]
    return torch.as_tensor(features[np.sort(rows)], device=device)


def nystrom(kernel: Similarity, features: Rows, rank: int, landmarks: int, device: torch.device) -> Factor:
    """Return the Nyström factor U = Σ[:, landmarks] V D^-½, with V, D the top eigenpairs of the landmarks' kernel."""
    points = sample_rows(features, landmarks, device)
    gram = torch.cat([kernel(part, points) for part in points.split(CHUNK)]).cpu()  # A GPU finds another basis.
    if len(points) <= 3 * rank:
        values, vectors = (part.flip(-1).to(gram.dtype) for part in torch.linalg.eigh(gram.double()))
    else:
        with seeded(0):
            vectors, values, _ = torch.svd_lowrank(gram, q=rank + rank // 8, niter=3)
    keep = max(1, min(rank, int((values > NEGLIGIBLE * values[0]).sum())))
    return _factor(kernel, points, (vectors[:, :keep] * values[:keep].clamp(min=1e-30).rsqrt()).to(device))


def cholesky(kernel: Similarity, features: Rows, rank: int, device: torch.device) -> Factor:
    """Return the incomplete Cholesky factor. Each step pivots on the image that the factor so far explains least.

    The pivots' rows of U form a triangle T, so U = Σ[:, pivots] T⁻ᵀ. All the features are held on the device.
    """
    points = torch.tensor(features, device=device)
    residual = torch.cat([kernel(part, part).diagonal() for part in points.split(64)])
    floor = 10 * NEGLIGIBLE * residual.max()
    columns = points.new_zeros(min(rank, len(points)), len(points))
    pivots: list[int] = []
    for k in range(len(columns)):
        pivot = int(residual.argmax())
        if pivots and residual[pivot] <= floor:
            break
        column = kernel(points, points[pivot : pivot + 1])[:, 0] - columns[:k, pivot] @ columns[:k]
        columns[k] = column / residual[pivot].clamp(min=1e-30).sqrt()
        residual -= columns[k] ** 2
        residual[pivot] = 0
        pivots.append(pivot)
    triangle = columns[: len(pivots), pivots].double().triu()
    return _factor(kernel, points[pivots], torch.linalg.pinv(triangle).to(points.dtype))
