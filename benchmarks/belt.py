"""Drawing a clip of parts on a belt, from any images of parts: python -m benchmarks.belt IMAGES line.mp4."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import av
import cv2
import cyclopts
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from kcnn.datasets import csv_line
from kcnn.datasets.folders import find_images

Pixels = NDArray[np.uint8]
RATE = 30
_PARTS_AT_ONE_SPEED = 10
_DRIFT_FRAMES = 900
"""The light rises and falls once in this many frames."""
_RAIL = 0.06
"""A still rail covers this share of the frame on each side of the belt."""


@dataclass(frozen=True, kw_only=True)
class Belt:
    """How the belt looks and moves."""

    width: int = 1920
    height: int = 1080
    part: float = 0.45
    """A part's longer side, as a share of the belt's breadth."""
    speeds: tuple[float, ...] = (0.012, 0.025, 0.05)
    """The shares of the view that the belt moves in a frame. It takes the next speed after every 10 parts."""
    gaps: tuple[float, ...] = (0.15, 0.4, 1.0, 2.5)
    """The gaps between parts, as shares of a part's length. Each is drawn at random, and 0 makes two parts touch."""
    stops: float = 0.1
    """The share of parts for which the belt stops, for up to 2 seconds, with the part anywhere in view."""
    empty_frames: int = 15
    """The belt runs empty for this many frames, before the first part and after the last."""
    surface: Literal["mottled", "slats", "plain"] = "mottled"
    colour: tuple[int, int, int] = (70, 76, 74)
    direction: Literal["right", "left", "down", "up"] = "right"
    noise: float = 3
    """The standard deviation of the sensor's noise, in grey levels."""
    flicker: float = 0.02
    """The standard deviation of the light from frame to frame, as a share."""
    drift: float = 0.1
    """The light slowly rises and falls by this share, and more so at one end of the view."""
    exposure: float = 0.02
    """The shutter is open for this share of a frame's time, which blurs what moves."""
    seed: int = 0


class Shot(NamedTuple):
    """A frame in RGB, with the box of each part in it by the part's number. A box may reach outside the frame."""

    pixels: Pixels
    boxes: dict[int, tuple[float, float, float, float]]


def shots(images: Sequence[Path | Pixels], belt: Belt) -> Iterator[Shot]:
    """Yield the frames in which the `images` pass in turn. An image's transparent pixels show the belt."""
    random, is_upright = np.random.default_rng(belt.seed), belt.direction in ("down", "up")
    length, breadth = (belt.height, belt.width) if is_upright else (belt.width, belt.height)
    side, rail = round(belt.part * min(length, breadth)), round(_RAIL * breadth)
    parts = [_part(image, side, belt.direction) for image in images]
    # A part's back end is at `moved - back` in the view, once the belt has moved that far.
    gaps = side * random.choice(np.array(belt.gaps, float), len(parts))
    backs = np.cumsum([part.shape[1] + gap for part, gap in zip(parts, gaps, strict=True)]) - gaps[:1].sum()
    backs += belt.empty_frames * belt.speeds[0] * length
    tops = [round((breadth - len(part)) / 2 + random.uniform(-0.04, 0.04) * (breadth - side)) for part in parts]
    surface = _surface(belt, length, breadth, random)
    noise = random.normal(0, belt.noise, (breadth + 64, length + 64, 1)).repeat(3, 2).round().astype(np.int16)

    for number, (moved, speed) in enumerate(_positions(belt, backs, length, side, random)):
        whole, start = math.floor(moved), -math.floor(moved) % length
        canvas, boxes = surface[:, start : start + length].copy(), {}
        for index in np.flatnonzero((moved - backs < length) & (moved - backs > -side)).tolist():
            left, top, (rows, columns, _) = whole - round(backs[index]), tops[index], parts[index].shape
            if _paste(canvas, parts[index], left, top):
                box = left + moved - whole, top, left + moved - whole + columns, top + rows
                boxes[index] = _turned_box(box, length, belt.direction)
        cv2.filter2D(canvas, -1, _smear(moved - whole, speed * belt.exposure), canvas, borderType=cv2.BORDER_REPLICATE)
        canvas[:rail], canvas[-rail:] = 165, 165
        light = 1 + belt.drift * math.sin(2 * math.pi * number / _DRIFT_FRAMES) * np.linspace(0.7, 1.3, length)
        light = np.repeat(light * random.normal(1, belt.flicker), 3).reshape(length, 3).astype(np.float32)
        down, across = random.integers(0, 64, 2)
        lit = cv2.add(canvas * light, noise[down : down + breadth, across : across + length], dtype=cv2.CV_8U)
        yield Shot(np.ascontiguousarray(_turned(np.asarray(lit, np.uint8), belt.direction)), boxes)


def _positions(
    belt: Belt, backs: NDArray[np.float64], length: int, side: int, random: np.random.Generator
) -> Iterator[tuple[float, float]]:
    """Yield how far the belt has moved in each frame, and its speed, in pixels."""
    stops = sorted(
        back + random.uniform(-side / 2, length - side / 2) for back in backs if random.random() < belt.stops
    )
    moved, empty_after = 0.0, 0
    while empty_after < belt.empty_frames + 1:
        speed = length * belt.speeds[int(np.searchsorted(backs, moved)) // _PARTS_AT_ONE_SPEED % len(belt.speeds)]
        yield moved, speed
        if stops and moved >= stops[0]:
            del stops[0]
            yield from [(moved, 0.0)] * int(random.integers(RATE // 3, 2 * RATE))
        moved += speed
        empty_after += not len(backs) or moved > backs[-1] + length


def _part(image: Path | Pixels, side: int, direction: str) -> Pixels:
    """Return an image as RGBA with this longer `side`, turned so that it is upright in the finished frame."""
    with Image.open(image) if isinstance(image, Path) else Image.fromarray(image) as opened:
        fitted = ImageOps.contain(ImageOps.exif_transpose(opened).convert("RGBA"), (side, side))
    pixels = np.asarray(fitted)
    pixels = pixels.swapaxes(0, 1) if direction in ("down", "up") else pixels
    return pixels[:, ::-1] if direction in ("left", "up") else pixels


def _turned(pixels: Pixels, direction: str) -> Pixels:
    """Turn a frame in which the belt moves to the right, so that it moves in this `direction`."""
    pixels = pixels[:, ::-1] if direction in ("left", "up") else pixels
    return pixels.swapaxes(0, 1) if direction in ("down", "up") else pixels


def _turned_box(box: Sequence[float], length: int, direction: str) -> tuple[float, float, float, float]:
    left, top, right, bottom = box
    left, right = (length - right, length - left) if direction in ("left", "up") else (left, right)
    return (top, left, bottom, right) if direction in ("down", "up") else (left, top, right, bottom)


def _paste(canvas: Pixels, part: Pixels, left: int, top: int) -> bool:
    """Lay as much of an RGBA part on the canvas as is in view, and return whether any is."""
    visible = part[:, max(0, -left) : max(0, canvas.shape[1] - left)]
    under = canvas[top : top + len(part), max(0, left) :][:, : visible.shape[1]]
    np.copyto(under, visible[..., :3], where=visible[..., 3:] > 127)
    return bool(visible.size)


def _surface(belt: Belt, length: int, breadth: int, random: np.random.Generator) -> Pixels:
    """Return the belt's pattern twice over, so that a view can be cut from it at any position."""
    shade = np.zeros((breadth, length), np.float32)
    for cells, strength in ((12, 4), (60, 6), (length // 3, 8)) if belt.surface != "plain" else ():
        grid = random.normal(0, strength, (max(2, cells * breadth // length), cells)).astype(np.float32)
        shade += cv2.resize(np.tile(grid, 3), (3 * length, breadth), interpolation=cv2.INTER_CUBIC)[:, length:-length]
    if belt.surface == "slats":
        shade -= 45 * (np.arange(length) * 12 / length % 1 < 0.1)
    return np.tile((shade[..., None] + belt.colour).clip(0, 255).astype(np.uint8), (1, 2, 1))


def _smear(shift: float, blur: float) -> NDArray[np.float32]:
    """Return a filter that moves a picture to the right by a `shift` of under a pixel, and blurs it along the way."""
    reach = math.ceil(blur / 2) + 1
    moments = shift + np.linspace(-blur / 2, blur / 2, 9)
    weights = (1 - abs(np.arange(-reach, reach + 1)[:, None] + moments)).clip(0).mean(1)
    return np.asarray(weights, np.float32)[None]


def write_clip(path: Path, frames: Iterable[Pixels], quality: int = 20) -> Path:
    """Write RGB frames as H.264 with this constant rate factor, or as numbered JPEGs if `path` has no suffix."""
    if not path.suffix:
        path.mkdir(parents=True)
        for number, pixels in enumerate(frames):
            Image.fromarray(pixels).save(path / f"frame{number}.jpg", quality=92)
        return path
    first = next(frames := iter(frames))
    with av.open(str(path), "w") as container:
        options = {"crf": str(quality), "preset": "superfast", "g": str(RATE), "threads": "1"}
        stream = container.add_stream("libx264", RATE, options)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = len(first), first.shape[1], "yuv420p"
        for pixels in chain([first], frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def main(
    images: Path,
    out: Path,
    /,
    *,
    count: int | None = None,
    belt: Annotated[Belt | None, cyclopts.Parameter(name="*")] = None,
) -> None:
    """Write a clip, and print which image each part is as CSV.

    Args:
        images: A folder of images of parts. They pass in random order.
        out: The clip to write, or a new folder for numbered frames.
        count: How many parts pass. By default each image passes once.
    """
    belt, found = belt or Belt(), find_images(images)
    order = np.random.default_rng(belt.seed).permutation(len(found))
    chosen = [found[index] for index in islice(cycle(order), count or len(found))]
    out.parent.mkdir(parents=True, exist_ok=True)
    write_clip(out, (shot.pixels for shot in shots(chosen, belt)))
    print("".join(map(csv_line, [("part", "path"), *enumerate(chosen)])), end="")


if __name__ == "__main__":
    cyclopts.run(main)
