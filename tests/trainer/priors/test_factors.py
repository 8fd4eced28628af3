from functools import partial

import numpy as np
import pytest
import torch

from kcnn.trainer import neighbours
from kcnn.trainer.priors import factors, graph, similarities

CPU = torch.device("cpu")
KERNELS = {
    "linear": (similarities.linear, lambda a, b: (a * b).sum()),
    "rbf": (similarities.Gaussian(9.0), lambda a, b: np.exp(-((a - b) ** 2).sum() / 9)),
    "intersection": (similarities.intersection, lambda a, b: np.minimum(a, b).sum()),
}
FACTORISATIONS = {
    "nystrom": lambda kernel, x, rank: factors.nystrom(kernel, x, rank, len(x), CPU),
    "cholesky": lambda kernel, x, rank: factors.cholesky(kernel, x, rank, CPU),
}
each_kernel = pytest.mark.parametrize(("kernel", "slow"), KERNELS.values(), ids=KERNELS)
each_factorisation = pytest.mark.parametrize("factorise", FACTORISATIONS.values(), ids=FACTORISATIONS)


def counts(rows, columns=12, seed=0):
    return np.random.default_rng(seed).poisson(0.8, (rows, columns)).astype(np.float64)


def dense(slow, a, b):
    return torch.tensor([[slow(p, q) for q in b] for p in a])


@each_kernel
@pytest.mark.parametrize("others", [1, 70])
def test_a_block_matches_the_formula(kernel, slow, others):
    a, b = counts(9), counts(others, seed=1) / 3
    a[[0, 8]] = 0
    torch.testing.assert_close(kernel(torch.tensor(a), torch.tensor(b)), dense(slow, a, b))


@each_kernel
@each_factorisation
@pytest.mark.parametrize("duplicates", [0, 10])
def test_with_every_point_a_landmark_the_factor_gives_the_exact_kernel(kernel, slow, factorise, duplicates):
    x = counts(30)
    x = np.concatenate([x, x[:duplicates]])
    u = factorise(kernel, x, len(x))(torch.tensor(x))
    assert u.shape[1] <= 30
    torch.testing.assert_close(u @ u.T, dense(slow, x, x), atol=1e-8, rtol=0)


@each_factorisation
def test_a_low_rank_factor_is_near_the_best_of_its_rank(factorise):
    x, kernel = counts(200, 4) + np.random.default_rng(1).random((200, 4)), similarities.Gaussian(9.0)
    gram = kernel(torch.tensor(x), torch.tensor(x))
    u = factorise(kernel, x, 30)(torch.tensor(x))
    assert u.shape == (200, 30)
    best = torch.linalg.eigvalsh(gram)[:-30].sum()
    assert best * 0.999 <= (gram - u @ u.T).trace() <= best * (1.2 if factorise is FACTORISATIONS["nystrom"] else 6)


def test_neither_factorisation_asks_for_an_m_by_m_block():
    x, blocks = counts(3000), []

    def kernel(a, b):
        blocks.append(len(a) * len(b))
        return similarities.Gaussian(9.0)(a, b)

    factors.nystrom(kernel, x, 20, 50, CPU)(torch.tensor(x))
    factors.cholesky(kernel, x, 20, CPU)(torch.tensor(x))
    assert max(blocks) <= 3000 * 50


def blobs(count, seed=0):
    random = np.random.default_rng(seed)
    classes = np.arange(count) % 4
    return (8 * np.eye(4, 6)[classes] + random.normal(size=(count, 6))).astype(np.float32), classes


def test_neighbours_match_a_full_sort():
    points = torch.tensor(blobs(6500)[0])
    slow = torch.cdist(points[:300].double(), points.double()).argsort(1)[:, :11]
    for search, least in ((neighbours.exact, 0.999), (partial(neighbours.approximate, cells=160, searched=10), 0.95)):
        squares, rows = search(points, 11)
        assert (rows[:300, :, None] == slow[:, None]).any(2).float().mean() >= least
        torch.testing.assert_close(squares, (points[rows] - points[:, None]).square().sum(2), atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("dense_up_to", [0, 400])
def test_the_graphs_eigenpairs_match_a_dense_solver(monkeypatch, dense_up_to):
    monkeypatch.setattr(graph, "DENSE_UP_TO", dense_up_to)
    _, nearest = neighbours.exact(torch.tensor(blobs(400)[0]), 11)
    adjacency = torch.zeros(400, 400, dtype=torch.float64).scatter_(1, nearest, 1)
    adjacency = adjacency.maximum(adjacency.T)
    scale = adjacency.sum(1).rsqrt()
    exact, axes = torch.linalg.eigh(scale[:, None] * adjacency * scale)
    values, vectors = graph.top_eigenpairs(graph.normalised_adjacency(nearest), 12)
    torch.testing.assert_close(values.double(), exact.flip(0)[:12], atol=1e-4, rtol=0)
    torch.testing.assert_close((vectors @ vectors.T).double(), axes[:, -12:] @ axes[:, -12:].T, atol=1e-3, rtol=0)


def test_the_graph_kernel_joins_a_cluster_and_parts_it_from_the_others():
    x, classes = blobs(400)
    u = torch.nn.functional.normalize(graph.graph_factor(x, 8, CPU))
    gram, same = u @ u.T, torch.tensor(classes[:, None] == classes)
    assert gram[same].mean() > 0.8
    assert gram[~same].abs().max() < 0.05
