"""Choosing which labels to keep, and which images to hold out for validation."""

import logging
import math
from collections.abc import Callable

import numpy as np

from kcnn.datasets import Example
from kcnn.text import counted, lines
from kcnn.trainer.data.copies import Pairs, equal_pairs, units_of
from kcnn.trainer.data.targets import Indices, Mask

log = logging.getLogger(__name__)


def keep_labels(targets: Indices, among: Mask, per_class: int, rng: np.random.Generator) -> Indices:
    """Return `targets` with only `per_class` random labels of each class left `among` these rows.

    With the same seed, a larger `per_class` keeps all the labels that a smaller one does.
    """
    order = rng.permutation(np.flatnonzero(among))
    kept, shuffled = targets.copy(), targets[order]
    for target in range(targets.max() + 1):
        kept[order[shuffled == target][per_class:]] = -1
    return kept


def split_validation(
    examples: list[Example],
    targets: Indices,
    training: Mask,
    given: Mask,
    share: float | None,
    find_copies: Callable[[], Pairs],
    rng: np.random.Generator,
) -> tuple[Mask, Mask]:
    """Return masks of the training rows and of the held-out rows. No group or copy has rows in both.

    The held-out rows are the `given` val split, or else a `share` of the labelled `training` rows. A share of None
    means about a tenth. `find_copies` is slow, so it is called only if something is held out.
    """
    labelled, held = training & (targets >= 0), given & (targets >= 0)
    if unusable := (given & ~held).sum():
        log.warning("Left out of validation, for having no label or one that training lacks: %s.", counted(unusable))
    total = int(labelled.sum())
    if share is None:  # With under 150 labels, even 30 held-out images would be more than a fifth.
        count, most = min(2000, max(30, round(total / 10))) if total >= 150 else 0, total // 4
    else:
        count, most = math.ceil(round(share * total, 6)), math.ceil(max(share, 0.5) * total)
    if not count and not held.any():
        return training, held

    copies = find_copies()
    units = units_of(len(examples), copies + equal_pairs(example.group for example in examples))
    if (leaked := held & np.isin(units, units[labelled])).any():
        _report_leaks(examples, leaked, labelled, copies)
        held &= ~leaked
    if count and not held.any():
        held = labelled & np.isin(units, _draw_units(targets[labelled], units[labelled], count, most, rng))
        if not held.any():
            log.warning("Nothing is held out: there are too few groups or distinct images to spare any.")
    tied = training & ~held & np.isin(units, units[held])
    if tied.any():
        log.info("Left out, for being look-alikes of held-out images or in their groups: %s.", counted(tied.sum()))
    return training & ~held & ~tied, held


def _report_leaks(examples: list[Example], leaked: Mask, labelled: Mask, copies: Pairs) -> None:
    """Warn of the validation images that have a copy or a member of their group among the training labels."""
    partners = {row: other for pair in copies for row, other in (pair, pair[::-1]) if labelled[other]}
    causes = []
    for row in np.flatnonzero(leaked).tolist():
        name, group = examples[row].name, examples[row].group
        if row in partners:
            causes.append(f"{name} looks like {examples[partners[row]].name}")
        else:
            causes.append(f"{name} is in the group {group}" if group else f"{name} looks like another of these")
    log.warning(
        "Left out of validation, for having a look-alike or a group in training too: %s%s",
        counted(len(causes)),
        lines(causes),
    )


def _draw_units(targets: Indices, units: Indices, count: int, most: int, rng: np.random.Generator) -> list[int]:
    """Return random groups with about `count` rows in all, and at most `most`, in the proportions of the classes.

    Every class keeps at least one row outside these groups.
    """
    sizes = np.bincount(targets)
    quotas = _apportion(sizes, count, rng)
    order = np.argsort(units, kind="stable")
    names, starts, lengths = np.unique(units[order], return_index=True, return_counts=True)
    taken, error, chosen = np.zeros_like(sizes), quotas.sum(), []
    nearest, nearest_error = [], math.inf
    for unit in rng.permutation(len(names)):
        after = taken + np.bincount(targets[order[starts[unit] : starts[unit] + lengths[unit]]], minlength=len(sizes))
        if (after >= sizes).any() or after.sum() > most:
            continue
        new_error = np.abs(quotas - after).sum()
        if new_error < error:
            taken, error = after, new_error
            chosen.append(names[unit])
            if error == 0:
                break
        elif new_error < nearest_error:
            nearest, nearest_error = [names[unit]], new_error
    return chosen or nearest  # `nearest` serves if every group is far larger than `count`.


def _apportion(sizes: Indices, count: int, rng: np.random.Generator) -> Indices:
    """Divide `count` among classes in proportion to `sizes`. A rare class of 5 or more gets at least one."""
    shares = sizes * count / sizes.sum()
    quotas = np.maximum(shares.astype(np.int64), (sizes >= 5) & (count >= len(sizes)))
    order = np.lexsort((rng.random(len(sizes)), quotas - shares))
    order = order[quotas[order] < sizes[order] - 1]
    quotas[order[: max(0, count - quotas.sum())]] += 1
    return np.asarray(np.minimum(quotas, sizes - 1))
