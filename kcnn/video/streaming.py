"""Running a function over the frames of a clip or a camera, in constant memory."""

import os
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, cast

from kcnn.errors import ImageError
from kcnn.video.addresses import live_source
from kcnn.video.clips import Clip, DecodedFrame
from kcnn.video.live import LiveSettings, LiveSource

T = TypeVar("T")


@dataclass(frozen=True)
class VideoFrames:
    """A clip, a camera or a stream, with how to read it."""

    source: str | os.PathLike[str] | int
    threads: int
    """This many of a clip's frames are worked on at once."""
    settings: LiveSettings = field(default_factory=LiveSettings)
    on_pause: Callable[[], None] = lambda: None
    """This function is called while a live source gives no frames."""


def map_frames(work: Callable[[DecodedFrame], T], video: VideoFrames) -> Generator[tuple[DecodedFrame, T], None, None]:
    """Yield each frame of a clip, or each newest frame of a live source, in order, with the result of `work` on it.

    If the clip is damaged, ImageError is raised after its last readable frame.
    """
    live, threads = live_source(video.source), video.threads
    decoded = Clip(Path(cast(str, video.source))) if live is None else LiveSource(live, video.settings, video.on_pause)
    if threads == 1 or live is not None:
        with closing(iter(decoded)) as frames:
            yield from ((frame, work(frame)) for frame in frames)
        return
    started: deque[tuple[DecodedFrame, Future[T]]] = deque()
    damage = None
    with ThreadPoolExecutor(threads) as pool:
        try:
            for frame in decoded:
                started.append((frame, pool.submit(work, frame)))
                if len(started) > threads:
                    first, result = started.popleft()
                    yield first, result.result()
        except ImageError as error:
            damage = error
        yield from ((frame, result.result()) for frame, result in started)
    if damage:
        raise damage
