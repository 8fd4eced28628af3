"""A camera or a stream, read on a thread of its own so that the caller always gets the newest frame."""

import atexit
import logging
import threading
import time
from collections.abc import Generator

from kcnn.errors import KcnnError
from kcnn.hardware import usable_cores
from kcnn.text import counted
from kcnn.video.addresses import display_name
from kcnn.video.clips import DecodedFrame
from kcnn.video.opencv import Capture

OPEN_SECONDS = 15
READ_SECONDS = 5
"""A stream that sends nothing for this long is taken as lost."""
RETRY_SECONDS = 0.25, 5.0
"""The first and the longest wait before reconnecting. The wait doubles after each failure."""
_MAX_DECODER_THREADS = 4
"""FFmpeg's threads are limited because each one delays the stream by a frame."""

log = logging.getLogger(__name__)


class LiveSource:
    """A camera or a stream. Iterating yields the newest frame each time, and never ends.

    Frame numbers count dropped frames too, and times are measured from the first frame.
    """

    def __init__(self, source: str | int) -> None:
        self._source, self.name = source, f"Camera {source}" if isinstance(source, int) else display_name(source)
        self._newest: DecodedFrame | Exception | None = None
        self._changed, self._stop = threading.Condition(), threading.Event()

    def __iter__(self) -> Generator[DecodedFrame, None, None]:
        thread = threading.Thread(target=self._read_frames, name="kcnn-camera", daemon=True)

        def close() -> None:
            self._stop.set()
            thread.join()

        thread.start()
        atexit.register(close)  # A thread that is inside OpenCV when Python ends can abort the process.
        yielded = dropped = 0
        try:
            while True:
                with self._changed:
                    while (frame := self._newest) is None:
                        self._changed.wait(0.5)  # With no timeout, Windows would ignore Ctrl-C.
                    self._newest = None
                if isinstance(frame, Exception):
                    raise frame
                yielded, dropped = yielded + 1, frame.number - yielded
                yield frame
        finally:
            close()
            atexit.unregister(close)
            if yielded:
                log.info(
                    "%s: labelled %s, and dropped %s to keep up.", self.name, counted(yielded, "frame"), f"{dropped:,}"
                )

    def _publish(self, newest: DecodedFrame | Exception) -> None:
        """Hand a frame or an error to the iterating thread, replacing any frame that it has not yet taken."""
        with self._changed:
            self._newest = newest
            self._changed.notify()

    def _read_frames(self) -> None:
        """Publish frames until told to stop, reconnecting whenever the source is lost. This runs on its own thread."""
        number, start, wait = 0, 0.0, 0.0
        try:
            while not self._stop.wait(wait):
                first_number, capture = number, self._open()
                while capture.opened and not self._stop.is_set() and capture.grab():
                    if (pixels := capture.retrieve()[1]) is None:
                        break
                    if number and number == first_number:
                        log.warning("%s is back.", self.name)
                    start = start or time.monotonic()
                    self._publish(DecodedFrame(number, round(time.monotonic() - start, 3), pixels))
                    number += 1
                capture.release()
                if not number:
                    raise KcnnError(f"{self.name} gives no frames. {self._advice()}")
                if number > first_number and not self._stop.is_set():
                    log.warning("%s was lost after frame %d. Reconnecting.", self.name, number - 1)
                wait = RETRY_SECONDS[0] if number > first_number else min(2 * wait, RETRY_SECONDS[1])
        except Exception as error:
            self._publish(error)

    def _open(self) -> Capture:
        """Connect to the source. Raises KcnnError if an HTTP address leads to a file and not to a live stream."""
        if isinstance(self._source, int):
            return Capture(self._source)
        timeouts = {"OPEN_TIMEOUT_MSEC": 1000 * OPEN_SECONDS, "READ_TIMEOUT_MSEC": 1000 * READ_SECONDS}
        address = self._source.encode(errors="surrogateescape")
        capture = Capture(address, timeouts | {"N_THREADS": min(usable_cores(), _MAX_DECODER_THREADS)})
        if self._source.startswith("http") and capture.get("FRAME_COUNT") > 0:
            capture.release()
            raise KcnnError(f"{self.name} is a file, not a live stream. Download it, and give its path.")
        return capture

    def _advice(self) -> str:
        """Return what to check when the source gives no frames."""
        if isinstance(self._source, int):
            return "Check that it is plugged in, that you may use it, and that no other program has it open."
        return "Check the address, the user name and the password, and that the camera is on."
