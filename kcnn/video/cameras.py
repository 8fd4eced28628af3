"""A camera on this machine, through OpenCV. FFmpeg would need another name and other settings on each system."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kcnn.errors import KcnnError, needs_extra
from kcnn.video.connection import Arrival, LostError


class Camera:
    """An open camera, given by its number or its device's path. `size` is the width and height to ask for."""

    def __init__(self, source: int | str, size: tuple[int, int] | None) -> None:
        with needs_extra("video"):
            import cv2
        library: Any = cv2
        library.utils.logging.setLogLevel(library.utils.logging.LOG_LEVEL_SILENT)
        if isinstance(source, str):  # A link may lead to another device each time that the camera is plugged in.
            self._capture = library.VideoCapture(str(Path(source).resolve()), cv2.CAP_V4L2)
        else:
            self._capture = library.VideoCapture(source)
        if not self._capture.isOpened():
            raise LostError("Check that it is plugged in, that you may use it, and that no other program has it open.")
        self._size = size
        if size:  # USB carries few large frames a second unless they are compressed.
            self._capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            self._capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
            self._capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])

    def arrivals(self) -> Iterator[Arrival]:
        while (pixels := self._capture.read()[1]) is not None:
            if self._size and (given := pixels.shape[1::-1]) != self._size:
                raise KcnnError(
                    f"The camera gives {given[0]}x{given[1]} when it is asked for {self._size[0]}x{self._size[1]}. "
                    "Give --camera-size one of the camera's own sizes."
                )
            yield Arrival(time.monotonic(), pixels.view)
        raise LostError("Check that no other program has it open.")

    def close(self) -> None:
        self._capture.release()
