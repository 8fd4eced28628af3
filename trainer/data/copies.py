"""Finding the images that must stay on one side of a split: copies, near copies and groups.

A near copy is the same picture saved again, resized or brightened. A small distance alone does not prove a near copy,
since the 1s of MNIST are all alike, as are the images of a fixed camera. The distance must also be far smaller than the
distances to the image's other neighbours.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from kcnn.trainer.neighbours import approximate, exact

Pairs = list[tuple[int, int]]

_SIDE = 16
_NEIGHBOURS = 12
_MAX_DISTANCE = 0.15
"""The unit-length thumbnails of near copies are at most this far apart, which is a correlation of about 0.99."""
_MAX_RATIO = 0.2
"""A near copy's distance is at most this share of the distance to the furthest of the `_NEIGHBOURS`."""
_EXACT_ROWS = 4096
"""With more images than this, the search for neighbours is approximate."""


def equal_pairs(values: Iterable[object]) -> Pairs:
    """Return a pair (first row with the value, row) for each row that repeats a value. None equals nothing."""
    firsts: dict[object, int] = {}
    pairs = ((firsts.setdefault(value, row), row) for row, value in enumerate(values) if value is not None)
    return [(first, row) for first, row in pairs if first != row]


def units_of(count: int, pairs: Pairs) -> NDArray[np.int64]:
    """Return a group number for each of `count` rows. Rows that a chain of `pairs` connects get the same number."""
    if not pairs:
        return np.arange(count)
    graph = coo_array((np.ones(len(pairs)), tuple(np.transpose(pairs))), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def near_copies(pixels: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return the pairs [count, 2] of rows of `pixels` [m, H, W, C] that are near copies."""
    points, count = torch.from_numpy(_thumbnails(pixels)), len(pixels)
    if count <= _EXACT_ROWS:
        searched = exact(points, min(count, _NEIGHBOURS + 1))
    else:
        searched = approximate(points, _NEIGHBOURS + 1, cells=math.isqrt(count) // 2, searched=1)
    squares, neighbours = (each.numpy() for each in searched)
    found = np.isfinite(squares)
    distances = np.sqrt(np.where(found, squares, 0))
    limits = np.minimum(_MAX_DISTANCE, _MAX_RATIO * distances.max(axis=1))
    rows = np.arange(count)[:, None]
    first, rank = np.nonzero(found & (rows < neighbours) & (distances < np.minimum(limits[rows], limits[neighbours])))
    return np.stack([first, neighbours[first, rank]], axis=1)


def _thumbnails(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return a flattened thumbnail [m, features] of each image, with zero mean and unit length."""
    count, height, width, channels = pixels.shape
    down, across = _averaging(height), np.kron(_averaging(width), np.eye(channels, dtype=np.float32))
    points = np.empty((count, len(down) * len(across)), np.float32)
    step = max(1, 2**22 // pixels[0].size)
    for start in range(0, count, step):
        images = pixels[start : start + step].reshape(-1, height, width * channels).astype(np.float32)
        block = (down @ images @ across.T).reshape(len(images), -1)
        block -= block.mean(axis=1, keepdims=True)
        points[start : start + step] = block / np.linalg.norm(block, axis=1, keepdims=True).clip(1)
    return points


def _averaging(length: int) -> NDArray[np.float32]:
    """Return the matrix that shrinks `length` values to at most `_SIDE`, by averaging neighbours."""
    cells = min(_SIDE, length)
    member = np.arange(length) * cells // length == np.arange(cells)[:, None]
    return np.asarray(member / member.sum(axis=1, keepdims=True), np.float32)
