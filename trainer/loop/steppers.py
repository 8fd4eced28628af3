"""The two ways to update a learner: in mini-batches, or by the paper's Algorithm 1."""

import math
from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from kcnn.errors import KcnnError
from kcnn.trainer import devices
from kcnn.trainer.loop.batches import Batches
from kcnn.trainer.loop.inspecting import MapLearner, MarkedBatches
from kcnn.trainer.loop.learner import Learner
from kcnn.trainer.loop.muon import Muon
from kcnn.trainer.loop.replay import Replay
from kcnn.trainer.plan import Plan

WARM_UP = 0.1
PSI_RATE = 0.05
SELF_TRAINING_FROM = 0.3
PRIOR_LEFT = 0.01
"""At the end of self-training, a self-labelled image keeps this share of its prior's weight."""
BETA_RATE = 5e-3
ALPHA_RATE = 1e-3  # At higher rates the heads are noisy, and the network answers by silencing its features.
Heads = list[tuple[list[torch.nn.Parameter], float]]


class Stepper(Protocol):
    optimizers: list[torch.optim.Optimizer]
    every: int
    """The loss is read once in this many steps, because each read makes the host wait for the device."""

    def step(self, number: int, progress: float) -> Tensor:
        """Take one step, `progress` (0 to 1) of the way through training, and return its `TERMS` on the device."""


class OneCycle(ABC):
    """This stepper uses Muon for the filters and AdamW for the rest, on a one-cycle schedule.

    `heads` pairs the parameters of each head with their peak rate. The step has fixed shapes and reads its schedule
    from tensors, so that a GPU can replay it as one graph.
    """

    def __init__(self, plan: Plan, learner: Learner | MapLearner, heads: Heads, device: torch.device) -> None:
        self.every = 5 if device.type == "cpu" else 50
        network, rate, decay = learner.network, plan.training.learning_rate, plan.training.weight_decay
        filters = [] if plan.training.fine_tune else network.body.filters()
        rest = [p for p in network.body.parameters() if all(p is not weight for weight in filters)]
        groups = [
            {"params": [p for p in rest if p.ndim > 1], "peak": rate, "weight_decay": decay},
            {"params": [p for p in rest if p.ndim <= 1], "peak": rate * 3},
            *({"params": parameters, "peak": plan.training.head_rate * peak} for parameters, peak in heads),
        ]
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True)
        ]
        if filters:
            self.optimizers.append(Muon([{"params": filters, "peak": rate}], weight_decay=decay))
        self.model: torch.nn.Module = learner
        if devices.processes() > 1:
            # A pretrained model may have parameters that never get a gradient, as DINOv2's mask token does not.
            self.model = DistributedDataParallel(learner, find_unused_parameters=not filters)
        self.number, self.progress = torch.zeros((), dtype=torch.int64, device=device), torch.zeros((), device=device)
        self.replay = Replay(device, self.optimizers)

    @abstractmethod
    def terms(self) -> Tensor:
        """Draw the step's batch, and return its `TERMS`."""

    def step(self, number: int, progress: float) -> Tensor:
        self.number.fill_(number)
        self.progress.fill_(progress)
        return self.replay(self.from_tensors)

    def from_tensors(self) -> Tensor:
        """Take the step whose number and progress are in this object's tensors, and return its `TERMS`."""
        terms, progress = self.terms(), self.progress
        terms[0].backward()
        schedule = torch.minimum(0.04 + progress / WARM_UP, (1 - progress) / (1 - WARM_UP)).clamp(max=1)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * schedule
            optimizer.step()
            optimizer.zero_grad()
        return terms.detach()


class MiniBatch(OneCycle):
    """The steps on the kCNN objective, in which ψ is solved for."""

    def __init__(self, plan: Plan, learner: Learner, batches: Batches) -> None:
        heads: Heads = [([*learner.network.beta.parameters()], BETA_RATE), ([learner.objective.alpha], ALPHA_RATE)]
        if learner.regions is not None:
            heads.append(([learner.regions.alpha], BETA_RATE))
        super().__init__(plan, learner, heads, batches.device)
        self.learner, self.batches = learner, batches
        self.self_training = plan.training.self_training and all(batches.counts)

    def terms(self) -> Tensor:
        batch, progress, guesses = self.batches.draw(self.number), self.progress, None
        if self.self_training:
            guesses = self.learner.guess(batch.original[len(batch.targets) :])
            guesses = torch.where(progress >= SELF_TRAINING_FROM, guesses, -1)
        late = ((progress - SELF_TRAINING_FROM) / (1 - SELF_TRAINING_FROM)).clamp(min=0)
        psi_rate, fade = (1 / (self.number + 1)).clamp(min=PSI_RATE), (late * math.log(PRIOR_LEFT)).exp()
        terms: Tensor = self.model(batch, psi_rate, guesses, fade if self.self_training else 1.0)
        return terms


class MapSteps(OneCycle):
    """The steps on an inspector's map."""

    def __init__(self, plan: Plan, learner: MapLearner, batches: MarkedBatches) -> None:
        super().__init__(plan, learner, [([*learner.network.marks.parameters()], BETA_RATE)], batches.device)
        self.batches = batches

    def terms(self) -> Tensor:
        terms: Tensor = self.model(self.batches.draw(self.number))
        return terms


class Algorithm1:
    """The paper's Algorithm 1: plain SGD on one image a step, with a coin toss between the two losses.

    One image has no batch statistics, so batch norm keeps the statistics of the first batches.
    """

    def __init__(self, plan: Plan, learner: Learner, batches: Batches) -> None:
        if devices.processes() > 1:
            raise KcnnError("Algorithm 1 takes one image a step, so it runs in one process. Start it without torchrun.")
        self.learner, self.batches, self.seed = learner, batches, plan.seed
        self.every = 100
        self.labelled = np.flatnonzero(batches.targets >= 0)
        objective = learner.objective
        with torch.no_grad():
            for number in torch.arange(30, device=batches.device):
                batch = batches.draw(number)
                objective.solve_psi(learner.features(batch.pixels), batch.shares, 0.5)
        objective.log_psi.requires_grad_(True)
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.SGD(learner.parameters(), plan.training.learning_rate)
        ]

    def step(self, number: int, progress: float) -> Tensor:
        learner, objective = self.learner.eval(), self.learner.objective
        m, n = objective.m, objective.n
        random = np.random.default_rng([self.seed, 3, number])
        on_label = random.random() < n / (m + n) or not self.batches.factors
        row = random.choice(self.labelled) if on_label else random.choice(self.batches.present)
        batch = self.batches.single(row, number)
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
