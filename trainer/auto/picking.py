"""Which networks `--arch auto` tries, which it drops, and which it takes. Nothing here trains or reads a clock."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kcnn.errors import KcnnError
from kcnn.settings import TrainSettings
from kcnn.trainer.auto.planning import Facts, plan_for
from kcnn.trainer.networks import FAMILIES, multiply_adds
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.family import Findings, Rung
from kcnn.trainer.plan import Plan

MOST_MULTIPLY_ADDS = 300_000_000
"""Without `--max-ms`. It is about 10 ms on one core."""
FASTEST_CORE = 200_000_000
"""Multiply-adds a millisecond. A network that no core could run within `--max-ms` is not timed."""
AS_GOOD = 0.02
HOPELESS = 0.12
"""Behind a costlier network after the first round. `compact` gains most from a longer run, and seldom this much."""
LITTLE_LEFT = 0.06


@dataclass(frozen=True)
class Score:
    network: str
    multiply_adds: int
    ms: float
    rounds: tuple[float, ...]
    """Its expected mean class accuracy after each round that it ran."""


def rungs(settings: TrainSettings, findings: Findings) -> list[Rung]:
    """All that might be tried, the cheapest first."""
    found = [rung for family in FAMILIES.values() for rung in family.rungs(findings) if rung.likely or settings.max_ms]
    if size := findings.fixed_size:
        found = [replace(rung, architecture=_resized(rung, size)) for rung in found]
    by_name = {str(rung.architecture): rung for rung in sorted(found, key=lambda rung: rung.likely)}
    costs = {name: multiply_adds(rung.architecture) for name, rung in by_name.items()}
    limit = max(settings.max_ms * FASTEST_CORE if settings.max_ms else MOST_MULTIPLY_ADDS, min(costs.values()))
    return [by_name[name] for name in sorted(costs, key=costs.__getitem__) if costs[name] <= limit]


def _resized(rung: Rung, size: tuple[int, int]) -> Architecture:
    old, family = rung.architecture, FAMILIES[rung.architecture.family]
    return family.pooled(family.describe(old.name, *size, old.channels), old.pooling)


def candidates(settings: TrainSettings, facts: Facts, offered: Sequence[Rung], ms: Mapping[str, float]) -> list[Plan]:
    """Return the networks to race, the cheapest first: the usual ones within `--max-ms`, and each family's largest.

    A family's largest is left out if it has under half the multiply-adds of a usual one.
    """
    fitting = [rung for rung in offered if not settings.max_ms or ms[str(rung.architecture)] <= settings.max_ms]
    if not fitting:
        raise KcnnError(
            f"No network fits --max-ms {settings.max_ms:g}: the fastest takes {min(ms.values()):.3g} ms for these "
            "files on this machine. Raise it, or give smaller files, since decoding them is part of that time."
        )
    least = max((multiply_adds(rung.architecture) for rung in fitting if rung.likely), default=0) / 2
    largest = {rung.architecture.family: rung for rung in fitting}
    return [
        plan_for(settings, facts, rung.architecture)
        for rung in fitting
        if rung.likely or (largest[rung.architecture.family] is rung and multiply_adds(rung.architecture) >= least)
    ]


def survivors(scores: Sequence[Score], ceiling: float) -> list[Score]:
    """Those worth another round. `scores` has the cheapest first, and `ceiling` is what the teacher would score.

    A costlier network than the leader may only be slow to start, so it stays while there is enough left to gain.
    """
    leader = max(scores, key=lambda score: score.rounds[-1])
    best, place = leader.rounds[-1], scores.index(leader)
    cheaper = [score for score in scores[:place] if score.rounds[-1] >= best - HOPELESS]
    return [*cheaper, leader, *(scores[place + 1 :] if ceiling - best > LITTLE_LEFT else ())]


def pick(scores: Sequence[Score]) -> Score:
    """The cheapest finalist that is about as good as the best."""
    finalists = [score for score in scores if len(score.rounds) == max(len(score.rounds) for score in scores)]
    best = max(score.rounds[-1] for score in finalists)
    return min((score for score in finalists if score.rounds[-1] >= best - AS_GOOD), key=lambda s: s.multiply_adds)
