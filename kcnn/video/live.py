"""A camera or a stream, read on a thread of its own so that the caller always gets the newest frame."""

import atexit
import logging
import re
import ssl
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from kcnn.errors import KcnnError
from kcnn.text import counted
from kcnn.video.addresses import display_name, is_camera
from kcnn.video.cameras import Camera
from kcnn.video.clips import DecodedFrame
from kcnn.video.connection import Arrival, Connection, LostError
from kcnn.video.freezing import FreezeWatch
from kcnn.video.streams import Stream

RETRY_SECONDS = 0.25, 5.0
"""The first and the longest wait before reconnecting. The wait doubles after each failure."""
PAUSE_SECONDS = 2.0
"""After a longer pause in a live source, smoothing and events start afresh."""
_CLOSING_SECONDS = 0.5
"""Closing waits this long for the reading thread, which a silent stream may hold up for longer."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveSettings:
    """How a live source is opened."""

    camera_size: str | None = None
    """The size to ask a local camera for, such as 1920x1080. Many give 640x480 unless they are asked."""
    certificate: Path | None = None
    """A PEM file with the certificate to trust for an rtsps:// or https:// stream, such as a camera's own."""

    def __post_init__(self) -> None:
        if self.camera_size and not re.fullmatch(r"[1-9]\d{0,4}x[1-9]\d{0,4}", self.camera_size):
            raise KcnnError(f"--camera-size is {self.camera_size!r}. Give a width and a height, such as 1920x1080.")

    def check_use(self, source: str | int | None) -> None:
        """Refuse a setting that this source cannot use. None stands for files."""
        if self.camera_size and (source is None or not is_camera(source)):
            raise KcnnError("--camera-size is for a camera on this machine.")
        if self.certificate and not re.match(r"(rtsps|rtmps|https):", str(source)):
            raise KcnnError("--certificate is for an rtsps://, rtmps:// or https:// stream.")
        if self.certificate:
            try:
                ssl.create_default_context(cafile=self.certificate)
            except OSError as error:
                raise KcnnError(f"--certificate is {self.certificate}, which is no certificate in PEM form.") from error

    def connect(self, source: str | int) -> Connection:
        if not is_camera(source):
            return Stream(str(source), self.certificate)
        width, _, height = (self.camera_size or "").partition("x")
        return Camera(source, (int(width), int(height)) if self.camera_size else None)


class LiveSource:
    """A camera or a stream. Iterating yields the newest frame each time, and never ends.

    Frame numbers count dropped frames too, and times are measured from the first frame. The iterating thread calls
    `on_pause` while no frame comes.
    """

    def __init__(self, source: str | int, settings: LiveSettings, on_pause: Callable[[], None]) -> None:
        self._source, self.name = source, f"Camera {source}" if is_camera(source) else display_name(source)
        self._settings, self._on_pause = settings, on_pause
        self._newest: tuple[int, Arrival] | Exception | None = None
        self._changed, self._stop = threading.Condition(), threading.Event()

    def __iter__(self) -> Generator[DecodedFrame, None, None]:
        try:  # macOS asks for leave to use a camera only if the main thread opens it.
            connection = self._settings.connect(self._source)
        except LostError as error:
            raise KcnnError(f"{self.name} gives no frames. {error}") from None
        thread = threading.Thread(target=self._read_frames, args=[connection], name="kcnn-camera", daemon=True)

        def close() -> None:
            self._stop.set()
            thread.join(None if is_camera(self._source) else _CLOSING_SECONDS)

        thread.start()
        atexit.register(close)  # A thread that is inside OpenCV when Python ends can abort the process.
        yielded, dropped, start, watch = 0, 0, None, FreezeWatch(self.name)
        try:
            while True:
                number, arrival = self._next()
                start, pixels = start or arrival.time, arrival.pixels()
                yielded, dropped, seconds = yielded + 1, number - yielded, round(max(0, arrival.time - start), 3)
                yield DecodedFrame(number, seconds, pixels, arrival.damaged, watch.is_frozen(pixels, seconds))
        finally:
            close()
            atexit.unregister(close)
            if yielded:
                log.info("%s: labelled %s, and dropped %d to keep up.", self.name, counted(yielded, "frame"), dropped)

    def _next(self) -> tuple[int, Arrival]:
        """Wait for a frame, and return it with its number. Raise the error that ended the reading, if there is one."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._newest, PAUSE_SECONDS)
                newest, self._newest = self._newest, None
            if isinstance(newest, Exception):
                raise newest
            if newest:
                return newest
            self._on_pause()

    def _publish(self, newest: tuple[int, Arrival] | Exception) -> None:
        """Hand a frame or an error to the iterating thread, replacing any frame that it has not yet taken."""
        with self._changed:
            self._newest = newest
            self._changed.notify()

    def _read_frames(self, connection: Connection | None) -> None:
        """Publish frames until told to stop, reconnecting whenever the source is lost. This runs on its own thread."""
        number, wait = 0, 0.0
        try:
            while not self._stop.wait(wait):
                first_number = number
                try:
                    with closing(connection or self._settings.connect(self._source)) as opened:
                        for arrival in opened.arrivals():
                            if self._stop.is_set():
                                return
                            if number and number == first_number:
                                log.warning("%s is back.", self.name)
                            self._publish((number, arrival))
                            number += 1
                except LostError as error:
                    if not number:
                        raise KcnnError(f"{self.name} gives no frames. {error}") from None
                if number > first_number and not self._stop.is_set():
                    log.warning("%s was lost after frame %d. Reconnecting.", self.name, number - 1)
                connection, wait = None, RETRY_SECONDS[0] if number > first_number else min(2 * wait, RETRY_SECONDS[1])
        except Exception as error:
            self._publish(error)
