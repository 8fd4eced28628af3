"""The empty scene, and the places where a frame differs from it.

The view is shrunk to a grid of cells. Each cell has a mean colour and a spread, so a belt's moving texture is part of
the scene. Both follow the scene slowly wherever no part lies.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kcnn.errors import needs_extra
from kcnn.images.geometry import Box
from kcnn.parts.boxes import overlap, union
from kcnn.parts.grid import Grid

with needs_extra("video"):
    import cv2

Planes = NDArray[np.float32]

_SAMPLES = 3
"""A cell's colour is the mean of this many by this many of its pixels."""
_SURE = 5.0
"""A cell that is this many spreads from the scene surely shows a part."""
_LIKELY = 3.5
"""A solid block of cells that are this many spreads from the scene belongs to any sure cells that it touches."""
_FAINT_CELLS, _FAINT_MOST = 7, 9.0
"""To find a faint part, squared distances are capped at `_FAINT_MOST`, and averaged over a square `_FAINT_CELLS` wide.
On an empty belt that mean is about 1.2."""
_FAINT_CORE, _FAINT_REACH = 6.0, 3.5
"""A faint part has a core where that mean is over `_FAINT_CORE`, and extends as far as it is over `_FAINT_REACH`."""
_FAINT_AREA = 180
"""A faint patch of fewer cells than this is taken for a blotch on the belt."""
_ENCLOSED = 0.2
"""A smaller faint patch still counts if this share of the cells around it plainly belongs to a part."""
_NOISE = 1.5, 1.3, 1.3
"""A black cell has at least these spreads, in brightness and in two colour differences."""
_NOISE_SHARE = 0.012
"""The least spread in brightness grows by this share of a cell's brightness, and the other two in proportion."""
_TEXTURE_CELLS = 31
"""Detail that is finer than a square of this many cells counts as the scene's texture."""
_FIRST_FRAMES, _EVERY, _RATE = 24, 4, 0.015
"""The scene learns from each of its `_FIRST_FRAMES` that show movement. After those, one frame in `_EVERY` moves it by
the share `_RATE`."""
_BUSY = 20
"""A cell is busy if its brightness has a spread of this many grey levels."""
_MOVED = 8
"""A cell whose brightness changes by this much between two frames shows movement."""
_SUDDEN_LIGHT, _MOST_LIGHT = 1.12, 3.0
"""The light may jump by over `_SUDDEN_LIGHT` times only if nearly every free cell agrees. It is never taken to differ
from the scene's by over `_MOST_LIGHT` times."""
_PROBES = 800
"""The light is measured on this many random cells. A regular choice could fall in step with a belt's slats."""
_DARK = 8
"""The light's measure adds this many grey levels before it divides, since a ratio of dark values is mostly noise."""
_TO_YCC = np.array([[0.114, 0.587, 0.299], [-0.081, -0.419, 0.5], [0.5, -0.331, -0.169]], np.float32)
_SQUARE = np.ones((3, 3), np.uint8)


class Scene:
    """What a camera shows when no part is in view. `first` is one such frame."""

    def __init__(self, first: NDArray[Any], grid: Grid) -> None:
        self.grid = grid
        # A camera of over 8 bits may use any part of its range, so its scene is brought to a dark grey.
        self._scale = 1.0 if first.itemsize == 1 else 64 / max(float(first.mean()), 1e-9)
        self._first = self._previous = self.cells = self._shrunk(first)
        """`cells` is the latest frame on the grid, in BGR and in the scene's own light."""
        self._mean = self._first.copy()
        self._light = np.ones(3, np.float32)
        self._probes = np.random.default_rng(0).integers(0, grid.columns * grid.rows, _PROBES)
        self._free = np.ones(self._mean.shape[:2], np.uint8)
        """These cells had no part on or near them in the latest frame."""
        # Until later frames show what moves, any detail of the first one may.
        self._variance = 2 * _blurred(_detail(self._mean) ** 2, _TEXTURE_CELLS)
        self._frames = self._moving_frames = 0
        self._first_texture = _texture(self._first)
        self._first_weights = 1 / np.sqrt(self._first_texture + _noise(self._first))
        self._set_spread()

    @property
    def is_new(self) -> bool:
        """Whether the scene has seen too little movement to know its own spread."""
        return self._moving_frames <= _FIRST_FRAMES

    @property
    def has_moved(self) -> bool:
        """Whether the latest frame was learnt, and showed movement."""
        return self._previous is self.cells

    @property
    def has_a_busy_lane(self) -> bool:
        """Whether a band of an otherwise calm scene changes as strongly as an unbroken row of parts would."""
        variance = _blurred(self._variance[..., 0], 7)
        return bool((variance > _BUSY**2).mean() > 0.1 and (variance < _BUSY**2 / 2).mean() > 0.25)

    def find(self, pixels: NDArray[Any]) -> list[Box]:
        """Return the box, in cells, of each thing in a frame that is not part of the scene."""
        distances = self._distances(self._shrunk(pixels))
        sure = (distances > _SURE**2).view(np.uint8)
        solid = cv2.morphologyEx((distances > _LIKELY**2).view(np.uint8), cv2.MORPH_OPEN, _SQUARE)
        plain = np.bitwise_or(solid, sure)
        # A part that is much like the belt shows only in the mean over many cells. Plain cells would blur into gaps.
        rest = np.subtract(1, plain, dtype=np.float32)
        faint = _blurred(np.minimum(distances, _FAINT_MOST) * rest, _FAINT_CELLS) / (_blurred(rest, _FAINT_CELLS) + 0.1)
        # A thing needs a core. Thin lines and faint patches only join and extend the things that have one.
        cores, faint_cores = cv2.erode(sure, _SQUARE[:2, :2]) * solid > 0, cv2.erode(faint, _SQUARE) > _FAINT_CORE
        boxes = []
        if cores.any() or faint_cores.any():
            is_large, is_link = _faint_patches(faint * rest, rest)
            labels, stats = _patches((plain > 0) | is_large | is_link)
            found = stats[np.unique(labels[cores | (faint_cores & is_large)])]
            boxes = _joined([(x, y, x + w, y + h) for x, y, w, h, _ in found.tolist()])
        self._free = ((faint < _FAINT_CORE) & (cv2.dilate(solid, _SQUARE) == 0)).view(np.uint8)
        for left, top, right, bottom in boxes:
            self._free[max(0, top - 2) : bottom + 2, max(0, left - 2) : right + 2] = 0
        return boxes

    def learn(self) -> None:
        """Move the scene towards the latest frame, wherever that frame has no part."""
        self._frames += 1
        if not self.is_new and self._frames % _EVERY:
            return
        free, rate = self._free, _RATE
        # A belt that has stopped will move again, so only a frame in which something moves says what the spread is.
        if np.count_nonzero(cv2.absdiff(self.cells, self._previous)[..., 1] > _MOVED) > free.size / 200:
            self._previous, self._moving_frames = self.cells, self._moving_frames + 1
            rate = 1 / (self._moving_frames + 1) if self.is_new else _RATE
            # The tip of a part that is only just in view must not widen the spread by much.
            squares = np.minimum(cv2.transform(self.cells - self._mean, _TO_YCC) ** 2, (_SURE / self._weights) ** 2)
            cv2.accumulateWeighted(squares, self._variance, rate, free)
        cv2.accumulateWeighted(self.cells, self._mean, rate, free)
        if rate > _RATE or self._frames % (16 * _EVERY) == 0:
            self._set_spread()

    def learn_as_empty(self, pixels: NDArray[Any]) -> None:
        """Learn a frame that is known to hold no part."""
        self.find(pixels)
        self._free.fill(1)
        self.learn()

    def began_with_a_part(self) -> bool:
        """Return whether the latest frame shows that the first was not empty.

        Where a part has come into view, the outline of the change is an edge of the latest frame alone. Where a part
        has moved on, it is an edge of the first frame too.
        """
        spreads = cv2.transform(self.cells - self._first, _TO_YCC) * self._first_weights
        changed = (np.square(spreads).sum(2) > _LIKELY**2).view(np.uint8)
        count, labels = cv2.connectedComponents(cv2.morphologyEx(changed, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)))
        then, now = (cv2.morphologyEx(each, cv2.MORPH_GRADIENT, _SQUARE) for each in (self._first, self.cells))
        for label in range(1, count):
            area = (labels == label).view(np.uint8)
            outline = cv2.morphologyEx(area, cv2.MORPH_GRADIENT, _SQUARE)
            others = max(sum(cv2.mean(now, outline)), 1.5 * sum(cv2.mean(then)))
            if area.mean() < 0.5 and sum(cv2.mean(then, outline)) > 1.3 * others:
                return True
        return False

    def residuals(self, pixels: NDArray[Any], box: Box, size: tuple[int, int]) -> Planes:
        """Return how far a `box` of cells is from the scene, in spreads, at a finer `size`: [rows, columns, 3]."""
        left, top, right, bottom = self.grid.in_pixels(box)
        fine = self._as_colour(cv2.resize(pixels[top:bottom, left:right], size, interpolation=cv2.INTER_AREA))
        mean, weights = (
            cv2.resize(each[box[1] : box[3], box[0] : box[2]], size) for each in (self._mean, self._weights)
        )
        return np.asarray(cv2.transform(self._relit(fine, self._light) - mean, _TO_YCC) * weights, np.float32)

    def _shrunk(self, pixels: NDArray[Any]) -> Planes:
        """Return a frame's view on the grid."""
        (left, top, right, bottom), columns, rows = self.grid
        view = pixels[top:bottom, left:right]
        if right - left > _SAMPLES * columns:
            view = cv2.resize(view, (_SAMPLES * columns, _SAMPLES * rows), interpolation=cv2.INTER_NEAREST_EXACT)
        return self._as_colour(cv2.resize(view, (columns, rows), interpolation=cv2.INTER_AREA))

    def _as_colour(self, pixels: NDArray[Any]) -> Planes:
        planes = np.multiply(pixels, self._scale, dtype=np.float32)
        return np.asarray(planes if planes.ndim == 3 else cv2.cvtColor(planes, cv2.COLOR_GRAY2BGR), np.float32)

    @staticmethod
    def _relit(planes: Planes, light: Planes) -> Planes:
        """Return the planes as they would look in the scene's own light."""
        matrix = np.c_[np.diag(1 / light), _DARK / light - _DARK]
        return np.asarray(cv2.transform(planes, matrix), np.float32)

    def _distances(self, cells: Planes) -> Planes:
        """Set `cells` from a frame on the grid, and return each cell's squared distance from the scene, in spreads."""
        self._light = self._light_in(cells)
        self.cells = self._relit(cells, self._light)
        spreads = cv2.transform(self.cells - self._mean, _TO_YCC) * self._weights
        return np.asarray(cv2.transform(spreads * spreads, np.ones((1, 3))), np.float32)

    def _light_in(self, cells: Planes) -> Planes:
        """Return how many times as bright as the scene a frame is in each channel, from the cells that were free."""
        free = self._probes[self._free.take(self._probes) > 0]
        free = free if len(free) > 0.05 * _PROBES else self._probes
        now, mean, weights = (each.reshape(-1, 3).take(free, 0) for each in (cells, self._mean, self._weights))
        now, mean = now + _DARK, mean + _DARK
        # A part that has moved onto those cells shifts the median, so the light is measured again without it.
        rough = np.partition(now / mean, len(now) // 2, 0)[len(now) // 2]
        agrees = np.square((now / rough - mean) @ _TO_YCC.T * weights).sum(1) < _SURE**2
        is_sudden = np.abs(np.log(rough / self._light)).max() > np.log(_SUDDEN_LIGHT)
        if agrees.mean() < (0.8 if is_sudden else 0.2):
            return self._light
        return np.asarray(now[agrees].sum(0) / mean[agrees].sum(0), np.float32).clip(1 / _MOST_LIGHT, _MOST_LIGHT)

    def _set_spread(self) -> None:
        """Set each cell's weights, which are 1 over its spread.

        The spread also allows for any texture in the mean, since that texture moves when a belt starts. It is never
        under the first frame's own, since the first frames of a slow belt show each cell too little of it.
        """
        variance = np.maximum(_blurred(self._variance, 7), np.maximum(_texture(self._mean), self._first_texture / 2))
        self._weights: Planes = np.reciprocal(np.sqrt(variance + _noise(self._mean)))


def _faint_patches(faint: Planes, rest: Planes) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the cells of the large faint patches, and of the small ones that may belong to a plainer part."""
    labels, stats = _patches(faint > _FAINT_REACH)
    areas, cored = stats[:, cv2.CC_STAT_AREA], np.bincount(labels[faint > _FAINT_CORE], minlength=len(stats)) > 0
    near_plain = np.bincount(labels.ravel(), 1 - _blurred(rest, _FAINT_CELLS).ravel())
    # A patch that the edge of the view cuts off may be much larger than it looks.
    is_cut_off = np.isin(np.arange(len(stats)), np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    is_large, is_link = areas >= _FAINT_AREA, cored & (is_cut_off | (near_plain > _ENCLOSED * areas))
    is_large[0] = False
    return is_large[labels], is_link[labels]


def _patches(mask: NDArray[np.bool_]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return each cell's patch, with 0 for none, and each patch's left, top, width, height and area."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return np.asarray(labels, np.int32), np.asarray(stats, np.int32)


def _texture(cells: Planes) -> Planes:
    """Return the variance that the cells would show if they moved. Edges and thin lines are left out of it."""
    quarters = np.abs(4 * _detail(cells)).clip(0, 255).astype(np.uint8)
    return np.asarray(2 * (cv2.medianBlur(quarters, _TEXTURE_CELLS) * (1.48 / 4)) ** 2, np.float32)


def _noise(cells: Planes) -> Planes:
    """Return the least variance of each cell."""
    return np.asarray((np.array(_NOISE) * (1 + _NOISE_SHARE / _NOISE[0] * cells[..., 1:2])) ** 2, np.float32)


def _detail(cells: Planes) -> Planes:
    """Return what is left of the cells' brightness and colour once large, even areas are taken away."""
    even = cv2.medianBlur(cells.round().clip(0, 255).astype(np.uint8), _TEXTURE_CELLS)
    return np.asarray(cv2.transform(cells - even, _TO_YCC), np.float32)


def _blurred(planes: Planes, side: int) -> Planes:
    return np.asarray(cv2.blur(planes, (side, side)), np.float32)


def _joined(boxes: list[Box]) -> list[Box]:
    """Merge the boxes that overlap, since no picture of one could leave out the other."""
    joined: list[Box] = []
    for box in boxes:
        while met := [other for other in joined if overlap(box, other) > 0]:
            joined, box = [other for other in joined if other not in met], union([box, *met])
        joined.append(box)
    return joined
