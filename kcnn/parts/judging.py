"""One verdict for each part, from the model's answers for the frames that show it whole."""

import logging
import statistics
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kcnn.decision import Decision, Prediction, unjudged_reason
from kcnn.errors import KcnnError
from kcnn.images import load_flagged
from kcnn.images.geometry import Box, Pixels, region_box
from kcnn.images.shapes import SAME_SHAPE, shape_factor
from kcnn.keeping import Keeper, Offer
from kcnn.metadata import Metadata
from kcnn.parts.footage import frames_of
from kcnn.parts.settings import StationSettings
from kcnn.parts.tracking import Track
from kcnn.parts.watching import Passage, Sighting, watch
from kcnn.runtime import LoadedModel
from kcnn.video.streaming import VideoFrames

SURE_ODDS = 20
"""One frame rejects a part if its odds of a defect are this many times the threshold's. Otherwise half must agree.

The threshold is set for one image, and the worst of many frames is far worse than that: on a belt of 40 good bottles it
rejected 10, where one frame rejected 3 and this rule 2."""
_MIDDLE = 0.05
"""A model of whole frames was trained with the part in the middle, so it judges the frames this near to there."""
_MOST_LOOKS = 32
_ROUNDED_SHAPE = 1.15
"""A model that does not know its frames' size has an input of their shape, to within this factor."""

log = logging.getLogger(__name__)


class Look(NamedTuple):
    """The model's answer for one frame of a part."""

    prediction: Prediction
    chance_of_bad: float
    frame: int
    box: Box
    pixels: Pixels
    """The model's input."""
    image: NDArray[Any] | None
    """What the model was shown, at full size. It is held only for `--keep`."""


def predict_parts(
    model: LoadedModel,
    decision: Decision,
    video: VideoFrames,
    top: int,
    settings: StationSettings,
    keeper: Keeper | None = None,
) -> Generator[Prediction, None, None]:
    """Yield a prediction for each part that passes, as soon as it is no longer wholly in view."""
    recipe, cut_out, looks = decision.metadata.recipe, settings.cut_out, defaultdict[Track, list[Look]](list)
    if cut_out and recipe.region:
        raise KcnnError("This model was trained with --region, so it needs whole frames. Leave out --cut-out.")

    def look_at(sighting: Sighting) -> Look:
        frame, (left, top_edge, right, bottom) = sighting.frame, sighting.box
        image = frame.pixels[top_edge:bottom, left:right].copy() if cut_out else frame.pixels
        loaded = load_flagged(image, recipe, bgr=True)
        outputs = model.outputs(loaded.pixels[None])
        result = decision.prediction(outputs, top, 0, loaded, frame.damaged)
        if cut_out and "where" in result:
            result["where"] = [edge + (left, top_edge)[k % 2] for k, edge in enumerate(result["where"])]
        bad = decision.chance_of_bad(outputs, 0)
        return Look(result, bad, frame.number, sighting.box, loaded.pixels, image if keeper else None)

    recording = video.recording() if keeper else ""
    with closing(frames_of(video)) as frames:
        for event in watch(frames, partial(region_box, recipe.region), settings.empty, video.name):
            sighting = event.best if isinstance(event, Passage) else event
            if cut_out is None:
                cut_out = sees_parts(decision.metadata, sighting.frame.pixels)
                log.info("The model sees %s.", "each part cut out of its frame" if cut_out else "whole frames")
            if isinstance(event, Sighting):
                if cut_out or event.off_centre <= _MIDDLE:
                    looks[event.track] = _thinned([*looks[event.track], look_at(event)])
                continue
            deciding = _deciding(looks.pop(sighting.track, []) or [look_at(sighting)], decision)
            row = _row(event, deciding, decision)
            if keeper and deciding.image is not None:
                record, reason = (
                    decision.record(row, video.name, f"{recording} part {event.number}"),
                    decision.reason_to_keep(row),
                )
                keeper.offer(
                    Offer(deciding.image, deciding.pixels, row["label"], reason, True, video.clip, record, True)
                )
            yield row


def sees_parts(metadata: Metadata, frame: NDArray[Any]) -> bool:
    """Return whether the model was trained on images of single parts, and not on frames like this one."""
    recipe, trained, size = metadata.recipe, metadata.frame_size, (frame.shape[1], frame.shape[0])
    if recipe.region:
        return False
    if trained is None:
        return shape_factor((recipe.width, recipe.height), size) > _ROUNDED_SHAPE
    # Frames may have been shrunk for training. A smaller square is more likely a part than a shrunk frame.
    is_small_square = shape_factor(trained, (1, 1)) <= SAME_SHAPE and trained[0] < 0.75 * size[0]
    return is_small_square or shape_factor(trained, size) > SAME_SHAPE


def _thinned(looks: list[Look]) -> list[Look]:
    """Return the looks, or if there are too many, the worst and half of the others."""
    if len(looks) <= _MOST_LOOKS:
        return looks
    return sorted(looks, key=lambda look: (_fails(look), look.chance_of_bad), reverse=True)[::2]


def _fails(look: Look) -> bool:
    return bool(look.prediction.get("reject") or unjudged_reason(look.prediction))


def _deciding(looks: Sequence[Look], decision: Decision) -> Look:
    """Return the worst look at a part that must be rejected, and a typical look at any other."""
    failing = [look for look in looks if _fails(look)]
    worst = max(failing, key=lambda look: look.chance_of_bad, default=None)
    if worst and 2 * len(failing) >= len(looks):
        reason = statistics.mode(look.prediction.get("reason") for look in failing)
        return max(failing, key=lambda look: (look.prediction.get("reason") == reason, look.chance_of_bad))
    limit = decision.reject.threshold if decision.reject else 1
    if worst and worst.chance_of_bad * (1 - limit) > SURE_ODDS * limit * (1 - worst.chance_of_bad):
        return worst
    passing = [look for look in looks if not _fails(look)]
    label = statistics.mode(look.prediction["label"] for look in passing)
    agreeing = sorted(
        (look for look in passing if look.prediction["label"] == label), key=lambda look: look.prediction["score"]
    )
    return agreeing[(len(agreeing) - 1) // 2]


def _row(passage: Passage, look: Look, decision: Decision) -> Prediction:
    """Return a part's row. It has `reject` even if the model has no reject rule, for a part that cannot be judged."""
    result = dict(look.prediction)
    if reason := passage.fault or result.get("reason") or unjudged_reason(result):
        decision.refuse(result, reason)
    place = {"part": passage.number, "frame": passage.first.number, "seconds": passage.first.seconds}
    end = {"last_frame": passage.last.number, "last_seconds": passage.last.seconds}
    return place | end | result | {"reject": bool(reason), "judged_frame": look.frame, "box": list(look.box)}
