"""Small belts with parts of one colour, and a model that rejects the red ones."""

from dataclasses import replace

import numpy as np

from benchmarks.belt import RATE, Belt, shots
from kcnn.parts.watching import Passage, watch
from kcnn.rejecting import Reject
from kcnn.video.clips import DecodedFrame
from tests.models import write_model

WIDTH, HEIGHT = 256, 144
SMALL = Belt(width=WIDTH, height=HEIGHT, speeds=(0.05,), gaps=(0.4, 1.5), stops=0, empty_frames=4)
GOOD, BAD = (40, 200, 40), (200, 40, 40)


def part(colour=GOOD, height=64, width=64):
    return np.full((height, width, 3), colour, np.uint8)


def belt(parts, **changes):
    return list(shots(parts, replace(SMALL, **changes)))


def pixels(frames):
    return [shot.pixels for shot in frames]


def decoded(frames, damaged=()):
    """`frames` are RGB arrays."""
    return [DecodedFrame(n, n / RATE, frame[..., ::-1].copy(), n in damaged) for n, frame in enumerate(frames)]


def whole_view(width, height):
    return 0, 0, width, height


def passages(frames, view=whole_view, empty=None):
    return [event for event in watch(frames, view, empty, "belt") if isinstance(event, Passage)]


def faults(frames, **options):
    return [each.fault for each in passages(decoded(frames), **options)]


def inspector(path, **fields):
    return write_model(path, **{"reject": Reject(("red",), 0.5), "frame_size": (64, 64)} | fields)
