"""The time limit of `--minutes`, and its division among the stages of a run."""

import math
import time

import torch

from kcnn.trainer import devices, progress
from kcnn.trainer.plan import Plan

KERNELS_SHARE = 0.45
"""The kernels' features must be ready when this share of the time has passed."""
FINISHING_SHARE = 0.06
"""This share of the time is kept for solving the head, judging the network and writing the run."""


class Budget:
    """The clock of a whole run. Without `minutes`, it limits nothing."""

    def __init__(self, minutes: float | None, device: torch.device) -> None:
        self.seconds, self.device, self.started = 60 * minutes if minutes else math.inf, device, time.monotonic()

    @property
    def kernels_deadline(self) -> float:
        return self.started + KERNELS_SHARE * self.seconds

    def allowance(self, share: float) -> float | None:
        """Return the seconds for a stage that gets `share` of the time that is left, or None if there is no limit.

        Training still gets a little time if the earlier stages have used it all, because a run must end with a model.
        """
        if self.seconds == math.inf:
            return None
        # Every process must get the same answer, so that all take the same steps.
        spent = float(devices.mean_over_processes(torch.tensor(time.monotonic() - self.started, device=self.device)))
        return share * max((1 - FINISHING_SHARE) * self.seconds - spent, 0.1 * self.seconds)

    def affords(self, plan: Plan, share: float) -> bool:
        """Return whether `share` of the time that is left is about enough for the plan.

        The passes over the images before and after the steps cannot be cut short, so a far larger plan would overrun.
        """
        allowed = self.allowance(share)
        return allowed is None or self.device.type != "cpu" or plan.work <= allowed * torch.get_num_threads()


class Schedule:
    """A schedule divides the time left among several fits of one plan. A fit's length is a fraction of the steps."""

    def __init__(self, budget: Budget, plan: Plan, total_length: float) -> None:
        self._budget, self._length_left = budget, total_length
        progress.expect(plan.work * total_length)

    def next_seconds(self, length: float) -> float | None:
        """Return the seconds for the next fit, or None if there is no time limit."""
        share = length / max(self._length_left, length, 1e-9)
        self._length_left -= length
        return self._budget.allowance(share)
