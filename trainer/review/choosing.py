"""Which images to label next, from their features alone.

Each is the one whose label would most reduce a ridge regression's variance over the pile (Yu, Bi and Tresp 2006). So it
is typical of many images that no label speaks for yet. Once there are scores, images count by how unsure they are.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer.data.targets import Indices
from kcnn.trainer.head import ridge
from kcnn.trainer.review.guessing import MOST_FITTED, fit_head

RANDOM, TYPICAL, UNSURE = "random", "typical", "unsure"
"""Words for `Example.chosen`."""
RANDOM_SHARE = 0.25
"""These anchor the estimate. At 5 labels a class, half as many give no better model."""
NOISE = 0.2
MOST_COMPARED = 3000


def next_round(
    points: Tensor, targets: Indices, classes: int, units: Indices, count: int, shuffled: Indices
) -> list[tuple[int, str]]:
    """Up to `count` rows of `points` [n, d] whose target is -1, each with the word for how it was chosen.

    Once two classes have labels, a share are the first of `shuffled`. They are spread out, so that any start is fair.
    """
    labelled, head = targets >= 0, fit_head(points, targets, classes, units)
    count = min(count, int((~labelled).sum()))
    at_random = [head is not None and (place + 1) * RANDOM_SHARE % 1 < RANDOM_SHARE for place in range(count)]
    drawn = shuffled[: sum(at_random)]
    labelled[drawn] = True
    rows, word = pick(points, labelled, head.scores(points) if head else None, count - len(drawn), units)
    random, others = iter(drawn.tolist()), iter(rows.tolist())
    return [(next(random), RANDOM) if is_random else (next(others), word) for is_random in at_random]


def pick(
    points: Tensor, labelled: NDArray[np.bool_], scores: Tensor | None, count: int, units: Indices | None = None
) -> tuple[Indices, str]:
    """Up to `count` unlabelled rows of `points` [n, d], the most useful first, and the word for how they were chosen.

    No two are of one of the `units`, or of one that has a label, while other units are left.
    """
    units = np.arange(len(points)) if units is None else units
    shuffled = np.random.default_rng(0).permutation(len(points))
    rows = shuffled[~labelled[shuffled]][: max(MOST_COMPARED, count)]
    x, known = points[rows].float(), points[shuffled[labelled[shuffled]][:MOST_FITTED]].float()
    weights = torch.ones(len(rows))
    if scores is not None:  # Doubt counts for more in a class with few labels.
        doubt = 1.001 + scores[rows].topk(2).values.diff()[:, 0]
        weights = (doubt * (scores[rows] @ (1 / scores[torch.from_numpy(labelled)].sum(0).clamp(min=1)))).float()

    across = similarity(known, x)
    spread = (
        similarity(x, x) - across.T @ ridge.inverse(similarity(known, known), torch.full([len(known)], NOISE)) @ across
    )
    variance, gain = spread.diag(), spread.square() @ weights
    used, chosen = np.bincount(units, labelled)[units[rows]], []
    for _ in range(min(count, len(rows))):
        worth = weights * gain / (variance + NOISE)
        best = int(worth.masked_fill(torch.tensor(used > used.min()), -torch.inf).argmax())
        step = spread[best] / (variance[best] + NOISE).sqrt()
        gain -= step * (2 * (spread @ (weights * step)) - step * (weights @ step**2))
        variance -= step**2
        spread.addr_(step, step, alpha=-1)
        used += units[rows] == units[rows[best]]
        used[best] = np.inf
        chosen.append(best)
    return rows[chosen], TYPICAL if scores is None else UNSURE


def similarity(a: Tensor, b: Tensor) -> Tensor:
    """Not quite the cosine, under which a class that lies opposite the known ones would seem known too."""
    cosine = a @ b.T
    return cosine + 0.25 * cosine**2 + 0.05
