"""Timing several ways of doing one job fairly: warmed up, in turns, on the same inputs, and stage by stage."""

import cProfile
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from kcnn.decision import Decision
from kcnn.images import load_image
from kcnn.images.resampling import resample
from kcnn.recipe import Recipe
from kcnn.runtime import Session

Stages = Mapping[str, Callable[[Any], Any]]
"""Named steps, each of which takes the result of the step before."""

TURN = 10
"""How many inputs one contender handles before the next has its turn. Drift in the machine's speed then affects all."""
WARM_UP = 2
"""The number of untimed runs at the start of each turn, which bring a contender's weights back into the CPU's cache."""


class Timing(TypedDict):
    """The median and the 99th percentile of the time that one stage takes."""

    median_ms: float
    p99_ms: float


def clock_for(device: str) -> Callable[[], float]:
    """Return the clock for timing single-threaded work on `device`.

    On a CPU that is the thread's own clock, which leaves out the time that other programs take on the core. The wall
    clock is used for a GPU, since a thread's clock omits waiting, and on Windows, where a thread's clock is too coarse.
    """
    return time.thread_time if device == "cpu" and sys.platform != "win32" else time.perf_counter


def stages(session: Session) -> Stages:
    """Return the steps of `Classifier.predict`, from a file's bytes to its label."""
    recipe, decision = session.metadata.recipe, Decision(session.metadata, session.output_shapes)
    return {
        "decode": lambda data: load_image(data, recipe)[None],
        "model": session.outputs,
        "label": lambda outputs: decision.prediction(outputs, 1)["label"],
    }


def apply(steps: Stages, value: Any) -> Any:
    """Pass `value` through each of the steps in order, and return the last result."""
    for step in steps.values():
        value = step(value)
    return value


def interleave(
    contenders: Mapping[str, Stages], inputs: Sequence[Any], clock: Callable[[], float] = time.perf_counter
) -> dict[str, dict[str, Timing]]:
    """Time each contender once on every input, and return the timing of each of its stages and of their `total`.

    Each contender starts at a different place in the inputs, because a JPEG that was just decoded by another contender
    decodes up to a tenth faster.
    """
    timestamps: dict[str, list[list[float]]] = {name: [] for name in contenders}
    for start in range(0, len(inputs), TURN):
        for number, (name, steps) in enumerate(contenders.items()):
            offset = number * len(inputs) // len(contenders)
            for back in range(WARM_UP):  # Warm up on other inputs, so that the timed ones are not cached.
                apply(steps, inputs[(offset + start - 1 - back) % len(inputs)])
            for place in range(start, min(start + TURN, len(inputs))):
                value = inputs[(offset + place) % len(inputs)]
                times = [clock()]
                for step in steps.values():
                    value = step(value)
                    times.append(clock())
                timestamps[name].append(times)

    results = {}
    for name, steps in contenders.items():
        seconds = np.diff(timestamps[name])
        columns = {**dict(zip(steps, seconds.T, strict=True)), "total": seconds.sum(1)}
        results[name] = {stage: _summary(column) for stage, column in columns.items()}
    return results


def _summary(seconds: NDArray[np.float64]) -> Timing:
    median, p99 = np.percentile(seconds * 1e3, [50, 99])
    return Timing(median_ms=round(float(median), 4), p99_ms=round(float(p99), 4))


def resizing_share(files: Sequence[bytes], recipe: Recipe) -> float:
    """Return the share of the `decode` stage that is spent on resizing.

    A profiler is needed because a large image is decoded and resized in alternating strips.
    """
    with cProfile.Profile() as profile:
        for data in files:
            load_image(data, recipe)
    seconds = {entry.code: entry.totaltime for entry in profile.getstats()}
    return float(seconds.get(resample.__code__, 0) / seconds[load_image.__code__])


def throughput(
    run: Callable[[NDArray[np.uint8]], object], images: NDArray[np.uint8], batch: int, seconds: float
) -> float:
    """Return the images a second that `run` handles, from the median time of at least 3 batches over `seconds`."""
    pixels = images[np.arange(batch) % len(images)]
    run(pixels)
    timestamps = [time.perf_counter()]
    while len(timestamps) < 4 or timestamps[-1] - timestamps[0] < seconds:
        run(pixels)
        timestamps.append(time.perf_counter())
    return round(batch / float(np.median(np.diff(timestamps))), 1)


def peak_memory() -> int | None:
    """Return this process's peak resident memory in bytes, or None outside Linux.

    `getrusage` is not used because its figure can include the parent process's peak.
    """
    status = Path("/proc/self/status")
    if not status.exists():
        return None
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
