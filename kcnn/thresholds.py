"""Choosing a model's confidence threshold and reject rule from what the user asks for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kcnn.errors import KcnnError
from kcnn.evidence import Curve, Evidence, fewest_images
from kcnn.metadata import Metadata
from kcnn.rejecting import EVEN_ODDS, Reject, Tradeoff, false_alarms
from kcnn.text import counted, percent, some, tidy

MAX_FLAGGED = 0.9
"""A target precision is refused if it would flag more than this share of all images."""
MAX_FALSE_REJECTS = 0.8
"""A reject rule is refused if it would reject more than this share of the good images.

Without a limit, any recall could be met: guessing meets a recall of 0.9 by rejecting 90% of everything.
"""
RECALLS = (0.5, 0.8, 0.9, 0.95, 0.99, 0.999)
"""A table of thresholds has a row for each of these targets that can be met."""


@dataclass(frozen=True, kw_only=True)
class Goal:
    """What the user wants flagged or rejected. A rule that the goal does not set stays as the model has it."""

    threshold: float | None = None
    """Flag predictions that score under this as uncertain. With --reject, reject from this probability up."""
    target_precision: float | None = None
    """Flag enough predictions as uncertain that this share of the others is right, such as 0.95."""
    target_recall: str | float | None = None
    """Reject this share of a class, such as defect=0.95, or of the classes of --reject, such as 0.95."""
    reject: Sequence[str] = ()
    """A class that must not be missed. Repeat it to sum the probabilities of several."""

    def __post_init__(self) -> None:
        names = [self.reject] if isinstance(self.reject, str) else self.reject
        object.__setattr__(self, "reject", tuple(map(str, names)))
        if sum(value is not None for value in (self.threshold, self.target_precision, self.target_recall)) > 1:
            raise KcnnError("Give only one of a threshold, a target precision and a target recall.")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise KcnnError(f"The threshold is {self.threshold}. Give a score from 0 to 1.")
        if self.target_precision is not None and not 0 < self.target_precision < 1:
            raise KcnnError(f"The target precision is {self.target_precision}. Give a share under 1, such as 0.95.")
        if self.target_recall is not None:
            _parse_recall(self.target_recall)

    @property
    def rejects(self) -> bool:
        """Whether the goal sets the reject rule."""
        return bool(self.reject) or self.target_recall is not None

    @property
    def flags(self) -> bool:
        """Whether the goal sets the confidence threshold, under which a prediction is uncertain."""
        return self.target_precision is not None or (self.threshold is not None and not self.reject)

    @property
    def bad_classes(self) -> tuple[str, ...]:
        """The classes that `reject` and the target recall name."""
        return (*self.reject, *(() if self.target_recall is None else _parse_recall(self.target_recall)[0]))

    @property
    def recall(self) -> float | None:
        """The target recall as a number, without the class's name."""
        return None if self.target_recall is None else _parse_recall(self.target_recall)[1]

    def check_for_inspector(self) -> None:
        """Raise KcnnError if the goal flags uncertain answers, which a model that was trained with --good cannot do.

        A user who gives such a model a bare threshold may expect it to change the reject rule.
        """
        if self.flags:
            raise KcnnError(
                "This model's defect score is not a chance, so it cannot flag uncertain answers. To reject from "
                "another defect score, give --threshold and --reject with a bad class. Or export with --false-rejects."
            )

    def apply(self, metadata: Metadata, checks_familiarity: bool = False) -> Metadata:
        """Return `metadata` with thresholds that meet the goal. Raises KcnnError if the held-out scores allow none.

        If the model `checks_familiarity`, that check's false alarms count as false rejects.
        """
        if metadata.false_rejects:
            self.check_for_inspector()
        if self.target_precision is not None:
            metadata = replace(
                metadata, threshold=threshold_for_precision(_require_evidence(metadata), self.target_precision)
            )
        elif self.threshold is not None and self.flags:
            metadata = replace(metadata, threshold=float(self.threshold))
        if self.rejects:
            flags_all = (metadata.threshold or 0) > 1
            rule = self._reject_rule(metadata, false_alarms(metadata.false_rejects) * checks_familiarity)
            metadata = replace(metadata, reject=rule, threshold=None if flags_all else metadata.threshold)
        return metadata

    def _reject_rule(self, metadata: Metadata, alarms: float) -> Reject:
        """Return the reject rule that meets the goal. Raises KcnnError if it would reject nearly everything."""
        recall, names = self.recall, self.bad_classes or (metadata.reject.classes if metadata.reject else ())
        if not names:
            raise KcnnError("Name the class that must not be missed: a target recall such as defect=0.99, or --reject.")
        if metadata.false_rejects and metadata.reject:  # A new kind of defect may get any defect class's name.
            own = metadata.reject.classes
            if good := [name for name in names if metadata.labels[class_index(name, metadata.labels)] not in own]:
                raise KcnnError(f"The model learnt {good[0]!r} as good. To reject it, train without --good for it.")
            names = own
        columns = sorted({class_index(name, metadata.labels) for name in names})
        if len(columns) == len(metadata.labels):
            raise KcnnError("That would reject every class of the model. Leave out at least one.")
        # Naming classes alone must not loosen the rule that the model has.
        usual = min(EVEN_ODDS, metadata.reject.threshold) if metadata.reject else EVEN_ODDS
        rule = Reject(tuple(metadata.labels[k] for k in columns), usual if self.threshold is None else self.threshold)
        if recall is None and not (metadata.evidence and metadata.evidence.scored):
            return rule
        if not (scored := _require_evidence(metadata).scored):
            raise KcnnError(
                "A target recall needs each class's probability for the measured images, and this model is from a "
                "release that kept only the top score. Export its run again, or give --reject with --threshold."
            )
        measured = replace(Tradeoff.of(scored, columns), false_alarms=alarms)
        count = int(measured.bad.sum())
        if recall is not None:
            if count < (fewest := fewest_images(recall)):
                raise KcnnError(
                    f"The model was measured on {counted(count, 'labelled image')} of {rule.names()}, too few to show "
                    f"a recall of {100 * recall:.10g}%. That takes at least {fewest:,}. {_achievable_recalls(measured)}"
                )
            rule = replace(rule, threshold=measured.threshold_for(recall))
        if (share := measured.false_reject_rate(rule.threshold)) > MAX_FALSE_REJECTS:
            raise KcnnError(
                f"That would reject nearly everything: {percent(share, 0)} of the measured images that are not "
                f"{rule.names()}, at a threshold of {rule.threshold:g}. {_achievable_recalls(measured)}"
            )
        return rule


def describe(threshold: float) -> str:
    """Return a sentence that says which predictions a confidence threshold flags."""
    if threshold > 1:
        return (
            "Every prediction is flagged as uncertain, because the labels could not show training's target precision."
        )
    return f"Predictions that score under {threshold:g} are flagged as uncertain."


def threshold_for_precision(evidence: Evidence, share: float) -> float:
    """Return the lowest threshold at which at least `share` of the unflagged predictions are shown to be right.

    Raises KcnnError, with advice, if there is no such threshold or if it would flag nearly every image.
    """
    curve, count, wanted = Curve.precision(evidence), evidence.count(), f"a precision of {100 * share:.10g}%"
    usable, fewest, needed = (
        curve.totals >= (1 - MAX_FLAGGED) * count,
        fewest_images(share),
        curve.images_needed(share, 1 - MAX_FLAGGED),
    )
    if (threshold := curve.lowest(share)) is not None:
        if (kept := int(evidence.kept(threshold))) >= (1 - MAX_FLAGGED) * count:
            return threshold
        problem = (
            f"For {wanted}, nearly everything would be flagged: {count - kept:,} of the {count:,} measured images. "
            "Label more images and train again"
        )
    elif needed is None and count >= fewest:
        problem = (
            f"No threshold gives {wanted} on the {counted(count, 'labelled image')} that the model was measured on: it "
            "is wrong too often where it is surest. Check the labels of those mistakes, or label more images, and "
            "train again"
        )
    else:
        amount = f"about {needed:,} at the model's accuracy, and " if needed and needed > fewest else ""
        problem = (
            f"The model was measured on {counted(count, 'labelled image')}, too few to show {wanted}. That takes "
            f"{amount}at least {fewest:,}. Label more images and train again"
        )
    best = math.floor(1000 * curve.demonstrated[usable].max()) / 1000
    raise KcnnError(f"{problem}, or ask for at most {best:g}." if best else f"{problem}.")


def offered_thresholds(measured: Tradeoff) -> dict[float, float | None]:
    """Return the reject thresholds that export would accept, each with the highest of `RECALLS` that gives it.

    The default threshold has None, since it needs no target.
    """
    recalls = (recall for recall in RECALLS if fewest_images(recall) <= measured.bad.sum())
    offers: dict[float, float | None] = {measured.threshold_for(recall): recall for recall in recalls}
    offers[EVEN_ODDS] = None
    return {each: recall for each, recall in offers.items() if measured.false_reject_rate(each) <= MAX_FALSE_REJECTS}


def _achievable_recalls(measured: Tradeoff) -> str:
    """Return advice that lists the highest recalls the model can show, at a few rates of false rejects."""
    count = int(measured.bad.sum())
    offers: dict[float, str] = {}
    recalls = [share / 100 for share in range(99, 0, -1) if fewest_images(share / 100) <= count]
    costs = [(recall, measured.false_reject_rate(measured.threshold_for(recall))) for recall in recalls]
    for most in (MAX_FALSE_REJECTS, 0.3, 0.1):
        if found := next(((recall, cost) for recall, cost in costs if cost <= most), None):
            offers[found[0]] = f"{found[0]:g} (which rejects {percent(found[1], 0)} of the other images)"
    advice = "Label more images and train again"
    return f"{advice}, or ask for a recall of {' or '.join(offers.values())}." if offers else f"{advice}."


def _require_evidence(metadata: Metadata) -> Evidence:
    if metadata.evidence is None:
        raise KcnnError(
            "A target needs the model's scores for labelled images that it had not seen, and this one has none. "
            "Train it again with --folds of 2 or more and export it, or give the threshold itself."
        )
    return metadata.evidence


def class_index(name: str, labels: Sequence[str]) -> int:
    """Return the index of the class that the user named, or raise KcnnError with the classes that exist."""
    for label in (name, tidy(name)):
        if label in labels:
            return labels.index(label)
    raise KcnnError(f"The model has no class {name[:80]!r}. It has: {some([repr(label) for label in labels], 20)}.")


def _parse_recall(text: object) -> tuple[tuple[str, ...], float]:
    """Split a target such as "defect=0.99" into the class, as a tuple that is empty if none is named, and the share."""
    name, _, number = str(text).rpartition("=")
    try:
        share = float(number)
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        raise KcnnError(f"The target recall is {text!r:.80}. Give a class and a share under 1, such as defect=0.99.")
    return (name,) if name else (), share
