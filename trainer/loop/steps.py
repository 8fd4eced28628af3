"""Taking the steps of one fit, with health checks and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from kcnn.errors import KcnnError
from kcnn.trainer import devices, progress
from kcnn.trainer.loop.learner import TERMS
from kcnn.trainer.loop.steppers import Stepper
from kcnn.trainer.plan import Plan

CHECKPOINT_SECONDS = 20.0
HISTORY_POINTS = 100
SCORED_POINTS = 10
COLLAPSED = 1e-5
_COLUMNS = ("step", "progress", *TERMS, "held_out_accuracy")


class DivergedError(KcnnError):
    """The loss is no longer finite, or the features have collapsed."""


@dataclass
class Position:
    """How far a fit has come. `progress` runs from 0 to 1, and `history` has rows of `_COLUMNS`."""

    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    history: list[list[float]] = field(default_factory=list)

    def curves(self) -> list[dict[str, float]]:
        """Return the history as one dictionary for each recorded point."""
        return [{k: v for k, v in zip(_COLUMNS, row, strict=True) if not math.isnan(v)} for row in self.history]


def check_health(step: int, loss: float, spread: float) -> None:
    """Raise DivergedError if the loss is not finite or the features have collapsed."""
    if not math.isfinite(loss):
        raise DivergedError(f"The loss is {loss} at step {step}. Train again with a lower --learning-rate or --gamma.")
    if spread < COLLAPSED:
        raise DivergedError(
            f"The features collapsed at step {step}: every image gives the same ones. Check that the images differ, "
            "then train again with a lower --learning-rate or --delta."
        )


def run_steps(
    plan: Plan,
    stepper: Stepper,
    at: Position,
    until: float,
    *,
    seconds: float | None,
    title: str,
    score: Callable[[], float] | None,
    checkpoint: Callable[[], None] | None,
) -> None:
    """Take steps and update `at` until its progress is `until`. That takes `seconds` if given, or the plan's steps."""
    devices.keep_freed_memory()
    first, earlier, now = at.progress, at.seconds, 0.0
    started = saved = time.monotonic()
    pace = 1e-6  # This is a step's progress under a time limit, and the clock corrects it.
    with progress.stage(title, (until - first) * plan.work) as reach:
        while at.progress < until:
            before, then, totals = at.progress, now, list[Tensor]()
            while len(totals) < stepper.every and at.progress < until:
                totals.append(stepper.step(at.step, at.progress))
                at.step += 1
                at.progress = min(until, at.progress + pace) if seconds else at.step / plan.training.steps
            terms = torch.stack(totals).mean(0)
            clock: Tensor = terms.new_tensor([time.monotonic() - started])
            loss, hinge, spread, now = devices.mean_over_processes(torch.cat([terms, clock])).tolist()
            check_health(at.step, loss, spread)
            if seconds:
                pace = (until - at.progress + 1e-9) / max(1, (seconds - now) * len(totals) / max(now - then, 1e-6))
            at.seconds = earlier + now

            scored, recorded = (int(at.progress * k) > int(before * k) for k in (SCORED_POINTS, HISTORY_POINTS))
            if recorded:
                accuracy = score() if score and scored else math.nan
                at.history.append([at.step, at.progress, loss, hinge, spread, accuracy])
            if checkpoint and (at.progress >= until or time.monotonic() - saved >= CHECKPOINT_SECONDS):
                checkpoint()
                saved = time.monotonic()
            reach((min(at.progress, until) - first) / (until - first), f"step {at.step}, loss {loss:.3g}")
