"""Choosing which images to label next, from their features alone.

Each pick is the image whose label would most reduce a ridge regression's variance over the unlabelled images (Yu, Bi
and Tresp 2006), so it is typical of many images that are unlike any labelled one. Once two classes have labels, an
image counts for more if its class is uncertain.
"""

import numpy as np
import torch
from torch import Tensor

from kcnn.trainer.data.targets import Indices, Mask
from kcnn.trainer.head import ridge
from kcnn.trainer.review.guessing import MOST_FITTED, fit_head

RANDOM, TYPICAL, UNSURE = "random", "typical", "unsure"
"""These are the values that `suggest` gives to `Example.chosen`."""
RANDOM_SHARE = 0.25
"""This share is picked at random, to keep the estimate fair. At 5 labels a class, half as many give no better model."""
NOISE = 0.2
MOST_COMPARED = 3000


def next_round(
    points: Tensor, targets: Indices, classes: int, units: Indices, count: int, shuffled: Indices
) -> list[tuple[int, str]]:
    """Return up to `count` unlabelled rows of `points` [n, d] to label, each with its value for `Example.chosen`.

    Once two classes have labels, `RANDOM_SHARE` of the picks are the first rows of `shuffled`. The random picks are
    spaced evenly through the list, so a user who stops early has still labelled that share.
    """
    labelled, head = targets >= 0, fit_head(points, targets, classes, units)
    count = min(count, int((~labelled).sum()))
    at_random = [head is not None and (place + 1) * RANDOM_SHARE % 1 < RANDOM_SHARE for place in range(count)]
    drawn = shuffled[: sum(at_random)]
    labelled[drawn] = True
    rows = pick(points, labelled, head.scores(points) if head else None, count - len(drawn), units)
    word = UNSURE if head else TYPICAL
    random, others = iter(drawn.tolist()), iter(rows.tolist())
    return [(next(random), RANDOM) if is_random else (next(others), word) for is_random in at_random]


def pick(points: Tensor, labelled: Mask, scores: Tensor | None, count: int, units: Indices) -> Indices:
    """Return up to `count` unlabelled rows of `points` [n, d], the most useful first.

    `scores` [n, classes] are the current class probabilities, if there are any. No group of `units` gets a second label
    while another group has none.
    """
    shuffled = np.random.default_rng(0).permutation(len(points))
    rows = shuffled[~labelled[shuffled]][: max(MOST_COMPARED, count)]
    x, known = points[rows].float(), points[shuffled[labelled[shuffled]][:MOST_FITTED]].float()
    weights = torch.ones(len(rows))
    if scores is not None:  # Doubt counts for more in a class with few labels.
        doubt = 1.001 + scores[rows].topk(2).values.diff()[:, 0]
        weights = (doubt * (scores[rows] @ (1 / scores[torch.from_numpy(labelled)].sum(0).clamp(min=1)))).float()

    across = similarity(known, x)
    covariance = (
        similarity(x, x) - across.T @ ridge.inverse(similarity(known, known), torch.full([len(known)], NOISE)) @ across
    )
    variance, gain = covariance.diag(), covariance.square() @ weights
    used, chosen = np.bincount(units, labelled)[units[rows]], []
    for _ in range(min(count, len(rows))):
        worth = weights * gain / (variance + NOISE)
        best = int(worth.masked_fill(torch.tensor(used > used.min()), -torch.inf).argmax())
        step = covariance[best] / (variance[best] + NOISE).sqrt()
        gain -= step * (2 * (covariance @ (weights * step)) - step * (weights @ step**2))
        variance -= step**2
        covariance.addr_(step, step, alpha=-1)
        used += units[rows] == units[rows[best]]
        used[best] = np.inf
        chosen.append(best)
    return rows[chosen]


def similarity(a: Tensor, b: Tensor) -> Tensor:
    """Return the cosine plus a squared term. Under the cosine alone, a class opposite a known one would seem known."""
    cosine = a @ b.T
    return cosine + 0.25 * cosine**2 + 0.05
