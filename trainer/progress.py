"""Showing the current stage of a run, and the time that is left for the whole run."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from tqdm import tqdm

from kcnn.trainer import devices

log = logging.getLogger(__name__)

UNPLANNED = 200.0
"""A run is assumed to have this much work left until it has a plan."""
FIRST_LINE = 30.0
"""Without a terminal, progress is logged after this many seconds, and then each time the run has grown by half."""


@dataclass
class Clock:
    """The progress of one run. Work is counted as in `Plan.work`, and the fits so far give this machine's speed."""

    deadline: float = math.inf
    left: float = UNPLANNED
    work: float = 1.0
    seconds: float = 1.0
    started: float = field(default_factory=time.monotonic)
    next_line: float = FIRST_LINE
    stage_seconds: dict[str, float] = field(default_factory=dict)


_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


@contextmanager
def whole_run(seconds: float) -> Iterator[None]:
    """Track the progress of one run during the block. `seconds` is the run's time limit, or infinity."""
    token = _clock.set(Clock(time.monotonic() + seconds))
    try:
        yield
    finally:
        _clock.reset(token)


def expect(work: float) -> None:
    """Record how much training work is still to come, for the estimate of the time left."""
    if clock := _clock.get():
        clock.left = work


@contextmanager
def timed(name: str) -> Iterator[None]:
    """Record how long the block takes, for `stage_seconds`."""
    started = time.monotonic()
    yield
    stage_seconds()[name] = time.monotonic() - started


def stage_seconds() -> dict[str, float]:
    """Return the seconds that each `timed` block of the current run has taken, by name."""
    return (_clock.get() or Clock()).stage_seconds


def in_words(seconds: float) -> str:
    """Return a rounded duration, such as `about 3 min`."""
    return f"about {seconds / 60:.0f} min" if seconds >= 90 else f"about {max(1, round(seconds / 5)) * 5} s"


@contextmanager
def stage(title: str, work: float = 0.0) -> Iterator[Callable[[float, str], None]]:
    """Show a progress bar for one stage, and yield a function to call with the share that is done and a note.

    `work` is the stage's amount of training, or 0 for a stage that does not train.
    """
    clock, started, done = _clock.get() or Clock(left=work), time.monotonic(), 0.0
    hidden = True if devices.rank() else None
    with tqdm(
        desc=title, total=1, bar_format="{desc} {percentage:3.0f}%|{bar}{postfix}", disable=hidden, leave=False
    ) as bar:

        def reach(share: float, note: str) -> None:
            nonlocal done
            now = time.monotonic()
            pace = (clock.seconds + (now - started) * bool(work)) / (clock.work + share * work)
            left = (now - started) * (1 - share) / max(share, 1e-6) + pace * max(0, clock.left - work)
            words = in_words(left if clock.deadline == math.inf else clock.deadline - now)
            if bar.disable and now - clock.started >= clock.next_line:
                log.info("%s: %.0f%% done. The run has %s left.", title, 100 * share, words)
                clock.next_line = max(now - clock.started + 2 * FIRST_LINE, 1.5 * (now - clock.started))
            elif int(share * 10) > int(done * 10):
                log.debug("%s %.0f%%: %s.", title, 100 * share, note)
            bar.set_postfix_str(f"{words} left in all", refresh=False)
            bar.update(share - done)
            done = share

        yield reach
    if work:
        clock.seconds, clock.work = clock.seconds + time.monotonic() - started, clock.work + work
        clock.left = max(0, clock.left - work)
