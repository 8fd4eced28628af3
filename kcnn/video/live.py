"""A camera or a stream, read on a thread of its own so that the caller always gets the newest frame."""

import atexit
import logging
import threading
import time
from collections.abc import Generator

from kcnn.errors import KcnnError
from kcnn.hardware import usable_cores
from kcnn.text import counted
from kcnn.video.addresses import shown
from kcnn.video.clips import Shot
from kcnn.video.opencv import Capture

OPEN_SECONDS = 15
READ_SECONDS = 5
"""A stream that sends nothing for this long is taken as lost."""
RETRY_SECONDS = 0.25, 5.0
"""The first wait before reconnecting, which doubles up to the second."""
_MOST_DECODERS = 4
"""Each of FFmpeg's threads holds back one frame."""

log = logging.getLogger(__name__)


class Live:
    """Iterating never ends. A frame's number counts those that were dropped, and its time is since the first one."""

    def __init__(self, source: str | int) -> None:
        self._source, self.name = source, f"Camera {source}" if isinstance(source, int) else shown(source)
        self._newest: Shot | Exception | None = None
        self._changed, self._stop = threading.Condition(), threading.Event()

    def __iter__(self) -> Generator[Shot, None, None]:
        thread = threading.Thread(target=self._read, name="kcnn-camera", daemon=True)

        def close() -> None:
            self._stop.set()
            thread.join()

        thread.start()
        atexit.register(close)  # A thread that is inside OpenCV when Python ends can abort the process.
        given = dropped = 0
        try:
            while True:
                with self._changed:
                    while (shot := self._newest) is None:
                        self._changed.wait(0.5)  # With no timeout, Windows would ignore Ctrl-C.
                    self._newest = None
                if isinstance(shot, Exception):
                    raise shot
                given, dropped = given + 1, shot.number - given
                yield shot
        finally:
            close()
            atexit.unregister(close)
            if given:
                log.info(
                    "%s: labelled %s, and dropped %s to keep up.", self.name, counted(given, "frame"), f"{dropped:,}"
                )

    def _publish(self, newest: Shot | Exception) -> None:
        with self._changed:
            self._newest = newest
            self._changed.notify()

    def _read(self) -> None:
        number, start, wait = 0, 0.0, 0.0
        try:
            while not self._stop.wait(wait):
                before, capture = number, self._open()
                while capture.opened and not self._stop.is_set() and capture.grab():
                    if (pixels := capture.retrieve()[1]) is None:
                        break
                    if number and number == before:
                        log.warning("%s is back.", self.name)
                    start = start or time.monotonic()
                    self._publish(Shot(number, round(time.monotonic() - start, 3), pixels))
                    number += 1
                capture.release()
                if not number:
                    raise KcnnError(f"{self.name} gives no frames. {self._advice()}")
                if number > before and not self._stop.is_set():
                    log.warning("%s was lost after frame %d. Reconnecting.", self.name, number - 1)
                wait = RETRY_SECONDS[0] if number > before else min(2 * wait, RETRY_SECONDS[1])
        except Exception as error:
            self._publish(error)

    def _open(self) -> Capture:
        if isinstance(self._source, int):
            return Capture(self._source)
        timeouts = {"OPEN_TIMEOUT_MSEC": 1000 * OPEN_SECONDS, "READ_TIMEOUT_MSEC": 1000 * READ_SECONDS}
        address = self._source.encode(errors="surrogateescape")
        capture = Capture(address, timeouts | {"N_THREADS": min(usable_cores(), _MOST_DECODERS)})
        if self._source.startswith("http") and capture.get("FRAME_COUNT") > 0:
            capture.release()
            raise KcnnError(f"{self.name} is a file, not a live stream. Download it, and give its path.")
        return capture

    def _advice(self) -> str:
        if isinstance(self._source, int):
            return "Check that it is plugged in, that you may use it, and that no other program has it open."
        return "Check the address, the user name and the password, and that the camera is on."
