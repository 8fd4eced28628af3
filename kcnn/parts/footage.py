"""The frames in which parts are sought: those of a clip, a live source, or a folder of numbered images."""

import logging
import re
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import accumulate, pairwise
from pathlib import Path

from kcnn.errors import ImageError, KcnnError
from kcnn.images.batches import failure_report
from kcnn.images.loading import load_whole
from kcnn.images.sources import split_frame
from kcnn.text import natural_key, some
from kcnn.video.addresses import live_source
from kcnn.video.clips import Clip, DecodedFrame
from kcnn.video.decoding import DEFAULT_RATE
from kcnn.video.files import is_clip
from kcnn.video.frames import ClipFrame
from kcnn.video.live import LiveSource
from kcnn.video.streaming import VideoFrames

_READ_AHEAD = 4

log = logging.getLogger(__name__)


def in_frame_order(images: Sequence[Path]) -> list[Path]:
    """Sort one folder's images by the numbers in their names, with 2 before 10. Refuse a name with no number."""
    if unnumbered := [path.name for path in images if not re.search(r"\d", path.stem)]:
        raise KcnnError(
            f"--parts takes the images of {images[0].parent} as a video's frames, and these have no number in their "
            f"names: {some(unnumbered, 3)}. Move them out of the folder."
        )
    return sorted(images, key=lambda path: natural_key(path.name))


def frames_of(video: VideoFrames) -> Generator[DecodedFrame, None, None]:
    """Yield every frame of a recording, or the newest frames of a live source."""
    if (live := live_source(video.source)) is not None:
        return iter(LiveSource(live, video.settings, video.on_pause))
    assert video.clip
    return read_ahead(still_frames(in_frame_order(video.stills)) if video.stills else iter(Clip(video.clip)))


def recorded_frames(source: Path) -> Generator[DecodedFrame, None, None]:
    """Yield the frames of a clip, of one image, or the one that `CLIP#frame=N` names.

    If any frame is damaged, ImageError is raised after the last.
    """
    clip, place = split_frame(str(source))
    if place:
        return (DecodedFrame(0, 0, frame.read()) for frame in [ClipFrame(Path(clip), *place)])
    return read_ahead(iter(Clip(source)) if is_clip(source, trust_suffix=False) else still_frames([source]))


def read_ahead(frames: Generator[DecodedFrame, None, None]) -> Generator[DecodedFrame, None, None]:
    """Yield the frames, while another thread decodes the next few."""
    with closing(frames), ThreadPoolExecutor(1) as pool:
        ahead = deque(pool.submit(_following, frames) for _ in range(_READ_AHEAD))
        while (frame := ahead.popleft().result()) is not None:
            ahead.append(pool.submit(_following, frames))
            yield frame


def _following(frames: Iterator[DecodedFrame]) -> DecodedFrame | None:
    return next(frames, None)


def still_frames(images: Sequence[Path]) -> Generator[DecodedFrame, None, None]:
    """Yield each image as a frame. One that cannot be read repeats the frame before it, and is marked as damaged."""
    causes, pixels, places = [], None, _places(images)
    for number, path in enumerate(images):
        try:
            pixels, damaged = load_whole(path), False
        except ImageError as error:
            causes.append(str(error))
            damaged = True
        if pixels is not None:
            yield DecodedFrame(number, round(places[number] / DEFAULT_RATE, 3), pixels, damaged)
    if causes:
        raise ImageError(failure_report(causes, len(images)))


def _places(images: Sequence[Path]) -> list[int]:
    """Return each frame's place in time, and warn of gaps. A counter in the names that skips numbers makes a gap."""
    numbers = [int(["0", *re.findall(r"\d+", path.stem)][-1]) for path in images]
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    if steps.count(1) < 0.8 * len(steps):  # The names are times, and not a counter.
        return [*range(len(images))]
    if gaps := [images[index].name for index, step in enumerate(steps) if step > 1]:
        log.warning("%s lacks frames after %s.", images[0].parent, some(gaps))
    return [*accumulate((max(1, step) for step in steps), initial=0)]
