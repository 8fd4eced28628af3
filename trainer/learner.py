"""A network with its objective, and the two ways to step them: in mini-batches, or by the paper's Algorithm 1."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from kcnn.trainer import devices
from kcnn.trainer.batches import Batch, Batches
from kcnn.trainer.muon import Muon
from kcnn.trainer.network import Network
from kcnn.trainer.objective import Objective, hinge

TERMS = ("loss", "hinge", "spread")
"""What a step reports. `spread` is the variance of φ over the batch, summed over features: zero if they collapsed."""
WARM_UP = 0.1
PSI_RATE = 0.05
SELF_TRAINING_FROM = 0.3
SURE_MARGIN = 0.05
PRIOR_LEFT = 0.01
"""The share of its prior's weight that a self-labelled image has left at the end. The network outgrows the kernel."""
BETA_RATE = 5e-3
ALPHA_RATE = 1e-3  # At higher rates the heads are noisy, and the network answers by silencing its features.
DECAY = 0.08


class Learner(nn.Module):
    def __init__(self, network: Network, objective: Objective) -> None:
        super().__init__()
        self.network, self.objective = network, objective

    def features(self, pixels: Tensor) -> Tensor:
        """φ, by a network that runs in bf16 where that is faster. The heads and the losses stay in full precision."""
        large = self.network.architecture.backbone is not None
        halved = pixels.is_cuda or (large and devices.cpu_has_bf16())
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=halved):
            return self.network.features(pixels).to(self.objective.alpha.dtype)

    def forward(self, batch: Batch, psi_rate: float, guesses: Tensor | None = None, fade: float = 1.0) -> Tensor:
        """`TERMS`. For a fixed ψ and no guessed labels, the loss is an unbiased estimate of L.

        An unlabelled image with a guess is trained as that class, and its prior counts `fade` times.
        """
        phi = self.features(batch.pixels)
        labelled = len(batch.targets)
        loss = supervised = self.objective.supervised(self.network.beta, phi[:labelled], batch.targets).mean()
        shares = batch.shares
        if guesses is not None:
            loss = loss + (hinge(self.network.beta(phi[labelled:]), guesses) * (guesses >= 0)).mean()
            shares = torch.cat([shares[:labelled], shares[labelled:] * torch.where(guesses >= 0, fade, 1.0)])
        if batch.u.shape[1]:
            self.objective.solve_psi(phi, batch.shares, psi_rate)
            loss = loss + (shares * self.objective.regulariser(phi, batch.u)).sum()
        return torch.stack([loss, supervised.detach(), phi.detach().var(0, correction=0).sum()])

    @torch.no_grad()
    def guess(self, pixels: Tensor) -> Tensor:
        """Each image's class, or -1 unless one class claims it and every other rejects it.

        One-against-all margins can all be negative, so an image of no class is seldom given one.
        """
        self.eval()
        margins, classes = self.network.beta(self.features(pixels)).topk(2)
        self.train()
        return torch.where((margins[:, 0] > SURE_MARGIN) & (margins[:, 1] < -SURE_MARGIN), classes[:, 0], -1)


class Stepper(Protocol):
    optimizers: list[torch.optim.Optimizer]
    every: int
    """How many steps to take between looks at the loss, each of which makes the host wait for the device."""

    def step(self, number: int, progress: float) -> Tensor:
        """Take one step, `progress` (0 to 1) of the way through training, and return its `TERMS` on the device."""


class MiniBatch:
    """Muon for the convolution filters and AdamW for the rest, on a one-cycle schedule, with ψ in closed form."""

    def __init__(self, learner: Learner, batches: Batches, rate: float, head_scale: float, self_training: bool) -> None:
        self.learner, self.batches = learner, batches
        self.every = 50 if batches.device.type == "cuda" else 5
        self.self_training = self_training and batches.counts[1] > 0
        network = learner.network
        filters = [block.weight for block in network.blocks if block.layer.kernel]
        rest = [p for p in network.body.parameters() if all(p is not weight for weight in filters)]
        groups = [
            {"params": [p for p in rest if p.ndim > 1], "peak": rate, "weight_decay": DECAY},
            {"params": [p for p in rest if p.ndim <= 1], "peak": rate * 3},
            {"params": list(network.beta.parameters()), "peak": head_scale * BETA_RATE},
            {"params": [learner.objective.alpha], "peak": head_scale * ALPHA_RATE},
        ]
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True)
        ]
        if filters:
            self.optimizers.append(Muon([{"params": filters, "peak": rate}], weight_decay=DECAY))
        # Batch norm's statistics are shared as they are computed, so buffers need no broadcast.
        shared = devices.processes() > 1
        self.model = DistributedDataParallel(learner, broadcast_buffers=False) if shared else learner

    def step(self, number: int, progress: float) -> Tensor:
        schedule = min(0.04 + progress / WARM_UP, 1, (1 - progress) / (1 - WARM_UP))
        batch = self.batches.draw(number)
        guessing = self.self_training and progress >= SELF_TRAINING_FROM
        guesses = self.learner.guess(batch.original[len(batch.targets) :]) if guessing else None
        fade = PRIOR_LEFT ** max(0, (progress - SELF_TRAINING_FROM) / (1 - SELF_TRAINING_FROM))
        terms: Tensor = self.model(batch, max(PSI_RATE, 1 / (number + 1)), guesses, fade)
        terms[0].backward()
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * schedule
            optimizer.step()
            optimizer.zero_grad()
        return terms.detach()


class Algorithm1:
    """The paper's Algorithm 1: one image a step, a coin between the two losses, plain SGD, ψ by its gradient.

    One image has no batch statistics, so batch norm keeps those that the first images gave it.
    """

    def __init__(self, learner: Learner, batches: Batches, rate: float) -> None:
        self.learner, self.batches = learner, batches
        self.every = 100
        self.labelled = np.flatnonzero(batches.targets >= 0)
        objective = learner.objective
        with torch.no_grad():
            for number in range(30):
                batch = batches.draw(number)
                objective.solve_psi(learner.features(batch.pixels), batch.shares, 0.5)
        objective.log_psi.requires_grad_(True)
        self.optimizers: list[torch.optim.Optimizer] = [torch.optim.SGD(learner.parameters(), rate)]

    def step(self, number: int, progress: float) -> Tensor:
        learner, objective = self.learner.eval(), self.learner.objective
        m, n = objective.m, objective.n
        random = np.random.default_rng([self.batches.seed, 3, number])
        on_label = random.random() < n / (m + n) or not self.batches.factors
        row = random.choice(self.labelled) if on_label else random.choice(self.batches.present)
        batch = self.batches.load(np.array([row]), np.ones(1), number)
        phi = learner.features(batch.pixels)
        if on_label:
            loss = objective.supervised(learner.network.beta, phi, batch.targets)[0]
        else:
            loss = objective.gamma / m * (objective.trace(phi, batch.u) + objective.log_determinant(phi))[0]
        loss.backward()
        self.optimizers[0].step()
        self.optimizers[0].zero_grad()
        # Divided by the chance of its side of the coin, each loss estimates its part of L.
        weighted = loss.detach() * ((m + n) / n if self.batches.factors else 1)
        return torch.stack([weighted, weighted * on_label, phi.detach().square().sum()])
