"""The objective against the paper's dense formulas, in float64."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC
from torch import nn

from kcnn.settings import TrainSettings
from kcnn.trainer.auto.planning import plan_for
from kcnn.trainer.devices import seeded
from kcnn.trainer.head import solver
from kcnn.trainer.head.losses import hinge
from kcnn.trainer.loop.batches import Batches
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.loop.learner import Learner
from kcnn.trainer.loop.steppers import Algorithm1
from kcnn.trainer.networks import preset
from kcnn.trainer.networks.architecture import Architecture, Layer
from kcnn.trainer.networks.network import Network
from kcnn.trainer.networks.training import Job
from kcnn.trainer.objective import Objective
from kcnn.trainer.priors.prior import KernelFactor, Prior

M, N, Q, P = 24, 8, 6, 4
EYE = torch.eye(Q, dtype=torch.float64)
deltas = pytest.mark.parametrize("delta", [1.0, 0.02])


def random(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def objective_at(delta, n=N):
    return Objective(Q, P, m=M, n=n, gamma=7.0, delta=delta, ridge=0.3).double()


@deltas
def test_the_variational_form_at_its_optimum_is_the_trace_term(delta):
    phi, u, objective = random(M, Q), random(M, P, seed=1), objective_at(delta)
    alpha = torch.linalg.solve(phi.T @ phi + delta * EYE, phi.T @ u) / math.sqrt(delta)  # Prop. 3.1
    objective.alpha.data = delta * alpha
    value = objective.trace(phi / math.sqrt(delta), u).sum()
    value.backward()
    dense = torch.linalg.solve(phi @ phi.T + delta * torch.eye(M, dtype=torch.float64), u @ u.T).trace()
    assert value.item() == pytest.approx(dense.item(), rel=1e-10)
    assert objective.alpha.grad.abs().max() < 1e-8


@deltas
@pytest.mark.parametrize("orthogonal", [False, True])
def test_the_diagonal_form_bounds_the_log_determinant(delta, orthogonal):
    phi, objective = random(M, Q) + 0.5, objective_at(delta)
    if orthogonal:
        phi = phi @ torch.linalg.eigh(phi.T @ phi).eigenvectors
    objective.solve_psi(phi / math.sqrt(delta), torch.full([M], 1 / M, dtype=torch.float64), rate=1)
    objective.log_psi.requires_grad_(True)
    bound = objective.log_determinant(phi / math.sqrt(delta)).sum() + Q * math.log(delta)
    gap = bound.item() - (torch.logdet(phi.T @ phi + delta * EYE).item() + Q)
    assert gap == pytest.approx(0, abs=1e-9) if orthogonal else gap > 0.05
    assert torch.autograd.grad(bound, objective.log_psi)[0].abs().max() < 1e-9


def test_the_hinge_is_one_class_against_all():
    margins = torch.tensor([[2.0, -3.0, -1.0], [0.5, 0.0, -0.5]])
    assert hinge(margins, torch.tensor([0, 0])).tolist() == [0, 0.25 + 1 + 0.25]


def problem(delta, targets, size=12):
    """A learner without batch statistics or augmentation, so that each image has one loss."""
    generator = np.random.default_rng(0)
    pixels = generator.integers(0, 256, (M, 4, 4, 1), np.uint8)
    u = generator.normal(size=(M, 1, P))
    with seeded(0):
        network = Network(Architecture("test", 4, 4, 1, (Layer(Q, None, activation="tanh"),)), 2)
    learner = Learner(network, objective_at(delta, int((targets >= 0).sum()))).double().eval()
    learner.objective.alpha.data = random(Q, P, seed=2)
    learner.objective.second_moment.copy_(random(Q, seed=3).square())
    learner.objective.log_psi.data = -torch.log1p(M * learner.objective.second_moment)
    prior, cpu = Prior((KernelFactor("u", u),)), torch.device("cpu")
    settings = TrainSettings(augment="none", batch_size=size, plain=True)
    plan = plan_for(settings, Job(M, N, 2, has_teacher=False), preset("compact", 16, 16, 1))
    batches = Batches(plan, TrainingSet(SimpleNamespace(resized=lambda *shape: pixels), targets, cpu), prior)
    return learner, batches, torch.tensor(pixels), torch.tensor(u[:, 0])


def paper_terms(learner, pixels, u, targets):
    """L1, L2 and L3 as printed, in the paper's own variables."""
    objective, beta = learner.objective, learner.network.beta
    delta, labelled = objective.delta, torch.tensor(targets >= 0)
    phi = math.sqrt(delta) * learner.network.features(pixels)
    beta1, alpha, psi = beta.weight.T / math.sqrt(delta), objective.alpha / delta, objective.log_psi.exp() / delta
    signs = 2 * nn.functional.one_hot(torch.tensor(targets)[labelled], 2) - 1
    l1 = (1 - signs * (phi[labelled] @ beta1 + beta.bias)).relu().square().sum() + 0.3 * beta1.square().sum()
    l2 = (u / math.sqrt(delta) - phi @ alpha).square().sum() + delta * alpha.square().sum()
    l3 = (psi * phi.square()).sum() + delta * psi.sum() - psi.log().sum()
    return l1, l2, l3


def gradient(value, learner):
    parameters = [p for p in learner.parameters() if p.requires_grad]
    return torch.cat([g.flatten() for g in torch.autograd.grad(value, parameters, materialize_grads=True)])


TARGETS = np.array([0, 1] * (N // 2) + [-1] * (M - N))


@deltas
def test_the_mini_batch_gradient_is_unbiased(delta):
    learner, batches, pixels, u = problem(delta, TARGETS)
    l1, l2, l3 = paper_terms(learner, pixels, u, TARGETS)
    whole = l1 / N + 7.0 * (l2 + l3) / (M * N)
    losses = torch.stack([learner(batches.draw(step), psi_rate=0)[0] for step in torch.arange(4)])  # Whole passes.
    assert losses.std() > 0.01
    assert losses.mean().item() + 7.0 * Q * math.log(delta) / (M * N) == pytest.approx(whole.item(), rel=1e-6)
    torch.testing.assert_close(gradient(losses.mean(), learner), gradient(whole, learner), rtol=1e-5, atol=1e-6)


def test_a_rare_class_is_drawn_more_often_and_the_shares_allow_for_it():
    targets = np.array([0] * 9 + [1] + [-1] * 14)
    _, batches, _, u = problem(1.0, targets, size=11)
    drawn = [batches.draw(step) for step in torch.arange(6)]  # Whole passes: 4 of 12 labelled rows, 7 of 14 unlabelled.
    assert torch.cat([batch.targets for batch in drawn]).bincount().tolist() == [18, 6]
    mean = sum(batch.shares.double() @ batch.u for batch in drawn) / 6
    torch.testing.assert_close(mean, u.mean(0), rtol=1e-6, atol=1e-7)


def test_algorithm_1_steps_on_one_image_and_follows_the_gradient_on_average():
    learner, batches, pixels, u = problem(1.0, TARGETS)
    stepper = Algorithm1(batches.plan.with_training(learning_rate=0.0), learner, batches)
    l1, l2, l3 = paper_terms(learner, pixels, u, TARGETS)
    expected = gradient((l1 + 7.0 * (l2 + l3) / M) / (M + N), learner)
    seen = []

    def record(*_):
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in learner.parameters()]
        seen.append((torch.cat([g.flatten() for g in grads]), learner.network.beta.weight.grad is not None))
        assert (learner.objective.log_psi.grad is None) == (learner.objective.alpha.grad is None) == seen[-1][1]

    stepper.optimizers[0].register_step_pre_hook(record)
    for step in range(1200):
        stepper.step(step, 0)
    assert np.mean([on_label for _, on_label in seen]) == pytest.approx(N / (M + N), abs=0.04)
    assert (torch.stack([g for g, _ in seen]).mean(0) - expected).norm() < 0.15 * expected.norm()


def test_solving_for_the_head_gives_a_linear_svm():
    phi, targets, counts = 5 + random(60, Q), torch.arange(60) % 3, torch.arange(60) % 2 + 1
    phi[:, :3] += nn.functional.one_hot(targets)
    weight, bias = solver.solve(phi, targets, counts, classes=3)
    x = (phi - phi.mean(0)) / (phi - phi.mean(0)).norm(dim=1).mean()
    # liblinear penalises the bias too, unless its feature is made large.
    svm = LinearSVC(C=1, dual=False, tol=1e-10, intercept_scaling=100).fit(x, targets, sample_weight=counts.numpy())
    np.testing.assert_allclose(phi @ weight.T + bias, svm.decision_function(x), atol=1e-3)


def test_fading_takes_the_prior_only_from_images_with_a_guess():
    learner, batches, _, _ = problem(0.02, TARGETS)
    batch = batches.draw(torch.tensor(0))
    guesses = torch.full([len(batch.u) - len(batch.targets)], -1)
    guesses[-1] = 1
    last = batch.shares[-1] * learner.objective.regulariser(learner.features(batch.pixels), batch.u)[-1]
    whole, faded = (learner(batch, 0, guesses, fade)[0] for fade in (1.0, 0.25))
    assert (whole - faded).item() == pytest.approx(0.75 * last.item())
