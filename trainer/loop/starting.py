"""Making the learner that a fit starts from."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer import devices
from kcnn.trainer.data.targets import LEFT_OUT, Indices
from kcnn.trainer.head import ridge
from kcnn.trainer.head.losses import SHARPNESS
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.loop.inspecting import MapLearner
from kcnn.trainer.loop.learner import Learner
from kcnn.trainer.networks import FAMILIES
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.inspector import Inspector, network_for
from kcnn.trainer.networks.network import Network
from kcnn.trainer.objective import Objective, RegionHead
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.prior import Prior
from kcnn.trainer.priors.reduction import FLOOR
from kcnn.trainer.priors.regression import fitted_rows

MOST_REGRESSED = 1200
"""The regression that initialises a head uses the labelled images, and unlabelled ones up to this total."""
NOISE = 0.2


def new_learner(plan: Plan, data: TrainingSet, prior: Prior) -> Learner:
    """Return an untrained learner, with its losses weighted as the plan says."""
    network = initial_network(plan.architecture, data, plan.seed)
    if plan.training.fine_tune:
        network.body.freeze_for_tuning(plan.training.fixed_layers)
    # With every label left out, the prior keeps the weight that it will have when they are back.
    m, n = int((data.targets != LEFT_OUT).sum()), int((data.targets >= 0).sum()) or data.corpus.label_count
    gamma = plan.training.gamma * plan.training.kernel_share
    objective = Objective(
        network.q, prior.p, m=m, n=n, gamma=gamma, delta=plan.training.delta, ridge=plan.training.ridge
    )
    l2 = plan.training.gamma / (plan.training.delta * n)  # L gives this weight to the mean of ‖u − αᵀφ‖².
    regions = None
    if prior.regions is not None:
        weight = plan.training.region_weight * plan.training.kernel_share * l2
        regions = RegionHead(plan.architecture.layers[-1].channels, prior.regions.shape[1], weight)
    bf16 = plan.training.bf16 and devices.has_bf16(data.device)
    return Learner(network, objective, plan.training.distillation * l2, regions, bf16).to(data.device)


def new_map_learner(plan: Plan, data: TrainingSet) -> MapLearner:
    """Return an untrained learner for a plan whose architecture names good classes."""
    network = initial_network(plan.architecture, data, plan.seed)
    assert isinstance(network, Inspector)
    if plan.training.fine_tune:
        network.body.freeze_for_tuning(plan.training.fixed_layers)
    return MapLearner(network, plan.training.bf16 and devices.has_bf16(data.device)).to(data.device)


@torch.no_grad()
def initial_network(architecture: Architecture, data: TrainingSet, seed: int) -> Network:
    """Return a network with random, pretrained or an earlier run's weights. Its head rejects new classes equally."""
    with devices.seeded(seed):
        network = network_for(architecture, len(data.corpus.labels))
    network.beta.weight.zero_()
    network.beta.bias.fill_(2 / len(data.corpus.labels) - 1)
    if data.earlier is None:
        mean, std = FAMILIES[architecture.family].initialise(network.body, architecture, data.pixels(architecture))
    else:
        old, labels = data.earlier.load_network(), data.earlier.labels
        network.body, mean, std = old.body, old.pixel_mean, old.pixel_std
        for new_row, label in enumerate(data.corpus.labels):
            if label in labels:
                row = labels.index(label)
                network.beta.weight[new_row], network.beta.bias[new_row] = old.beta.weight[row], old.beta.bias[row]
    network.pixel_mean.copy_(mean)
    network.pixel_std.copy_(std)
    return network.train()


@torch.no_grad()
def regress_heads(
    learner: Learner,
    data: TrainingSet,
    prior: Prior,
    probabilities: NDArray[np.float32] | None,
    features_of: Callable[[Indices], Tensor],
) -> None:
    """Fit β and α to the network's present features, so that random heads do not damage pretrained weights."""
    rows, classes = fitted_rows(data.targets), len(data.corpus.labels)
    if probabilities is None:
        wanted = F.one_hot(torch.tensor(data.targets[rows]), classes).float()
    else:
        order = np.random.default_rng(0).permutation(len(data.targets))  # Every fold gets nearly the same rows.
        rows = np.r_[rows, order[data.targets[order] == -1][: max(0, MOST_REGRESSED - len(rows))]]
        wanted = torch.tensor(probabilities[rows])
    phi = features_of(rows).cpu()
    mean, spread = phi.mean(0), phi.std(0, correction=0)
    scale = 1 / (spread + FLOOR * spread.mean() + 1e-9)
    scale /= ((phi - mean) * scale).square().sum(1).mean().sqrt().clamp(min=1e-9)
    x = (phi - mean) * scale

    fitted = ridge.classify(x @ x.T, wanted, data.corpus.units[rows], NOISE)
    weight = scale[:, None] * (x.T @ fitted.coefficients) / SHARPNESS
    bias = fitted.bias / SHARPNESS - mean @ weight
    bias -= (phi @ weight + bias).topk(2).values.mean()  # The hinge wants 0 between the best class and the next.
    learner.network.beta.load_state_dict({"weight": weight.T, "bias": bias})
    if prior.parts:  # This is Prop. 3.1, with a penalty that suits so few images.
        gram = phi @ phi.T
        noise = torch.full([len(rows)], NOISE * float(spread.square().sum()) + 1e-6 * float(gram.max()) + 1e-9)
        learner.objective.alpha.copy_(phi.T @ ridge.coefficients(gram, prior.u(rows), noise))
