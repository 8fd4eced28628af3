"""`fit` trains a network by a plan. Training, racing, tuning and cross-validation all go through it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer import devices
from kcnn.trainer.data.targets import Indices
from kcnn.trainer.head import solver
from kcnn.trainer.loop.batches import Batches
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.loop.inspecting import MapLearner, MarkedBatches
from kcnn.trainer.loop.learner import Learner
from kcnn.trainer.loop.settling import settle
from kcnn.trainer.loop.starting import new_learner, new_map_learner, regress_heads
from kcnn.trainer.loop.state import State, restore, state_of
from kcnn.trainer.loop.steppers import Algorithm1, MapSteps, MiniBatch, Stepper
from kcnn.trainer.loop.steps import Position, run_steps
from kcnn.trainer.networks.network import Network
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.prior import Prior

MOST_SOLVED = 20_000
"""The head is solved on at most this many labelled images."""


@dataclass(frozen=True)
class Trained:
    """A network, with the images that it was trained on."""

    plan: Plan
    data: TrainingSet
    learner: Learner | MapLearner
    position: Position

    @property
    def network(self) -> Network:
        return self.learner.network

    @property
    def pixels(self) -> NDArray[np.uint8]:
        return self.data.pixels(self.plan.architecture)

    def features_of(self, rows: Indices) -> Tensor:
        """Return the features φ [count, q] of these rows."""
        if self.position.step:
            return self.network.features_of(self.pixels, rows)
        return self.data.initial_features(self.network, rows)

    @torch.no_grad()
    def margins_of(self, rows: Indices) -> Tensor:
        """Return the network's margins [count, classes] for these rows, on the CPU."""
        if self.plan.architecture.good:
            return self.network.margins_of(self.pixels, rows)
        parts = np.array_split(rows, len(rows) // 4096 + 1)
        return torch.cat([self.network.beta(self.features_of(part)).cpu() for part in parts])


@dataclass(frozen=True)
class Fit(Trained):
    """A trained network that can be trained further."""

    stepper: Stepper

    def state(self) -> State:
        """Return the tensors that a checkpoint holds, and that a fold starts from."""
        return state_of(self.learner, self.stepper, self.position)

    def without_stepper(self) -> Trained:
        """Return a result that can only predict. That frees the tables, optimisers and CUDA graph on the device."""
        return Trained(self.plan, self.data, self.learner, self.position)


Started = tuple[Fit, Callable[[], None]]
"""A fit that is ready for its steps, and the function that solves for the rest of its network after the last step."""


def fit(
    plan: Plan,
    data: TrainingSet,
    prior: Prior,
    *,
    start: State | None = None,
    until: float = 1.0,
    seconds: float | None = None,
    title: str = "Training",
    score: Callable[[Network], float] | None = None,
    checkpoint: Callable[[State], None] | None = None,
) -> Fit:
    """Train from the state `start` until the share `until` of the plan is done.

    With `seconds`, the clock takes the place of the plan's steps. `score` gives the accuracy for the training curve,
    and `checkpoint` is given the state from time to time.
    """
    result, finish = (_start_inspector if plan.architecture.good else _start_classifier)(plan, data, prior, start)
    if not seconds:  # `start` may come from a plan of another length.
        result.position.step = round(result.position.progress * plan.training.steps)
    if not plan.training.freeze:
        with devices.seeded(plan.seed):
            run_steps(
                plan,
                result.stepper,
                result.position,
                until,
                seconds=seconds,
                title=title,
                score=score and partial(score, result.network),
                checkpoint=checkpoint and (lambda: checkpoint(result.state())),
            )
    if until == 1:
        finish()
    return result


def _start_classifier(plan: Plan, data: TrainingSet, prior: Prior, start: State | None) -> Started:
    probabilities = guesses(plan, data, prior)
    batches, learner = Batches(plan, data, prior, probabilities), new_learner(plan, data, prior)
    stepper: Stepper = (MiniBatch if plan.training.optimizer == "minibatch" else Algorithm1)(plan, learner, batches)
    result = Fit(plan, data, learner, Position() if start is None else restore(start, learner, stepper), stepper)
    head_is_taught = plan.training.freeze and probabilities is not None
    if head_is_taught or (plan.training.fine_tune and start is None and not plan.training.freeze):
        regress_heads(learner, data, prior, probabilities, result.features_of)

    def finish() -> None:
        if plan.training.optimizer == "minibatch" and not head_is_taught:
            rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(data.targets >= 0))[:MOST_SOLVED])
            phi = result.features_of(rows)
            solver.refit(result.network.beta, phi, data.targets[rows], batches.repeats[rows], plan.training.solve_head)

    return result, finish


def _start_inspector(plan: Plan, data: TrainingSet, prior: Prior, start: State | None) -> Started:
    batches, learner = MarkedBatches(plan, data, prior.strangeness), new_map_learner(plan, data)
    stepper = MapSteps(plan, learner, batches)
    result = Fit(plan, data, learner, Position() if start is None else restore(start, learner, stepper), stepper)
    return result, partial(settle, learner.network, result.pixels, batches.good, data.targets)


def guesses(plan: Plan, data: TrainingSet, prior: Prior) -> NDArray[np.float32] | None:
    """Return each image's label, or else the teacher's guess, as [m, classes]. Return None without distillation."""
    if not (plan.training.distillation and data.targets.max() >= 0):
        return None
    return prior.probabilities(
        data.targets if data.teacher_targets is None else data.teacher_targets, len(data.corpus.labels)
    )
