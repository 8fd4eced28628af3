"""Opening a clip, a camera or a stream with OpenCV, which is imported on first use."""

import os
from collections.abc import Mapping
from typing import Any

from kcnn.errors import needs_extra


class Capture:
    """OpenCV's `VideoCapture`, with its log silenced and frames turned upright.

    `settings`, `get` and `set` name a property by its OpenCV constant without `CAP_PROP_`, such as "FPS".
    """

    def __init__(self, source: bytes | str | int, settings: Mapping[str, int] | None = None) -> None:
        # FFmpeg's verbose levels print addresses with their passwords, to standard output. The level is read once.
        os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
        with needs_extra("video"):
            import cv2

        self._cv2: Any = cv2
        self._cv2.utils.logging.setLogLevel(self._cv2.utils.logging.LOG_LEVEL_SILENT)
        pairs = [number for name, value in (settings or {}).items() for number in (self._constant(name), value)]
        capture = self._cv2.VideoCapture(source, cv2.CAP_ANY if isinstance(source, int) else cv2.CAP_FFMPEG, pairs)
        self._capture, self.opened = capture, bool(capture.isOpened())
        self.grab, self.retrieve, self.release = capture.grab, capture.retrieve, capture.release
        self.set("ORIENTATION_AUTO", 1)

    def get(self, name: str) -> float:
        return float(self._capture.get(self._constant(name)))

    def set(self, name: str, value: float) -> None:
        self._capture.set(self._constant(name), value)

    def _constant(self, name: str) -> int:
        return int(getattr(self._cv2, f"CAP_PROP_{name}"))
