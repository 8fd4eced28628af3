"""Arithmetic on boxes, each of which is a left, a top, a right and a bottom."""

from collections.abc import Sequence

from kcnn.images.geometry import Box

Edges = Sequence[float]


def area(box: Edges) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def overlap(one: Edges, other: Edges) -> float:
    """Return the area that two boxes share."""
    across, down = (min(one[k + 2], other[k + 2]) - max(one[k], other[k]) for k in (0, 1))
    return max(0, across) * max(0, down)


def union(boxes: Sequence[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def offset(one: Edges, other: Edges) -> tuple[float, float]:
    """Return how far the centre of `other` lies to the right of the centre of `one`, and how far below it."""
    return (other[0] + other[2] - one[0] - one[2]) / 2, (other[1] + other[3] - one[1] - one[3]) / 2


def shifted(box: Edges, across: float, down: float) -> tuple[float, float, float, float]:
    return box[0] + across, box[1] + down, box[2] + across, box[3] + down
