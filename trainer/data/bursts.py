"""Finding bursts, which are repeated shots of one thing, from the pixels alone."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from kcnn.trainer.data.copies import Pairs, units_of
from kcnn.trainer.data.matching import UNRELATED, Details, look_alikes
from kcnn.trainer.data.targets import Indices, labelled_first

LEAST_SIDE = 24
"""Smaller images match by chance about as well as a shifted copy does."""
MOST_OF_A_CLASS = 2 / 3
"""The share of a class's labels past which a chain of look-alikes is cut."""
MOST_COMPARED = 4000
"""How many unlabelled images are searched for look-alikes of their own, and how many groups the teacher compares."""


def by_pixels(pixels: NDArray[np.uint8], targets: Indices, units: Indices) -> Pairs:
    """Pairs of look-alikes, to join with `units`. They swallow no class, unless it really is one burst."""
    if max(pixels.shape[1:3]) < LEAST_SIDE:
        return []
    details, labelled = Details.of(pixels), targets >= 0
    links = look_alikes(details, labelled_first(targets)[: labelled.sum() + MOST_COMPARED])
    found, sizes, kept = merged(units, links), Counter(targets[labelled].tolist()), []
    for unit in np.flatnonzero(np.bincount(found[labelled]) > 2):
        inside = found == unit
        if is_too_large(Counter(targets[inside & labelled].tolist()), sizes) and not _one_burst(
            details, targets, inside
        ):
            # Among these images alone, the scene that they share is ordinary, and no longer links them.
            rows = np.flatnonzero(inside)
            links = links[~inside[links[:, 0]]]
            kept += safe_links(rows[look_alikes(details.take(rows), np.arange(len(rows)))], targets, units)
    return [(first, second) for first, second in links.tolist()] + kept


def merged(units: Indices, links: Indices) -> Indices:
    pairs = [(first, second) for first, second in units[links.astype(np.int64).reshape(-1, 2)].tolist()]
    return units_of(units.max() + 1, pairs)[units]


def is_too_large(held: Counter[int], sizes: Counter[int]) -> bool:
    """Whether a group with these labels holds most of a class, or is a camera that saw several classes often."""
    if any(count > max(2, MOST_OF_A_CLASS * sizes[target]) for target, count in held.items()):
        return True
    return sum(count > 2 for count in held.values()) > 1 and 4 * held.total() > sizes.total()


def _one_burst(details: Details, targets: Indices, inside: NDArray[np.bool_]) -> bool:
    """Whether any two of these images match, they have one label, and the other images show another scene."""
    if inside.all() or len(np.unique(targets[inside & (targets >= 0)])) > 1:
        return False
    random = np.random.default_rng(0)
    first, second, outsider = (random.choice(np.flatnonzero(mask), 32) for mask in (inside, inside, ~inside))
    within, across = np.median(details.scores(first, np.column_stack([second, outsider])), axis=0)
    return bool(within > 0.5 and across < 2 * UNRELATED)


def safe_links(links: Indices, targets: Indices, units: Indices) -> Pairs:
    """Those of `links` that can be made, in their order."""
    sizes, sets, kept = Counter(targets[targets >= 0].tolist()), DisjointSet(units[links].ravel().tolist()), []
    held: dict[int, Counter[int]] = {unit: Counter() for unit in sets}
    for row in np.flatnonzero(np.isin(units, units[links]) & (targets >= 0)):
        held[units[row]][int(targets[row])] += 1
    for first, second in links.tolist():
        one, other = sets[units[first]], sets[units[second]]
        if one != other and not (held[one] and held[other] and is_too_large(held[one] + held[other], sizes)):
            sets.merge(one, other)
            held[sets[one]] = held[one] + held[other]
            kept.append((first, second))
    return kept
