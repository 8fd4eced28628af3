"""A training's whole state as named tensors: what a checkpoint holds, and what a fold starts from."""

from collections.abc import Mapping

import torch
from torch import Tensor

from kcnn.trainer.loop.learner import Learner
from kcnn.trainer.loop.steppers import Stepper
from kcnn.trainer.loop.steps import Position

State = Mapping[str, Tensor]


def state_of(learner: Learner, stepper: Stepper, at: Position) -> State:
    tensors = {
        **learner.state_dict(),
        "position": torch.tensor([at.step, at.progress, at.seconds], dtype=torch.float64),
        "history": torch.tensor(at.history, dtype=torch.float64),
    }
    for i, optimizer in enumerate(stepper.optimizers):
        for number, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer{i}.{number}.{name}": value for name, value in state.items()}
    return tensors


def progress_of(state: State | None) -> float:
    return 0.0 if state is None else float(state["position"][1])


def restore(state: State, learner: Learner, stepper: Stepper) -> Position:
    weights = {name: value for name, value in state.items() if not name.startswith(("position", "history", "optim"))}
    learner.load_state_dict(weights)
    for i, optimizer in enumerate(stepper.optimizers):
        saved = {name: value.clone() for name, value in under(f"optimizer{i}", state).items()}  # Steps change them.
        moments = {int(number): under(number, saved) for number in {name.split(".")[0] for name in saved}}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
    step, progress, seconds = state["position"].tolist()
    return Position(int(step), progress, seconds, state["history"].tolist())


def under(prefix: str, tensors: State) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix.`, under names without that prefix."""
    return {key.removeprefix(f"{prefix}."): value for key, value in tensors.items() if key.startswith(f"{prefix}.")}
