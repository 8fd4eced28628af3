"""One verdict for each part, from the model's answers for the frames that show it whole."""

import logging
from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Any

from numpy.typing import NDArray

from kcnn.decision import Decision, Prediction, unjudged_reason
from kcnn.errors import KcnnError
from kcnn.images import load_flagged
from kcnn.images.geometry import region_box
from kcnn.images.shapes import SAME_SHAPE, shape_factor
from kcnn.keeping import Keeper, Offer
from kcnn.metadata import Metadata
from kcnn.parts.footage import frames_of
from kcnn.parts.settings import StationSettings
from kcnn.parts.tracking import Track
from kcnn.parts.voting import Look, Verdict, Vote
from kcnn.parts.watching import Passage, Sighting, watch
from kcnn.runtime import LoadedModel
from kcnn.video.streaming import VideoFrames

_MIDDLE = 0.05
"""A model of whole frames was trained with the part in the middle, so it judges the frames this near to there."""
_ROUNDED_SHAPE = 1.15
"""A model that does not know its frames' size has an input of their shape, to within this factor."""

log = logging.getLogger(__name__)


def predict_parts(
    model: LoadedModel,
    decision: Decision,
    video: VideoFrames,
    top: int,
    settings: StationSettings,
    keeper: Keeper | None = None,
) -> Generator[Prediction, None, None]:
    """Yield a prediction for each part that passes, as soon as it is no longer wholly in view."""
    recording = video.recording() if keeper else ""
    with closing(judge_parts(model, decision, video, top, settings, holds_images=bool(keeper))) as parts:
        for passage, (look, _), row in parts:
            if keeper and look.image is not None:
                offer = Offer(look.image, look.pixels, row["label"], decision.reason_to_keep(row), is_frame=True)
                record = decision.record(row, video.name, f"{recording} part {passage.number}")
                keeper.offer(offer._replace(source=video.clip, record=record, is_named=True))
            yield row


def judge_parts(
    model: LoadedModel,
    decision: Decision,
    video: VideoFrames,
    top: int,
    settings: StationSettings,
    holds_images: bool = False,
) -> Generator[tuple[Passage, Verdict, Prediction], None, None]:
    """Yield each part's passage, with the verdict of its frames and its row."""
    recipe, cut_out = decision.metadata.recipe, settings.cut_out
    votes = defaultdict[Track, Vote](lambda: Vote(decision.reject.threshold if decision.reject else 1))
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
        return Look(result, bad, frame.number, sighting.box, loaded.pixels, image if holds_images else None)

    with closing(frames_of(video)) as frames:
        for event in watch(frames, partial(region_box, recipe.region), settings.empty, video.name):
            sighting = event.best if isinstance(event, Passage) else event
            if cut_out is None:
                cut_out = sees_parts(decision.metadata, sighting.frame.pixels)
                log.info("The model sees %s.", "each part cut out of its frame" if cut_out else "whole frames")
            if isinstance(event, Sighting):
                if cut_out or event.off_centre <= _MIDDLE:
                    votes[event.track].add(look_at(event), event.is_new, event.is_still)
                continue
            if sighting.track not in votes:
                votes[sighting.track].add(look_at(sighting), False)
            verdict = votes.pop(sighting.track).verdict()
            yield event, verdict, _row(event, verdict.look, decision)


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


def _row(passage: Passage, look: Look, decision: Decision) -> Prediction:
    """Return a part's row. A part that cannot be judged is rejected, even if the model has no reject rule."""
    result = dict(look.prediction)
    if reason := passage.fault or result.get("reason") or unjudged_reason(result):
        decision.refuse(result, reason)
    place = {"part": passage.number, "frame": passage.first.number, "seconds": passage.first.seconds}
    end = {"last_frame": passage.last.number, "last_seconds": passage.last.seconds}
    return place | end | result | {"judged_frame": look.frame, "box": list(look.box)}
