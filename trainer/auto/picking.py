"""The rules by which `--arch auto` enters, drops and picks networks. Nothing here trains or reads a clock."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kcnn.errors import KcnnError
from kcnn.settings import TrainSettings
from kcnn.trainer.networks import FAMILIES, multiply_adds
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.family import Candidate, ImageFacts

MOST_MULTIPLY_ADDS = 300_000_000
"""The limit on a network's cost without `--max-ms`. It comes to about 10 ms on one core."""
FASTEST_CORE = 200_000_000
"""No core does more multiply-adds in a millisecond, so a network that would need more for `--max-ms` is not timed."""
RATE_RANGE = 5
"""Under --learning-rate, a network is offered only if its own rate is within this factor, or is the nearest one.
The networks' own rates differ by a factor of over 250."""
AS_GOOD = 0.02
HOPELESS = 0.12
"""A network is dropped if it is this far behind a costlier one. `compact` seldom gains so much from a longer run."""
LITTLE_LEFT = 0.06
"""The networks that are costlier than the leader are dropped if the leader is this close to the teacher."""


@dataclass(frozen=True)
class RaceScore:
    """One network's results in the race. run.json holds a list of them as `metrics.race`."""

    network: str
    """The network's name and size, for display."""
    multiply_adds: int
    ms: float
    rounds: tuple[float, ...]
    """The network's expected mean class accuracy after each round that it ran."""
    arch: str
    size: str
    """The values of --arch and --size that train this network."""


@dataclass(frozen=True)
class Resolution:
    """How finely the images that a race is scored on can tell two networks apart."""

    images: float
    """The effective number of scored images. A rare class makes it smaller than their count."""
    chance: float
    """The score that guessing would get."""

    @property
    def error(self) -> float:
        """The standard error of a score near 50%, where the error is largest."""
        return 0.5 / math.sqrt(self.images)

    def separates(self, scores: Sequence[RaceScore]) -> bool:
        """Return whether one image counts for no more than `AS_GOOD`, and some network is clearly above chance."""
        return self.images * AS_GOOD >= 1 and _best_score(scores) > self.chance + 2 * self.error


def offered(settings: TrainSettings, images: ImageFacts) -> list[Candidate]:
    """Return every family's candidates that are cheap enough to be worth timing, the cheapest first."""
    found = [each for family in FAMILIES.values() for each in family.candidates(images)]
    found = [each for each in found if each.usual or settings.max_ms]
    if rate := settings.learning_rate:
        distances = [abs(math.log(rate / _own_rate(each.architecture))) for each in found]
        most = max(math.log(RATE_RANGE), min(distances))
        found = [each for each, distance in zip(found, distances, strict=True) if distance <= most]
    if size := images.fixed_size:
        found = [replace(each, architecture=_resized(each.architecture, size)) for each in found]
    by_name = {str(each.architecture): each for each in sorted(found, key=lambda each: each.usual)}
    costs = {name: multiply_adds(each.architecture) for name, each in by_name.items()}
    limit = max(settings.max_ms * FASTEST_CORE if settings.max_ms else MOST_MULTIPLY_ADDS, min(costs.values()))
    return [by_name[name] for name in sorted(costs, key=costs.__getitem__) if costs[name] <= limit]


def _own_rate(network: Architecture) -> float:
    return FAMILIES[network.family].preset(network.name).learning_rate


def _resized(network: Architecture, size: tuple[int, int]) -> Architecture:
    family = FAMILIES[network.family]
    return family.pooled(family.describe(network.name, *size, network.channels), network.pooling)


def entrants(settings: TrainSettings, candidates: Sequence[Candidate], ms: Mapping[str, float]) -> list[Architecture]:
    """Return the networks to race, the cheapest first: the usual ones within `--max-ms`, and each family's largest.

    A family's largest is left out if it has under half the multiply-adds of a usual one.
    """
    fitting = [each for each in candidates if not settings.max_ms or ms[str(each.architecture)] <= settings.max_ms]
    if not fitting:
        raise KcnnError(
            f"No network fits --max-ms {settings.max_ms:g}: the fastest takes {min(ms.values()):.3g} ms for these "
            "files on this machine. Raise it, or give smaller files, since decoding them is part of that time."
        )
    least = max((multiply_adds(each.architecture) for each in fitting if each.usual), default=0) / 2
    largest = {each.architecture.family: each for each in fitting}
    return [
        each.architecture
        for each in fitting
        if each.usual or (largest[each.architecture.family] is each and multiply_adds(each.architecture) >= least)
    ]


def survivors(scores: Sequence[RaceScore], ceiling: float) -> list[RaceScore]:
    """Return the networks that get another round. The cheapest comes first, and `ceiling` is the teacher's score.

    A network that is costlier than the leader may only be slow to start, so it stays while there is much left to gain.
    """
    leader = max(scores, key=lambda score: score.rounds[-1])
    best, place = leader.rounds[-1], scores.index(leader)
    cheaper = [score for score in scores[:place] if score.rounds[-1] >= best - HOPELESS]
    return [*cheaper, leader, *(scores[place + 1 :] if ceiling - best > LITTLE_LEFT else ())]


def finalists(scores: Sequence[RaceScore]) -> list[RaceScore]:
    """Return the networks that ran in the race's last round."""
    return [score for score in scores if len(score.rounds) == max(len(each.rounds) for each in scores)]


def pick(scores: Sequence[RaceScore]) -> RaceScore:
    """Return the cheapest finalist that is within `AS_GOOD` of the best finalist."""
    return min(_near_best(scores, AS_GOOD), key=lambda s: s.multiply_adds)


def safest(scores: Sequence[RaceScore], error: float, proven: str | None) -> RaceScore:
    """Return the network to train when the race cannot tell the finalists apart. A low cost then counts for nothing.

    The choice is among the finalists within `error` of the best. It is the network named `proven`, which has done well
    on all the labels, or else the best of those that cost at least half as much as the costliest.
    """
    tied = _near_best(scores, error)
    least = max(score.multiply_adds for score in tied) / 2
    return max(tied, key=lambda s: (s.network == proven, s.multiply_adds >= least, s.rounds[-1], s.multiply_adds))


def _best_score(scores: Sequence[RaceScore]) -> float:
    return max(score.rounds[-1] for score in finalists(scores))


def _near_best(scores: Sequence[RaceScore], margin: float) -> list[RaceScore]:
    """Return the finalists whose last score is within `margin` of the best finalist's."""
    least = _best_score(scores) - margin
    return [score for score in finalists(scores) if score.rounds[-1] >= least]
