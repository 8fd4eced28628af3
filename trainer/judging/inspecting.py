"""Setting an `Inspector`'s limit from good parts that it was not trained on, and saying how well that works."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kcnn.evidence import fewest_images
from kcnn.rejecting import ALARMS_SHARE, EVEN_ODDS, FALSE_REJECTS, Tradeoff, upper_limit
from kcnn.text import counted
from kcnn.trainer.data.targets import LEFT_OUT, Indices
from kcnn.trainer.head.calibration import Answers
from kcnn.trainer.judging.estimate import Measured
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.networks.inspector import SLOPE, Inspector

FENCE = 4.0
"""A good part is taken to be mislabelled if its log-odds are this many robust deviations above the median.
They must also be at least `SLOPE` above the median. About 1% of the benchmark's good parts meet both conditions."""
SUSPECT = 0.5
"""A label with a higher doubt than this is a suspect."""
MOST_SUSPECT = 0.1
"""At most this share of the good parts is taken to be mislabelled, since more may be a second kind of good part."""
ALWAYS_ALLOWED = 4
"""This many good parts may be suspects even where they are more than the share `MOST_SUSPECT`."""


@dataclass(frozen=True)
class Limit:
    """What the limit was set from. run.json holds `figures` as `metrics.inspection`."""

    measured: Measured
    """The answers under the limit, for every measured image."""
    doubts: NDArray[np.float64]
    """How likely each of those images is to be a bad part that is labelled as good."""
    trusted: Measured
    """The answers without the suspects."""
    figures: dict[str, Any]
    spared: int
    """This many further good images would be suspects, if there were no cap on their number."""

    @property
    def suspects(self) -> NDArray[np.uint64]:
        """The hashes of the suspects' pixels."""
        return self.measured.corpus.hashes[self.measured.rows[self.doubts > SUSPECT]]


def set_limit(network: Inspector, measured: Measured) -> Limit:
    """Move the network's limit, in place, so that it rejects `FALSE_REJECTS` of new good parts."""
    answers = measured.answers
    odds, good = log_odds(network.good, answers.margins), np.isin(answers.targets, network.good)
    doubts = doubts_of(odds, good)
    kept = doubts <= SUSPECT
    spared = int((odds[kept & good] > _fence(odds[good])[0]).sum())
    measured = _no_lower_than_final(network, measured, kept & good)
    trusted = replace(measured, rows=measured.rows[kept], margins=measured.margins[torch.tensor(kept)])
    shift = move_limit(network, trusted.answers, FALSE_REJECTS)
    measured, trusted = (replace(each, margins=each.margins + shift) for each in (measured, trusted))

    tradeoff = Tradeoff.of(trusted.answers.scored(1.0), network.bad)
    figures = tradeoff.at(EVEN_ODDS) | {
        "roc_auc": tradeoff.area() if tradeoff.bad.any() else None,
        "good_groups": len(np.unique(tradeoff.units[~tradeoff.bad])),
        "suspects": int((~kept).sum()),
    }
    return Limit(measured, doubts, trusted, figures, spared)


def _no_lower_than_final(network: Inspector, measured: Measured, good: NDArray[np.bool_]) -> Measured:
    """Raise the k-th highest of the `good` images' log-odds to the k-th highest that the final network gives them.

    The folds' networks may be calmer than the final one, which will not do better on new parts than on its own.
    """
    places, margins = np.flatnonzero(good), measured.margins.clone()
    odds = log_odds(network.good, margins)[places]
    final = np.sort(log_odds(network.good, network.margins_of(measured.corpus.pixels, measured.rows[places])))
    rises = (final[odds.argsort().argsort()] - odds).clip(min=0)
    margins[torch.tensor(places)[:, None], torch.tensor(network.bad)] += torch.tensor(rises).float()[:, None]
    return replace(measured, margins=margins)


def move_limit(network: Inspector, answers: Answers, share: float) -> Tensor:
    """Move the limit, in place, for this `share` of false rejects. Return what that adds to each class's margin.

    The `answers` are for unseen images under the present limit. Part of the share is left to the unfamiliar check.
    The suspects are not among the answers, and use up none of the share. If they did, the limit would rise to the
    highest of the other scores, which is often a further bad part's.
    """
    assert answers.units is not None
    good = np.isin(answers.targets, network.good)
    odds, groups = log_odds(network.good, answers.margins)[good], len(np.unique(answers.units[good]))
    rise = upper_limit(odds, groups, (1 - ALARMS_SHARE) * share)
    network.limit += rise / SLOPE
    return torch.zeros(len(answers.labels)).index_fill(0, torch.tensor(network.bad), -rise)


def log_odds(good: Sequence[int], margins: Tensor) -> NDArray[np.float64]:
    """Return each image's log-odds of a class that is not `good`."""
    bad = [column for column in range(margins.shape[1]) if column not in good]
    return (margins[:, bad].logsumexp(1) - margins[:, [*good]].logsumexp(1)).double().numpy()


def without_suspects(data: TrainingSet, good: Sequence[int], margins: Tensor, rows: Indices) -> TrainingSet:
    """Return the training set without the good labels that the folds doubt, or the network would learn to pass them."""
    doubts = doubts_of(log_odds(good, margins), np.isin(data.targets[rows], good))
    targets = data.targets.copy()
    targets[rows[doubts > SUSPECT]] = LEFT_OUT
    return replace(data, targets=targets)


def doubts_of(odds: NDArray[np.float64], good: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return a figure from 0 to 1 for each image, which is over `SUSPECT` for a `good` one far beyond the rest."""
    (fence, deviation), highest = _fence(odds[good]), np.sort(odds[good])[::-1]
    fence = max(fence, highest[: max(ALWAYS_ALLOWED, int(MOST_SUSPECT * len(highest))) + 1].min())
    return np.asarray(good * torch.tensor((odds - fence) / deviation).sigmoid().numpy())


def _fence(odds: NDArray[np.float64]) -> tuple[float, float]:
    """Return the log-odds that lie `FENCE` robust deviations above the median of these, and that deviation."""
    middle, high = np.quantile(odds, [0.5, 0.8])
    deviation = max((high - middle) / 0.84, SLOPE / FENCE)  # A normal's 0.8 quantile is 0.84 deviations up.
    return middle + FENCE * deviation, deviation


def warnings_for(limit: Limit, good: Sequence[int]) -> list[str]:
    """Return a warning for each reason not to trust the limit."""
    figures, fewest, found = limit.figures, fewest_images(1 - FALSE_REJECTS), []
    if suspects := figures["suspects"]:
        found.append(
            f"{counted(suspects, 'image')} with a good label may show a defect, and `kcnn audit` says which. The "
            "model did not learn from such images, and its threshold and figures leave them out. If they are bad, look "
            "for more of their kind, which would teach the model to pass it. If they are good, add more like them, or "
            "such parts will be rejected on top of the stated share."
        )
    if limit.spared:
        found.append(
            f"Too many good images score far above the rest to leave them all out, so {limit.spared} of them raised "
            "the threshold. If they are bad, defects will pass. Look at the report's strangest good images, remove "
            "the bad ones, and train again."
        )
    corpus = limit.measured.corpus
    counts = np.bincount(limit.measured.answers.targets, minlength=len(corpus.labels))
    found += [
        f"The good class {corpus.labels[column]!r} was measured on only {counted(int(counts[column]))}, so far more "
        f"than {FALSE_REJECTS:.0%} of its parts may be rejected. Give at least {fewest} of each good class."
        for column in good
        if len(good) > 1 and counts[column] < fewest
    ]
    if (tested := figures["false_rejects"]["of"]) < fewest:
        found.append(
            f"{counted(tested, 'good part')} cannot show that only {FALSE_REJECTS:.0%} are rejected. That takes "
            f"{fewest}. Add more and train again, or give `kcnn export` a higher --false-rejects."
        )
    elif figures["good_groups"] < fewest:
        found.append(
            f"The good images show only {counted(figures['good_groups'], 'different part')}, so more than "
            f"{FALSE_REJECTS:.0%} of new ones may be rejected. It takes {fewest} different parts to be sure."
        )
    return found
