"""The groups that every score leaves out whole: the user's, joined with look-alikes by pixels and by the teacher."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet, linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from kcnn.datasets.clips import has_given_group
from kcnn.text import counted
from kcnn.trainer.groups.copies import Pairs, units_of
from kcnn.trainer.groups.matching import UNRELATED, Details, Rows, look_alikes

if TYPE_CHECKING:
    from kcnn.trainer.data import Corpus

LEAST_SIDE = 24
"""Smaller images match by chance about as well as a shifted copy does."""
MOST_OF_A_CLASS = 2 / 3
"""The share of a class's labels past which a chain of look-alikes is cut."""
MOST_COMPARED = 4000
"""How many unlabelled images are searched for look-alikes of their own, and how many groups the teacher compares."""
TIGHT = 0.25
"""In the teacher's cosine distance. A cluster this tight is one thing if all else is twice as far."""
REPEATED = 0.05
"""Where this share of the images has a look-alike by its pixels, things were probably shot from other sides too."""
OTHER_SIDES = 0.45
"""How far apart those views may be."""
RECOGNISED = 0.4
"""If the teacher puts even those repeats further apart, as it does on steel and screws, it cannot judge views."""


def by_pixels(pixels: NDArray[np.uint8], targets: Rows, units: Rows) -> Pairs:
    """Pairs of look-alikes, to join with `units`. They swallow no class, unless it really is one burst."""
    if max(pixels.shape[1:3]) < LEAST_SIDE:
        return []
    details, labelled = Details.of(pixels), targets >= 0
    links = look_alikes(details, _labelled_first(targets)[: labelled.sum() + MOST_COMPARED])
    found, sizes, kept = _with(units, links), Counter(targets[labelled].tolist()), []
    for unit in np.flatnonzero(np.bincount(found[labelled]) > 2):
        inside = found == unit
        if _swallows(Counter(targets[inside & labelled].tolist()), sizes) and not _one_burst(details, targets, inside):
            # Among these images alone, the scene that they share is ordinary, and no longer links them.
            rows = np.flatnonzero(inside)
            links = links[~inside[links[:, 0]]]
            kept += _short_of_swallowing(rows[look_alikes(details.take(rows), np.arange(len(rows)))], targets, units)
    return [(first, second) for first, second in links.tolist()] + kept


def joined(corpus: "Corpus", features: Tensor | None, rows: Rows | None = None) -> Rows:
    """[m]: a number that the images of one thing have in common.

    `features` [n, 2, width] are the teacher's, of `rows` or else of every image.
    """
    if features is None:
        return corpus.units
    rows = np.arange(len(corpus)) if rows is None else rows
    ungrouped = np.array([not has_given_group(corpus.examples[row]) for row in rows])
    return by_teacher(features, rows, corpus.targets, corpus.units, ungrouped)


def by_teacher(features: Tensor, rows: Rows, targets: Rows, units: Rows, ungrouped: NDArray[np.bool_]) -> Rows:
    """`units` [m], joined by average linkage. `ungrouped` [n] marks the `rows` that the user put in no group."""
    some = _labelled_first(targets[rows])[:MOST_COMPARED]
    points = F.normalize(F.normalize((features[some] - features.mean(0)).float(), dim=2).flatten(1)).cpu().numpy()
    _, firsts, members = np.unique(units[rows[some]], return_index=True, return_inverse=True)
    if (count := len(firsts)) < 3:
        return units
    means = np.zeros((count, points.shape[1]), np.float32)
    np.add.at(means, members, points / np.bincount(members)[members, None])
    tree = linkage(squareform((1 - means @ means.T).clip(0), checks=False), "average")
    children, heights = tree[:, :2].astype(np.int64), tree[:, 2]

    above = np.zeros(2 * count - 1)
    above[children] = heights[:, None]
    sizes, held = Counter(targets[targets >= 0].tolist()), [Counter[int]() for _ in range(count)]
    for member, target in zip(members, targets[rows[some]].tolist(), strict=True):
        held[member][target] += target >= 0
    for left, right in children:
        held.append(held[left] + held[right])
    one_thing = (heights <= TIGHT) & (2 * heights < above[count:])
    one_thing[one_thing] = [not _swallows(held[count + node], sizes) for node in np.flatnonzero(one_thing)]
    one_thing |= heights < _reach(points[ungrouped[some]], members[ungrouped[some]])
    for node in np.flatnonzero(heights <= TIGHT)[::-1]:
        one_thing[children[node][children[node] >= count] - count] |= one_thing[node]
    stands_for = rows[some[firsts]].tolist()
    for left, _ in children:
        stands_for.append(stands_for[left])
    return _with(units, np.array(_short_of_swallowing(np.array(stands_for)[children[one_thing]], targets, units)))


def summary(corpus: "Corpus", units: Rows) -> str | None:
    """What to tell the user, unless every label shows a thing of its own."""
    labelled = units[corpus.targets >= 0]
    if (things := len(np.unique(labelled))) == len(labelled):
        return None
    return (
        f"{counted(len(labelled), 'label')} show {counted(things, 'different thing')}. "
        "Images of one thing count once, and are never tested on each other."
    )


def _labelled_first(targets: Rows) -> Rows:
    shuffled = np.random.default_rng(0).permutation(len(targets))
    return shuffled[np.argsort(targets[shuffled] < 0, kind="stable")]


def _reach(points: NDArray[np.float32], members: Rows) -> float:
    """How far apart other views of one thing may be, judged from the repeats that the pixels showed."""
    repeated = np.bincount(members)[members] > 1
    if repeated.sum() < max(10, REPEATED * len(members)):
        return 0.0
    points, members = points[repeated], members[repeated]
    twins = (members[:, None] == members) & ~np.eye(len(members), dtype=bool)
    apart = float(np.quantile((1 - points @ points.T).min(1, where=twins, initial=2), 0.9))
    return min(OTHER_SIDES, 1.75 * apart) if apart < RECOGNISED else 0.0


def _with(units: Rows, links: Rows) -> Rows:
    pairs = [(first, second) for first, second in units[links.astype(np.int64).reshape(-1, 2)].tolist()]
    return units_of(units.max() + 1, pairs)[units]


def _swallows(held: Counter[int], sizes: Counter[int]) -> bool:
    """Whether a group with these labels holds most of a class, or is a camera that saw several classes often."""
    if any(count > max(2, MOST_OF_A_CLASS * sizes[target]) for target, count in held.items()):
        return True
    return sum(count > 2 for count in held.values()) > 1 and 4 * held.total() > sizes.total()


def _one_burst(details: Details, targets: Rows, inside: NDArray[np.bool_]) -> bool:
    """Whether any two of these images match, they have one label, and the other images show another scene."""
    if inside.all() or len(np.unique(targets[inside & (targets >= 0)])) > 1:
        return False
    random = np.random.default_rng(0)
    first, second, outsider = (random.choice(np.flatnonzero(mask), 32) for mask in (inside, inside, ~inside))
    within, across = np.median(details.scores(first, np.column_stack([second, outsider])), axis=0)
    return bool(within > 0.5 and across < 2 * UNRELATED)


def _short_of_swallowing(links: Rows, targets: Rows, units: Rows) -> Pairs:
    """Those of `links` that can be made, in their order."""
    sizes, sets, kept = Counter(targets[targets >= 0].tolist()), DisjointSet(units[links].ravel().tolist()), []
    held: dict[int, Counter[int]] = {unit: Counter() for unit in sets}
    for row in np.flatnonzero(np.isin(units, units[links]) & (targets >= 0)):
        held[units[row]][int(targets[row])] += 1
    for first, second in links.tolist():
        one, other = sets[units[first]], sets[units[second]]
        if one != other and not (held[one] and held[other] and _swallows(held[one] + held[other], sizes)):
            sets.merge(one, other)
            held[sets[one]] = held[one] + held[other]
            kept.append((first, second))
    return kept
