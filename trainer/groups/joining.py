"""The groups that every score leaves out whole: the user's, joined with look-alikes by pixels and by the teacher."""

from collections import Counter

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from kcnn.datasets.clips import has_given_group
from kcnn.text import counted
from kcnn.trainer.data import Corpus
from kcnn.trainer.data.bursts import MOST_COMPARED, is_too_large, merged, safe_links
from kcnn.trainer.data.targets import Indices, labelled_first

TIGHT = 0.25
"""In the teacher's cosine distance. A cluster this tight is one thing if all else is twice as far."""
REPEATED = 0.05
"""Where this share of the images has a look-alike by its pixels, things were probably shot from other sides too."""
OTHER_SIDES = 0.45
"""How far apart those views may be."""
RECOGNISED = 0.4
"""If the teacher puts even those repeats further apart, as it does on steel and screws, it cannot judge views."""


def joined(corpus: Corpus, features: Tensor | None, rows: Indices | None = None) -> Indices:
    """[m]: a number that the images of one thing have in common.

    `features` [n, 2, width] are the teacher's, of `rows` or else of every image.
    """
    if features is None:
        return corpus.units
    rows = np.arange(len(corpus)) if rows is None else rows
    ungrouped = np.array([not has_given_group(corpus.examples[row]) for row in rows])
    return by_teacher(features, rows, corpus.targets, corpus.units, ungrouped)


def by_teacher(
    features: Tensor, rows: Indices, targets: Indices, units: Indices, ungrouped: NDArray[np.bool_]
) -> Indices:
    """`units` [m], joined by average linkage. `ungrouped` [n] marks the `rows` that the user put in no group."""
    some = labelled_first(targets[rows])[:MOST_COMPARED]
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
    one_thing[one_thing] = [not is_too_large(held[count + node], sizes) for node in np.flatnonzero(one_thing)]
    one_thing |= heights < _reach(points[ungrouped[some]], members[ungrouped[some]])
    for node in np.flatnonzero(heights <= TIGHT)[::-1]:
        one_thing[children[node][children[node] >= count] - count] |= one_thing[node]
    stands_for = rows[some[firsts]].tolist()
    for left, _ in children:
        stands_for.append(stands_for[left])
    return merged(units, np.array(safe_links(np.array(stands_for)[children[one_thing]], targets, units)))


def summary(corpus: Corpus, units: Indices) -> str | None:
    """What to tell the user, unless every label shows a thing of its own."""
    labelled = units[corpus.targets >= 0]
    if (things := len(np.unique(labelled))) == len(labelled):
        return None
    return (
        f"{counted(len(labelled), 'label')} show {counted(things, 'different thing')}. "
        "Images of one thing count once, and are never tested on each other."
    )


def _reach(points: NDArray[np.float32], members: Indices) -> float:
    """How far apart other views of one thing may be, judged from the repeats that the pixels showed."""
    repeated = np.bincount(members)[members] > 1
    if repeated.sum() < max(10, REPEATED * len(members)):
        return 0.0
    points, members = points[repeated], members[repeated]
    twins = (members[:, None] == members) & ~np.eye(len(members), dtype=bool)
    apart = float(np.quantile((1 - points @ points.T).min(1, where=twins, initial=2), 0.9))
    return min(OTHER_SIDES, 1.75 * apart) if apart < RECOGNISED else 0.0
