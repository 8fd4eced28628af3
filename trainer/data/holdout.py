"""Which labels are kept, and which images are held out for validation."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]


def keep_labels(targets: Rows, among: Mask, per_class: int, rng: np.random.Generator) -> Rows:
    """`targets`, with all but `per_class` of each class's rows `among` set to -1. A larger count keeps a superset."""
    order = rng.permutation(np.flatnonzero(among))
    kept, shuffled = targets.copy(), targets[order]
    for target in range(targets.max() + 1):
        kept[order[shuffled == target][per_class:]] = -1
    return kept


def default_count(labelled: int) -> int:
    """10% of the labels, from 30 to 2,000, or none where even 30 would be over a fifth of them."""
    return min(2000, max(30, round(labelled / 10))) if labelled >= 150 else 0


def equal_pairs(values: Iterable[object]) -> list[tuple[int, int]]:
    """Pairs (first row with a value, a later row with it). None equals nothing."""
    firsts: dict[object, int] = {}
    pairs = ((firsts.setdefault(value, row), row) for row, value in enumerate(values) if value is not None)
    return [(first, row) for first, row in pairs if first != row]


def units_of(count: int, pairs: Sequence[tuple[int, int]]) -> Rows:
    """[count]: a number for each row, which the rows that `pairs` connect have in common."""
    if not pairs:
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs)), tuple(np.transpose(pairs))), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def draw(targets: Rows, units: Rows, count: int, rng: np.random.Generator) -> Mask:
    """Whole units with about `count` labelled rows, stratified by class. Every class keeps a row outside them."""
    labelled = np.flatnonzero(targets >= 0)
    sizes = np.bincount(targets[labelled])
    quotas = _apportion(sizes, count, rng)
    members: dict[int, list[int]] = {}
    for row in rng.permutation(labelled).tolist():
        members.setdefault(int(units[row]), []).append(int(targets[row]))
    candidates = [(unit, members[unit]) for unit in rng.permutation(sorted(members)).tolist()]

    taken, chosen = np.zeros_like(sizes), []
    nearest, nearest_error = None, np.inf
    error = quotas.sum()
    for unit, classes in candidates:
        if error == 0:
            break
        after = taken + np.bincount(classes, minlength=len(sizes))
        if (after >= sizes).any():
            continue
        new_error = np.abs(quotas - after).sum()
        if new_error < error:
            taken, error = after, new_error
            chosen.append(unit)
        elif new_error < nearest_error and after.sum() <= len(labelled) / 2:
            nearest, nearest_error = unit, new_error
    if not chosen and nearest is not None:  # Every group is far larger than the share.
        chosen.append(nearest)
    return np.isin(units, chosen)


def _apportion(sizes: Rows, count: int, rng: np.random.Generator) -> Rows:
    """`count` shared out in proportion to `sizes`. A rare class of 5 or more gets one, so that it is measured."""
    shares = sizes * count / sizes.sum()
    quotas = np.maximum(shares.astype(np.int64), (sizes >= 5) & (count >= len(sizes)))
    order = np.lexsort((rng.random(len(sizes)), quotas - shares))
    order = order[quotas[order] < sizes[order] - 1]
    quotas[order[: max(0, count - quotas.sum())]] += 1
    return np.asarray(np.minimum(quotas, sizes - 1))
