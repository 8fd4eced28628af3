"""Merging groups of images whose features, from the teacher, suggest that they show the same object."""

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
from kcnn.trainer.data.bursts import MOST_COMPARED, allowed_links, is_too_large, merge_units
from kcnn.trainer.data.targets import Indices, Mask, labelled_first

TIGHT = 0.25
"""A cluster within this cosine distance is one object if every other image is at least twice as far away."""
REPEATED = 0.05
"""If this share of the images has a look-alike by its pixels, objects were probably shot from other sides too."""
OTHER_SIDES = 0.45
"""Views of one object from different sides are at most this cosine distance apart."""
RECOGNISED = 0.4
"""If the teacher puts known look-alikes further apart than this, as on steel and screws, it cannot judge views."""


def merge_similar(corpus: Corpus, features: Tensor | None) -> Indices:
    """Return the corpus's group numbers [m], merged by the teacher's `features` [m, 2, width] if there are any."""
    if features is None:
        return corpus.units
    ungrouped = np.array([not has_given_group(example) for example in corpus.examples])
    return merge_by_features(features, corpus.targets, corpus.units, ungrouped)


def merge_by_features(features: Tensor, targets: Indices, units: Indices, ungrouped: Mask) -> Indices:
    """Return `units` [m], merged by average linkage. `ungrouped` [m] marks the rows that the user put in no group."""
    rows = labelled_first(targets)[:MOST_COMPARED]
    points = F.normalize(F.normalize((features[rows] - features.mean(0)).float(), dim=2).flatten(1)).cpu().numpy()
    _, firsts, members = np.unique(units[rows], return_index=True, return_inverse=True)
    if (count := len(firsts)) < 3:
        return units
    means = np.zeros((count, points.shape[1]), np.float32)
    np.add.at(means, members, points / np.bincount(members)[members, None])
    tree = linkage(squareform((1 - means @ means.T).clip(0), checks=False), "average")
    children, heights = tree[:, :2].astype(np.int64), tree[:, 2]

    parent_heights = np.zeros(2 * count - 1)
    parent_heights[children] = heights[:, None]
    sizes, label_counts = Counter(targets[targets >= 0].tolist()), [Counter[int]() for _ in range(count)]
    for member, target in zip(members, targets[rows].tolist(), strict=True):
        label_counts[member][target] += target >= 0
    for left, right in children:
        label_counts.append(label_counts[left] + label_counts[right])
    merges = (heights <= TIGHT) & (2 * heights < parent_heights[count:])
    merges[merges] = [not is_too_large(label_counts[count + node], sizes) for node in np.flatnonzero(merges)]
    merges |= heights < _view_distance(points[ungrouped[rows]], members[ungrouped[rows]])
    for node in np.flatnonzero(heights <= TIGHT)[::-1]:  # Merging a cluster merges the clusters inside it too.
        merges[children[node][children[node] >= count] - count] |= merges[node]
    representatives = rows[firsts].tolist()
    for left, _ in children:
        representatives.append(representatives[left])
    return merge_units(units, np.array(allowed_links(np.array(representatives)[children[merges]], targets, units)))


def summary(corpus: Corpus) -> str | None:
    """Return a message that says how many groups the labelled images form, or None if each is its own group."""
    if (count := len(np.unique(corpus.units[corpus.targets >= 0]))) == corpus.label_count:
        return None
    return (
        f"{counted(corpus.label_count, 'label')} show {counted(count, 'different thing')}. "
        "Images of one thing count once, and are never tested on each other."
    )


def _view_distance(points: NDArray[np.float32], members: Indices) -> float:
    """Return how far apart two views of one object may be, judged from the points that already share a group."""
    repeated = np.bincount(members)[members] > 1
    if repeated.sum() < max(10, REPEATED * len(members)):
        return 0.0
    points, members = points[repeated], members[repeated]
    twins = (members[:, None] == members) & ~np.eye(len(members), dtype=bool)
    apart = float(np.quantile((1 - points @ points.T).min(1, where=twins, initial=2), 0.9))
    return min(OTHER_SIDES, 1.75 * apart) if apart < RECOGNISED else 0.0
