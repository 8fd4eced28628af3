"""Running a model over the frames of a clip or a camera, in constant memory."""

import os
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar, cast

from kcnn.errors import ImageError
from kcnn.video.addresses import live_source
from kcnn.video.clips import Clip, Shot
from kcnn.video.live import Live

T = TypeVar("T")
VideoSource = str | os.PathLike[str] | int

PAUSE = 2.0
"""Seconds. After a longer pause in a live source, the frames before it say nothing of those after."""


def over_frames(work: Callable[[Shot], T], source: VideoSource, threads: int) -> Generator[tuple[Shot, T], None, None]:
    """`work` of each frame of a clip, or of the newest frames of a live source, in order."""
    live = live_source(source)
    shots = Clip(Path(cast(str, source))) if live is None else Live(live)
    if threads == 1 or live is not None:
        with closing(iter(shots)) as frames:
            yield from ((shot, work(shot)) for shot in frames)
        return
    started: deque[tuple[Shot, Future[T]]] = deque()
    damage = None
    with ThreadPoolExecutor(threads) as pool:
        try:
            for shot in shots:
                started.append((shot, pool.submit(work, shot)))
                if len(started) > threads:
                    first, result = started.popleft()
                    yield first, result.result()
        except ImageError as error:
            damage = error
        yield from ((shot, result.result()) for shot, result in started)
    if damage:
        raise damage
