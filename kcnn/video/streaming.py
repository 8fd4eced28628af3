"""Running a function over the frames of a clip or a camera, in constant memory."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar, cast

from kcnn.errors import ImageError
from kcnn.video.addresses import display_name, live_source
from kcnn.video.clips import Clip, DecodedFrame
from kcnn.video.files import lasting_name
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
    stills: Sequence[Path] = ()
    """With --parts, the source may be a folder, and these are its frames."""

    @cached_property
    def clip(self) -> Path | None:
        """The file or folder of a recording, or None for a live source."""
        return Path(cast(str, self.source)) if live_source(self.source) is None else None

    @cached_property
    def name(self) -> str:
        """The source as rows and logs show it, with no password."""
        return str(self.clip) if (live := live_source(self.source)) is None else display_name(live)

    def recording(self) -> str:
        """Return a name that tells this reading of the source from others whose frames have the same numbers."""
        if self.clip and self.clip.is_file():
            return lasting_name(self.clip)
        return f"{self.clip.name if self.clip else self.name} ({time.strftime('%Y-%m-%d %H:%M:%S')})"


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
