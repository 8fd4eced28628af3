"""Turning a decoded frame into an upright array."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kcnn.errors import ImageError

if TYPE_CHECKING:
    from av import VideoFormat, VideoFrame

_UNSPECIFIED = 2
_CAMCORDER_BITS = 12
"""YUV of up to this many bits comes from phones and camcorders, and is read at 8 bits, as a viewer shows it."""


class Converter:
    """A converter holds FFmpeg's filters for one video. Only one thread may use it at a time.

    With `on_white`, transparent pixels are laid on white. Many videos have a fourth channel that means nothing.
    """

    def __init__(self, on_white: bool) -> None:
        self._on_white = on_white
        self._kind: object = None
        self._turns: list[tuple[str, str | None]] | None = None

    def pixels(self, frame: VideoFrame) -> NDArray[Any]:
        """Return the upright frame as grey [H, W, 1] or BGR [H, W, 3], in uint16 if it has over 8 bits."""
        kind = frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range
        frame.color_trc = frame.color_primaries = _UNSPECIFIED  # FFmpeg refuses some, though it would convert none.
        try:
            if kind != self._kind:  # A stream may change its size on the way.
                self._build_filters(frame)
                self._kind = kind
            self._graph.vpush(frame)
            pixels: NDArray[Any] = np.atleast_3d(self._graph.vpull().to_ndarray())
        except (OSError, ValueError) as error:
            raise ImageError(
                f"its {frame.format.name} frames are in a colour space that FFmpeg cannot convert."
            ) from error
        if pixels.shape[2] == 4:
            pixels = (255.5 - (255 - pixels[..., :3]) * (pixels[..., 3:] / 255)).astype(np.uint8)
        return pixels

    def _build_filters(self, frame: VideoFrame) -> None:
        from av.filter import Graph

        self._turns = _turns(frame) if self._turns is None else self._turns
        self._graph = graph = Graph()
        graph.threads = 1
        wanted, stored = _array_format(frame.format), frame.format
        if self._on_white and (stored.has_palette or any(component.is_alpha for component in stored.components)):
            wanted = "bgra"
        source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
        steps = [("buffer", source), *self._turns, ("format", wanted), ("buffersink", None)]
        graph.link_nodes(*(graph.add(name, arguments) for name, arguments in steps)).configure()


def _array_format(stored: VideoFormat) -> str:
    """Return the name of the pixel format in which frames of the format `stored` are given."""
    bits = max(component.bits for component in stored.components)
    if stored.name.startswith("gray"):  # A camera's 12-bit values stay as they are, as they do in its stills.
        return f"gray{bits if bits in (10, 12) else 16}le" if bits > 8 else "gray"
    return "bgr48le" if bits > (8 if stored.is_rgb else _CAMCORDER_BITS) else "bgr24"


def _turns(frame: VideoFrame) -> list[tuple[str, str | None]]:
    """Return the filters that apply the frame's display matrix, which takes (x, y) to (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return []
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32, 5).tolist()
    sideways = abs(b) > abs(a)
    across, down = (c, b) if sideways else (a, d)
    wanted = {("transpose", "cclock_flip"): sideways, ("hflip", None): across < 0, ("vflip", None): down < 0}
    return [step for step, is_wanted in wanted.items() if is_wanted]
