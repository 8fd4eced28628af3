"""The rules that turn a model's outputs into a prediction: its label, its score and its flags.

Every command, route and report gets its predictions from a `Decision`:

    decision = Decision(session.metadata, session.output_shapes)
    decision.prediction(session.outputs(pixels[None]), top=1)
    # {"label": "cat", "score": 0.62, "top": [{"label": "cat", "score": 0.62}], "uncertain": True}

A `Goal` overrides the model's own thresholds, for one command or one request:

    stricter = Decision(session.metadata, session.output_shapes, Goal(threshold=0.9))
    stricter.requested_threshold  # 0.9

Code that acts on predictions calls `raised_flags`, `needs_review`, `flag_figures` or a `Decision`, and names no
flag itself. To add a key to predictions, set it in `Decision.prediction` and list it in `Decision.further_keys`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kcnn.defect_maps import where
from kcnn.images.shapes import is_wrong_size
from kcnn.metadata import DEFECT_MAP, OUTPUT_NAME, UNFAMILIARITY, Metadata
from kcnn.rejecting import EVEN_ODDS, FALSE_ALARMS, MISSES_UNKNOWN, Tradeoff
from kcnn.text import counted, percent
from kcnn.thresholds import Goal, describe

if TYPE_CHECKING:  # Importing this module must not load ONNX Runtime, since data sets and videos import it too.
    from kcnn.images import Loaded
    from kcnn.runtime import Outputs

Prediction: TypeAlias = dict[str, Any]

FLAGS = ("uncertain", "unfamiliar", "reject", "out_of_range", "wrong_size")
"""The keys of a prediction that are true when its image needs attention."""
VIDEO_FLAGS = ("damaged", "frozen")
"""Only the predictions for a video's frames have these further flags."""
UNJUDGED = ("damaged", "wrong_size", "out_of_range", "unfamiliar")
"""These flags mean that the scores cannot be trusted. A model with a reject rule rejects such an image, and gives the
first true flag as the `reason`."""
KEEP_REASONS = ("rejected", "unfamiliar", "doubtful")
"""What `Decision.reason_to_keep` can return, the most pressing first."""
DOUBTFUL_SCORE = 0.8
"""If a model has no threshold, `--keep` saves the images that score under this."""
_MAX_TOP_BY_ARGMAX = 8
"""Up to this many best classes are found one by one, which is quicker than sorting all the classes."""


class Decision:
    """A model's rules for labelling and flagging images. It never changes, so threads may share one.

    Args:
        metadata: The model's labels and stored thresholds.
        output_names: The outputs that the model has. They say whether it checks for unfamiliar images.
        goal: Thresholds or targets to use in place of the stored ones. Raises KcnnError if one cannot be met.
    """

    def __init__(self, metadata: Metadata, output_names: Collection[str] = (), goal: Goal | None = None) -> None:
        self._checks_familiarity = UNFAMILIARITY in output_names
        self._has_map = metadata.false_rejects is not None
        self.metadata = metadata = goal.apply(metadata, self._checks_familiarity) if goal else metadata
        """The model's metadata, with the goal's thresholds in it."""
        self.labels = metadata.labels
        self.threshold = metadata.threshold
        """A prediction that scores under this is uncertain."""
        self.reject = metadata.reject
        self.requested_threshold: float | None = None
        """The threshold that the goal gave, or that was chosen to meet its target. It is None with no goal."""
        if goal:
            self.requested_threshold = self.reject.threshold if self.reject and not goal.flags else self.threshold
        self._reject_columns = [self.labels.index(label) for label in self.reject.classes] if self.reject else []
        self._checks_range = metadata.recipe.levels is not None
        # Without a region the whole image is seen, so another shape matters only where no bad part may pass.
        self._frame_size = metadata.frame_size if self.reject or metadata.recipe.region else None

    def prediction(
        self, outputs: Outputs, top: int, row: int = 0, image: Loaded | None = None, damaged: bool | None = None
    ) -> Prediction:
        """Return the prediction for the image in `row` of a batch, listing its `top` best classes.

        `image` says what decoding found out. So does `damaged`, which is given only for a video's frame.
        """
        scores, labels, best = outputs[OUTPUT_NAME][row], self.labels, []
        for index in ranking(scores, top):
            best.append({"label": labels[index], "score": scores.item(index)})
        result: Prediction = {**best[0], "top": best}
        if self.threshold is not None:
            result["uncertain"] = result["score"] < self.threshold
        if not self.metadata.calibrated:
            result["calibrated"] = False
        if self._checks_familiarity:
            result["unfamiliar"] = outputs[UNFAMILIARITY].item(row) > 1
        if (out_of_range := image is not None and image.out_of_range) or self._checks_range:
            result["out_of_range"] = out_of_range
        if self._frame_size:
            size = image.size if image else None
            result["wrong_size"] = size is not None and is_wrong_size(size, self._frame_size, self.metadata.recipe)
        if damaged is not None:
            result["damaged"] = damaged
        if self.reject:
            bad = self.chance_of_bad(outputs, row)
            self._set_reject(result, likely_bad := bad >= self.reject.threshold)
            if self._has_map:
                result["defect_score"] = min(1.0, bad)
                if likely_bad:
                    size = image.size if image else None
                    result["where"] = where(outputs[DEFECT_MAP][row], self.metadata.recipe, size)
        return result

    def chance_of_bad(self, outputs: Outputs, row: int) -> float:
        """Return what the reject threshold applies to: the summed probability of the bad classes, if there are any."""
        return float(sum(map(outputs[OUTPUT_NAME][row].item, self._reject_columns)))

    def predictions(self, outputs: Outputs, top: int, images: Sequence[Loaded] | None = None) -> list[Prediction]:
        """Return the prediction for each image of a batch."""
        rows = range(len(outputs[OUTPUT_NAME]))
        return [self.prediction(outputs, top, row, images[row] if images else None) for row in rows]

    def smoothed(self, frames: Sequence[tuple[Outputs, Prediction]], top: int) -> Prediction:
        """Return the prediction for the last of a video's `frames`, from the mean of all their probabilities.

        The result is rejected, or cannot be judged, if that is true of any of the frames. A mean would hide a part that
        is only briefly in view, and the thresholds were chosen for single frames.
        """
        mean = np.mean([outputs[OUTPUT_NAME] for outputs, _ in frames], 0)
        result = self.prediction(frames[-1][0] | {OUTPUT_NAME: mean}, top, damaged=frames[-1][1].get("damaged"))
        for _, prediction in frames:
            result |= {flag: True for flag in UNJUDGED if prediction.get(flag)}
        if self.reject:
            self._set_reject(result, any(prediction["reject"] for _, prediction in frames))
        result.pop("where", None)
        return result | worst_defect(prediction for _, prediction in frames)

    def reason_to_keep(self, prediction: Mapping[str, Any]) -> str | None:
        """Return why `--keep` should save the image for labelling, or None if the model handled it well."""
        if prediction.get("reject"):
            return "rejected"
        if prediction.get("unfamiliar"):
            return "unfamiliar"
        least = DOUBTFUL_SCORE if self.threshold is None else self.threshold
        return "doubtful" if prediction["score"] < least or unjudged_reason(prediction) else None

    def record(self, prediction: Mapping[str, Any], source: str, group: str | None = None) -> dict[str, Any]:
        """Return what the log of `--keep` says about an image."""
        threshold = {"reject_threshold": self.reject.threshold} if self.reject else {}
        return {"source": source, **prediction, **threshold, "version": self.metadata.version, "group": group}

    def further_keys(self) -> list[str]:
        """Return the keys that this model adds to a prediction's labels and scores, in the order of a CSV's columns."""
        present = {
            "uncertain": self.threshold is not None or self.reject is not None,
            "unfamiliar": self._checks_familiarity,
            "reject": self.reject is not None,
            "out_of_range": self._checks_range,
            "wrong_size": self._frame_size is not None,
            "calibrated": not self.metadata.calibrated,
            "reason": self.reject is not None,
            "defect_score": self._has_map,
            "where": self._has_map,
        }
        return [key for key, is_present in present.items() if is_present]

    def describe(self) -> str:
        """Say what the thresholds do, and did on held-out images. The text is empty if there are no thresholds."""
        threshold, rule, evidence, sentences = self.threshold, self.reject, self.metadata.evidence, []
        if threshold is not None:
            sentences.append(describe(threshold))
            if evidence and threshold <= 1:
                kept, count = int(evidence.kept(threshold)), evidence.count()
                sentences.append(
                    f"Of {counted(count, 'labelled image')} that the model had not seen, that flags {count - kept:,} "
                    f"({percent(1 - kept / count)}) and leaves {counted(int(evidence.mistakes(threshold)), 'mistake')}."
                )
        if rule and (share := self.metadata.false_rejects):
            sentences.append(f"A part is rejected if its defect score is {rule.threshold:g} or more.")
            also = ", with the unfamiliar ones" * self._checks_familiarity
            sentences.append(f"A score of {EVEN_ODDS:g} is set to reject {100 * share:.10g}% of new good parts{also}.")
        elif rule:
            sentences.append(
                f"An image is rejected if the probability of {rule.names()} is {rule.threshold:g} or more."
            )
        if rule and evidence and evidence.scored:
            row = Tradeoff.of(evidence.scored, self._reject_columns).at(rule.threshold)
            missed, false = (f"{row[key]['count']:,} of {row[key]['of']:,}" for key in ("missed", "false_rejects"))
            sentences.append("Among labelled images that the model had not seen, that")
            if row["missed"]["of"] or not self._has_map:
                sentences.append(f"misses {missed} and rejects {false} others.")
            else:
                sentences.append(f"rejects {false}. {MISSES_UNKNOWN}")
        if rule and self._checks_familiarity and not self._has_map:
            sentences.append(f"An unfamiliar image is rejected too, as about {FALSE_ALARMS:.1%} of good ones are.")
        return " ".join(sentences)

    def refuse(self, result: Prediction, reason: str) -> None:
        """Mark a prediction as rejected for this `reason`.

        If its label is a good class, it is marked as uncertain too. A program that reads only the label and `uncertain`
        then still sees every rejected image.
        """
        contradicts_label = not self.reject or result["label"] not in self.reject.classes
        result |= {"uncertain": result.get("uncertain", False) or contradicts_label, "reject": True, "reason": reason}
        if reason in result:
            result[reason] = True

    def _set_reject(self, result: Prediction, likely_bad: bool) -> None:
        """Set `reject` and its `reason`. An image passes only if it could be judged, and is not `likely_bad`."""
        result["uncertain"], result["reject"] = result.get("uncertain", False), False
        if reason := unjudged_reason(result) or ("defect" if likely_bad else None):
            self.refuse(result, reason)


def worst_defect(predictions: Iterable[Prediction]) -> Prediction:
    """Return the `defect_score` and any `where` of the worst of these frames, or nothing if the model gives neither."""
    worst = max(predictions, key=lambda each: each.get("defect_score", 0))
    return {key: worst[key] for key in ("defect_score", "where") if key in worst}


def raised_flags(prediction: Mapping[str, Any]) -> list[str]:
    """Return the names of the flags that are true in a prediction."""
    return list(filter(prediction.get, FLAGS + VIDEO_FLAGS))


def unjudged_reason(prediction: Mapping[str, Any]) -> str | None:
    """Return the flag that says why the prediction's scores cannot be trusted, or None if they can."""
    return next(filter(prediction.get, UNJUDGED), None)


def needs_review(prediction: Mapping[str, Any]) -> bool:
    """Return whether a person should check the label before it is used for training."""
    return bool(prediction.get("uncertain")) or unjudged_reason(prediction) is not None


def flag_figures(predictions: Sequence[Mapping[str, Any]], right: NDArray[np.bool_]) -> dict[str, float | None]:
    """Return `kcnn eval`'s figures on the flags that the predictions have. `right` says which labels are correct."""
    figures: dict[str, float | None] = {}
    if all("uncertain" in prediction for prediction in predictions):
        flagged = np.array([prediction["uncertain"] for prediction in predictions])
        figures["flagged"] = float(flagged.mean())
        figures["unflagged_precision"] = None if flagged.all() else float(right[~flagged].mean())
    for flag in UNJUDGED:
        if any(flag in prediction for prediction in predictions):
            figures[flag] = float(np.mean([prediction.get(flag, False) for prediction in predictions]))
    return figures


def ranking(scores: NDArray[np.float32], top: int) -> list[int]:
    """Return the indices of the `top` highest probabilities, best first. The first of a tie wins, as in `argmax`."""
    order: list[int] = []
    if top > _MAX_TOP_BY_ARGMAX or top >= len(scores):
        order += (-scores).argsort(kind="stable")[:top].tolist()
    else:
        remaining = scores.copy()
        for _ in range(top):
            order.append(best := int(remaining.argmax()))
            remaining[best] = -1
    return order
