"""A fit's whole state as named tensors. A checkpoint holds one, and a fold starts from one."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from kcnn.trainer.loop.steppers import Stepper
from kcnn.trainer.loop.steps import Position

State = Mapping[str, Tensor]


def state_of(learner: nn.Module, stepper: Stepper, at: Position) -> State:
    """Return the weights, the optimisers' moments and the position."""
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
    """Return the share of its plan that the state has finished, or 0 for no state."""
    return 0.0 if state is None else float(state["position"][1])


def restore(state: State, learner: nn.Module, stepper: Stepper) -> Position:
    """Load the state into the learner and the optimisers, and return its position."""
    weights = {name: value for name, value in state.items() if not name.startswith(("position", "history", "optim"))}
    learner.load_state_dict(weights)
    for i, optimizer in enumerate(stepper.optimizers):
        # An optimiser changes its moments in place, and every fold must start from the same ones.
        saved = {name: value.clone() for name, value in under(f"optimizer{i}", state).items()}
        moments = {int(number): under(number, saved) for number in {name.split(".")[0] for name in saved}}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
    step, progress, seconds = state["position"].tolist()
    return Position(int(step), progress, seconds, state["history"].tolist())


def under(prefix: str, tensors: State) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix.`, under names without that prefix."""
    return {key.removeprefix(f"{prefix}."): value for key, value in tensors.items() if key.startswith(f"{prefix}.")}
