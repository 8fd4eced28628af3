"""What the report says of the network: which it is, how fast it is, and why it was taken."""

import logging
from typing import NamedTuple

from kcnn.errors import KcnnError
from kcnn.trainer.auto.choice import Choice, Timer, times_on
from kcnn.trainer.auto.picking import AS_GOOD, pick
from kcnn.trainer.request import Request

log = logging.getLogger(__name__)

DESIGNS = {
    "compact": "a small, fast network that starts untrained",
    "mobile-whole": "a ready-made network for photos, adjusted to your images. It judges the picture as a whole",
    "mobile-detail": "the first half of a ready-made network, adjusted to your images. It looks for small marks",
    "mobile": "a shortened copy of a ready-made network for photos",
    "dino": "a large, ready-made network, of which only the last layer learns",
    "paper": "a network from the paper that kcnn's method comes from",
    "hf:": "a ready-made network of your choice",
}
"""A network is described by the first key that its name starts with."""


class NetworkFacts(NamedTuple):
    ms: float | None
    """The time from a file's bytes to its label, or None if it could not be measured."""
    why: str


def design(arch: str) -> str:
    """Return a description of the network that `--arch` calls `arch`."""
    return next((f"This design is {words}." for start, words in DESIGNS.items() if arch.startswith(start)), "")


def network_facts(request: Request, choice: Choice, timer: Timer) -> NetworkFacts:
    name = str(choice.plan.architecture)
    if raced := next((score for score in choice.race if score.network == name), None):
        cheapest = f"it needs the least computing of those within {100 * AS_GOOD:g} percentage points of the best"
        undecided = "there were too few images to tell them apart, so a large one was the safer choice"
        reason = cheapest if pick(choice.race) == raced else undecided
        if all(other.rounds[-1] < raced.rounds[-1] - AS_GOOD for other in choice.race if other != raced):
            reason = "it was the most accurate"
        return NetworkFacts(raced.ms, f"Training tried {len(choice.race)} networks briefly, and {reason}.")
    try:
        ms = times_on(choice.dataset.corpus, [choice.plan.architecture], timer)[name]
    except (KcnnError, OSError, RuntimeError) as error:  # A run that has trained must not be lost for want of a time.
        log.warning("The network could not be timed for the report: %s", error)
        ms = None
    if request.chooses_network:
        why = "kcnn chose it with no trial of others, which takes time and spare images."
    elif request.earlier:
        why = "It is the network of the run that --init names."
    else:
        why = "The command's flags named it, so no other network was tried."
    return NetworkFacts(ms, why)
