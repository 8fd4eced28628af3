import numpy as np
import torch

from kcnn.trainer.head import ridge


def test_leaving_out_a_group_equals_fitting_without_it():
    random = torch.Generator().manual_seed(0)
    x, y = (torch.randn(20, width, dtype=torch.float64, generator=random) for width in (6, 3))
    noise, units = (
        0.1 + torch.rand(20, dtype=torch.float64, generator=random),
        np.random.default_rng(0).integers(0, 9, 20),
    )
    gram = x @ x.T
    coefficients, left_out = ridge.solve(gram, y, noise, units)
    torch.testing.assert_close(coefficients, ridge.coefficients(gram, y, noise))
    for unit in np.unique(units):
        rest, own = torch.tensor(units != unit), torch.tensor(units == unit)
        slow = gram[own][:, rest] @ torch.linalg.solve(gram[rest][:, rest] + noise[rest].diag(), y[rest])
        torch.testing.assert_close(left_out[own], slow)


def test_a_class_of_one_group_does_not_make_the_others_unsure():
    wanted = torch.eye(3)[[0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2]]
    fitted = ridge.classify(wanted @ wanted.T, wanted, np.minimum(np.arange(12), 8), 0.1)
    assert fitted.left_out[:8].softmax(1)[wanted[:8] == 1].min() > 0.85
