"""Finding bursts, which are repeated shots of one object, from the pixels alone.

In this file `targets` [m] are the images' class numbers, `units` [m] are their group numbers, and a link is a pair of
rows that look alike.
"""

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
"""A group may hold at most this share of a class's labels."""
MOST_COMPARED = 4000
"""The search for look-alikes starts from at most this many unlabelled images. The teacher compares as many images."""


def burst_pairs(pixels: NDArray[np.uint8], targets: Indices, units: Indices) -> Pairs:
    """Return the pairs of rows that look alike, and whose groups should therefore be merged.

    Merging stops before one group holds most of a class, unless that group really is one burst of frames.
    """
    if max(pixels.shape[1:3]) < LEAST_SIDE:
        return []
    details, labelled = Details.of(pixels), targets >= 0
    links = look_alikes(details, labelled_first(targets)[: labelled.sum() + MOST_COMPARED])
    found, sizes, kept = merge_units(units, links), Counter(targets[labelled].tolist()), []
    for unit in np.flatnonzero(np.bincount(found[labelled]) > 2):
        inside = found == unit
        if is_too_large(Counter(targets[inside & labelled].tolist()), sizes) and not _is_one_burst(
            details, targets, inside
        ):
            # Search these images again by themselves. The scene that they all share then no longer links them.
            rows = np.flatnonzero(inside)
            links = links[~inside[links[:, 0]]]
            kept += allowed_links(rows[look_alikes(details.take(rows), np.arange(len(rows)))], targets, units)
    return [(first, second) for first, second in links.tolist()] + kept


def merge_units(units: Indices, links: Indices) -> Indices:
    """Return new group numbers [m], in which the two rows of each link [count, 2] share a group."""
    pairs = [(first, second) for first, second in units[links.astype(np.int64).reshape(-1, 2)].tolist()]
    return units_of(units.max() + 1, pairs)[units]


def is_too_large(label_counts: Counter[int], sizes: Counter[int]) -> bool:
    """Return whether a group holds most of a class, or many labels of several classes, as a fixed camera's would.

    `label_counts` has the group's number of labels for each class, and `sizes` has the whole data set's.
    """
    if any(count > max(2, MOST_OF_A_CLASS * sizes[target]) for target, count in label_counts.items()):
        return True
    return sum(count > 2 for count in label_counts.values()) > 1 and 4 * label_counts.total() > sizes.total()


def _is_one_burst(details: Details, targets: Indices, inside: NDArray[np.bool_]) -> bool:
    """Return whether the images `inside` have one label, match each other, and do not match the other images."""
    if inside.all() or len(np.unique(targets[inside & (targets >= 0)])) > 1:
        return False
    random = np.random.default_rng(0)
    first, second, outsider = (random.choice(np.flatnonzero(mask), 32) for mask in (inside, inside, ~inside))
    within, across = np.median(details.scores(first, np.column_stack([second, outsider])), axis=0)
    return bool(within > 0.5 and across < 2 * UNRELATED)


def allowed_links(links: Indices, targets: Indices, units: Indices) -> Pairs:
    """Return the links that remain after skipping, in order, each one that would make a group too large."""
    sizes, sets, kept = Counter(targets[targets >= 0].tolist()), DisjointSet(units[links].ravel().tolist()), []
    label_counts: dict[int, Counter[int]] = {unit: Counter() for unit in sets}
    for row in np.flatnonzero(np.isin(units, units[links]) & (targets >= 0)):
        label_counts[units[row]][int(targets[row])] += 1
    for first, second in links.tolist():
        one, other = sets[units[first]], sets[units[second]]
        if one != other and not (
            label_counts[one] and label_counts[other] and is_too_large(label_counts[one] + label_counts[other], sizes)
        ):
            sets.merge(one, other)
            label_counts[sets[one]] = label_counts[one] + label_counts[other]
            kept.append((first, second))
    return kept
