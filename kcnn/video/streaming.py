"""Running a function over the frames of a clip or a camera, in constant memory."""

import os
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar, cast

from kcnn.errors import ImageError
from kcnn.video.addresses import live_source
from kcnn.video.clips import Clip, DecodedFrame
from kcnn.video.live import LiveSource

T = TypeVar("T")
VideoSource = str | os.PathLike[str] | int

PAUSE_SECONDS = 2.0
"""After a longer pause in a live source, smoothing and events start afresh."""


def map_frames(
    work: Callable[[DecodedFrame], T], source: VideoSource, threads: int
) -> Generator[tuple[DecodedFrame, T], None, None]:
    """Yield each frame of a clip, or each newest frame of a live source, with the result of `work` on it.

    A clip's frames are worked on by `threads` threads, and yielded in order. If the clip is damaged, ImageError is
    raised after its last readable frame.
    """
    live = live_source(source)
    decoded = Clip(Path(cast(str, source))) if live is None else LiveSource(live)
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
