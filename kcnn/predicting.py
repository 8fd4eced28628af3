"""Predictions for many images or for a video, from an exported model or a run."""

import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import numpy as np

from kcnn.decision import Decision, Prediction
from kcnn.errors import ImageError, KcnnError
from kcnn.images import Loaded, load_flagged
from kcnn.images.batches import attempts, default_threads, in_batches
from kcnn.images.sources import Frame, Source, file_of, path_of
from kcnn.keeping import Keeper, Offer
from kcnn.runtime import LoadedModel, Outputs
from kcnn.video.addresses import live_source
from kcnn.video.clips import DecodedFrame
from kcnn.video.live import PAUSE_SECONDS
from kcnn.video.scanning import MAX_GROUP_SECONDS
from kcnn.video.streaming import VideoFrames, map_frames

MAX_SMOOTHED_FRAMES = 1000


def predict_images(
    model: LoadedModel, decision: Decision, sources: Sequence[Source], top: int, keeper: Keeper | None = None
) -> Iterator[list[Prediction | ImageError]]:
    """Yield a list for each batch of `sources`, in order: each image's prediction, or the error from reading it."""
    metadata = model.metadata

    def run(batch: Sequence[Source]) -> list[Prediction | ImageError]:
        loaded = attempts(lambda source: load_flagged(source, metadata.recipe), batch)
        images = [item.pixels for item in loaded if not isinstance(item, ImageError)]
        outputs, rows = model.outputs(np.array(images)) if images else {}, iter(range(len(images)))
        results: list[Prediction | ImageError] = []
        for source, item in zip(batch, loaded, strict=True):
            if isinstance(item, ImageError):
                results.append(item)
                continue
            results.append(result := decision.prediction(outputs, top, next(rows), item))
            if keeper:
                image, reason = source.read() if isinstance(source, Frame) else source, decision.reason_to_keep(result)
                is_frame, record = isinstance(source, Frame), decision.record(result, str(path_of(source)))
                keeper.offer(Offer(image, item.pixels, result["label"], reason, is_frame, file_of(source), record))
        return results

    in_order = any(isinstance(source, Frame) for source in sources)  # One thread decodes a clip only once.
    return in_batches(run, sources, 1 if in_order else default_threads())


def predict_frames(
    model: LoadedModel,
    decision: Decision,
    video: VideoFrames,
    top: int,
    smooth: int,
    keeper: Keeper | None = None,
) -> Generator[Prediction, None, None]:
    """Yield a prediction for each frame of a clip or a live source, smoothed over the last `smooth` frames.

    Each prediction also has `frame`, `seconds` and `damaged`, and for a live source `dropped` and `frozen`.
    """
    if not 1 <= smooth <= MAX_SMOOTHED_FRAMES:
        raise KcnnError(f"smooth is {smooth}. Give a number of frames from 1 to {MAX_SMOOTHED_FRAMES:,}.")
    recent: deque[tuple[Outputs, Prediction]] = deque(maxlen=smooth)
    metadata, live, previous_seconds = model.metadata, live_source(video.source) is not None, 0.0
    recording = video.recording() if keeper else ""
    group, group_seconds = "", -math.inf

    def run(frame: DecodedFrame) -> tuple[Loaded, Outputs]:
        loaded = load_flagged(frame.pixels, metadata.recipe, bgr=True)
        return loaded, model.outputs(loaded.pixels[None])

    with closing(map_frames(run, video)) as frames:
        for yielded, (frame, (loaded, outputs)) in enumerate(frames):
            result = decision.prediction(outputs, top, 0, loaded, frame.damaged)
            if keeper and not frame.damaged:  # Smoothing comes later, since it would hide the hard frames.
                reason, place = decision.reason_to_keep(result), {"frame": frame.number, "seconds": frame.seconds}
                if frame.seconds - group_seconds >= MAX_GROUP_SECONDS:
                    group, group_seconds = f"{recording} from frame {frame.number}", frame.seconds
                record = decision.record(place | result, video.name, group)
                keeper.offer(Offer(frame.pixels, loaded.pixels, result["label"], reason, True, video.clip, record))
            if live and frame.seconds - previous_seconds > PAUSE_SECONDS:
                recent.clear()
            if smooth > 1:
                recent.append((outputs, result))
                result = decision.smoothed(recent, top)
            previous_seconds, result = frame.seconds, {"frame": frame.number, "seconds": frame.seconds} | result
            yield result | {"dropped": frame.number - yielded, "frozen": frame.frozen} if live else result
