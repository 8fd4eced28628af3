"""The training loop: its schedule, progress bar, health checks and checkpoints."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor
from tqdm import tqdm

from kcnn.errors import KcnnError
from kcnn.trainer import devices
from kcnn.trainer.learner import TERMS, Learner, Stepper
from kcnn.trainer.run import Run, under

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 20.0
HISTORY_POINTS = 100
SCORED_POINTS = 10
COLLAPSED = 1e-5
_COLUMNS = ("step", "progress", *TERMS, "held_out_accuracy")


class DivergedError(KcnnError):
    """The loss is no longer finite, or the features have collapsed."""


@dataclass
class Position:
    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    history: list[list[float]] = field(default_factory=list)

    def curves(self) -> list[dict[str, float]]:
        return [{k: v for k, v in zip(_COLUMNS, row, strict=True) if not math.isnan(v)} for row in self.history]


def save_checkpoint(run: Run, learner: Learner, stepper: Stepper, at: Position) -> None:
    tensors = {
        **learner.state_dict(),
        "position": torch.tensor([at.step, at.progress, at.seconds], dtype=torch.float64),
        "history": torch.tensor(at.history, dtype=torch.float64),
    }
    for i, optimizer in enumerate(stepper.optimizers):
        for number, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer{i}.{number}.{name}": value for name, value in state.items()}
    run.write("checkpoint", tensors)


def load_checkpoint(run: Run, learner: Learner, stepper: Stepper) -> Position:
    tensors = run.read("checkpoint")
    learner.load_state_dict({name: tensors[name] for name in learner.state_dict()})
    for i, optimizer in enumerate(stepper.optimizers):
        saved = under(f"optimizer{i}", tensors)
        state = {int(number): under(number, saved) for number in {name.split(".")[0] for name in saved}}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    step, progress, seconds = tensors["position"].tolist()
    return Position(int(step), progress, seconds, tensors["history"].tolist())


def check_health(step: int, loss: float, spread: float) -> None:
    if not math.isfinite(loss):
        raise DivergedError(f"The loss is {loss} at step {step}. Train again with a lower --learning-rate or --gamma.")
    if spread < COLLAPSED:
        raise DivergedError(
            f"The features collapsed at step {step}: every image gives the same ones. Check that the images differ, "
            "then train again with a lower --learning-rate or --delta."
        )


def run_steps(
    stepper: Stepper,
    at: Position,
    *,
    steps: int | None,
    seconds: float | None = None,
    score: Callable[[], float] = lambda: math.nan,
    checkpoint: Callable[[Position], None] = lambda at: None,
    title: str = "Training",
) -> Position:
    """Train from `at` until `steps` are taken or `seconds` are spent."""
    devices.keep_freed_memory()
    started, saved = time.monotonic() - at.seconds, time.monotonic()
    pace = 1e-6  # Progress a step, under a time budget; the clock corrects it.
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"
    hidden = True if devices.rank() else None
    with tqdm(desc=title, total=1, initial=at.progress, bar_format=layout, disable=hidden, leave=False) as bar:
        while at.progress < 1:
            before, totals, count = at.progress, [], 0
            while count < stepper.every and at.progress < 1:
                totals.append(stepper.step(at.step, at.progress))
                at.step, count = at.step + 1, count + 1
                at.progress = at.step / steps if steps else min(1, at.progress + pace)
            terms = torch.stack(totals).mean(0)
            clock: Tensor = terms.new_tensor([time.monotonic() - started])
            loss, hinge, spread, now = devices.mean_over_processes(torch.cat([terms, clock])).tolist()
            check_health(at.step, loss, spread)
            if seconds:
                pace = (1 - at.progress + 1e-9) / max(1, (seconds - now) * count / max(now - at.seconds, 1e-6))
            at.seconds = now

            scored, recorded = (int(at.progress * k) > int(before * k) for k in (SCORED_POINTS, HISTORY_POINTS))
            if recorded:
                at.history.append([at.step, at.progress, loss, hinge, spread, score() if scored else math.nan])
            if at.progress >= 1 or time.monotonic() - saved >= CHECKPOINT_SECONDS:
                checkpoint(at)
                saved = time.monotonic()
            bar.set_postfix_str(f"step {at.step}, loss {loss:.3g}", refresh=False)
            bar.update(at.progress - bar.n)
            if bar.disable and scored and at.progress < 1:  # Standard error is a log, not a terminal.
                left = tqdm.format_interval(now * (1 - at.progress) / at.progress)
                log.info("%s %3.0f%%: step %d, loss %.3g, %s left", title, 100 * at.progress, at.step, loss, left)
    return at
