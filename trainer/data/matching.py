"""Finding the images that show one object, by their pixels: shifted, relit, mirrored and turned copies, and bursts.

The spectra of `kcnn.likeness` propose pairs, and phase correlation scores them. A high score alone proves nothing,
since all round cells match fairly well, and so do all frames of a fixed camera. A look-alike's score must be well above
the image's ordinary score, which is its score against images that are only broadly similar.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from kcnn import likeness
from kcnn.likeness import SIDE, Floats
from kcnn.trainer.data.targets import Indices
from kcnn.trainer.data.warps import warped

UNRELATED = 0.11
"""Two unrelated photos score about this much. A shifted, relit copy scores 0.6 to 0.85."""
MARGIN = 0.25
"""A look-alike scores this much above the ordinary score. The best of 1,000 other blood cells is up to 0.2 above."""
_SAME_SCENE = 0.75
"""The minimum score under a fixed camera, where two parts match fairly well just by hiding the same background."""
_SHORTLIST = 32
_NEAR = 6
_FAR = np.array([0.02, 0.06, 0.2, 0.5, 0.9])
"""An image is also compared with those at these quantiles of dissimilarity, so that some lie outside a long burst."""
_ANCHORS = 256
_MOST_WARPED = 1024
"""Only about this many images are also tried turned and zoomed, which takes five times as long."""
_BLOCK = 128
_SCALE = 24


class Details(NamedTuple):
    """Small high-passed copies of a set of images, from `likeness.details`, which can be scored against each other."""

    values: NDArray[np.int8]
    band: float
    """The highest frequency that the images are large enough to hold."""
    aspect: float
    """The images' width divided by their height."""

    @classmethod
    def of(cls, pixels: NDArray[np.uint8]) -> Self:
        """Compute the details of the images `pixels` [m, H, W, C]."""
        values = np.empty((len(pixels), SIDE, SIDE), np.int8)
        for start in range(0, len(pixels), _BLOCK):
            values[start : start + _BLOCK] = _to_int8(_SCALE * likeness.details(pixels[start : start + _BLOCK]))
        return cls(values, min(22, max(pixels.shape[1:3]) / 2), pixels.shape[2] / pixels.shape[1])

    def take(self, rows: Indices) -> Self:
        return self._replace(values=self.values[rows])

    def without_background(self) -> Self | None:
        """Subtract the scene that most images share. Return None if that scene has under a third of their energy."""
        sample = self.values[:: 1 + len(self.values) // _ANCHORS].astype(np.float32)
        shared = np.median(sample, axis=0)
        if 3 * np.square(shared).mean() <= np.square(sample).mean():
            return None
        return self._replace(values=np.stack([_to_int8(image - shared) for image in self.values]))

    def scores(self, first: Indices, second: Indices) -> Floats:
        """Return how well each row of `first` [n] matches its rows in `second` [n, k], at the best shift and flip."""
        return self.scores_of(self.values[first].astype(np.float32), second)

    def scores_of(self, own: Floats, second: Indices) -> Floats:
        """Return `scores` [n, k] for detail images `own` [n, SIDE, SIDE] that need not be in this set."""
        others = self.values[second.ravel()].astype(np.float32)
        spectra, views = (
            likeness.spectra(others).reshape(*second.shape, -1),
            likeness.reflections(likeness.spectra(own)),
        )
        view = (spectra @ np.stack([each.reshape(len(own), -1) for each in views], axis=2)).argmax(2)
        turned = own.swapaxes(1, 2)
        own_waves = self._whitened(np.stack([own, own[..., ::-1], turned, turned[:, ::-1]], axis=1))
        chosen = own_waves[np.arange(len(own))[:, None], view].reshape(len(others), SIDE, -1)
        waves = self._whitened(others)
        return np.maximum(_correlation_peaks(chosen * waves), _correlation_peaks(chosen * waves.conj())).reshape(
            second.shape
        )

    def _whitened(self, images: Floats) -> NDArray[np.complex64]:
        """Return spectra of unit energy in which all frequencies count about the same, so no long edge dominates."""
        radius = np.hypot(fft.fftfreq(SIDE)[:, None], fft.rfftfreq(SIDE)) * SIDE
        inside = (radius > 1.5) & (radius <= self.band)
        waves = fft.rfft2(images * np.outer(likeness.FADE, likeness.FADE)) * inside
        size = np.abs(waves)
        gain = 1 / (size + size.sum((-2, -1), keepdims=True) * (0.1 / int(inside.sum())) + 1e-3)
        energy = 2 * np.square(size * gain).sum((-2, -1), keepdims=True)
        return np.asarray(waves * (gain * SIDE / np.sqrt(energy + 1e-3)))


def look_alikes(details: Details, sought: Indices) -> Indices:
    """Return pairs of rows [count, 2], best first, that link each `sought` row to its look-alikes, transitively."""
    if len(details.values) < 3:
        return np.zeros((0, 2), np.int64)
    if rest := details.without_background():
        return np.concatenate([_links(rest, sought), _links(details, sought, _SAME_SCENE)])
    return _links(details, sought)


def _links(details: Details, sought: Indices, least: float = 0) -> Indices:
    """Return the pairs for `look_alikes` from one version of the details. Each scores at least `least`."""
    count = len(details.values)
    keys = np.concatenate([_search_keys(details.values[start : start + _BLOCK]) for start in range(0, count, _BLOCK)])
    keys -= (centre := keys.mean(0))
    keys /= np.linalg.norm(keys, axis=1, keepdims=True) + 1e-6
    anchors = np.random.default_rng(0).permutation(count)[:_ANCHORS]
    thresholds, pairs, scores = np.full(count, np.nan), [np.zeros((0, 2), np.int64)], [np.zeros(0, np.float32)]
    while len(sought):
        begun = len(pairs)
        for rows in np.array_split(sought, -(-len(sought) // _BLOCK)):
            others, found = np.zeros((len(rows), 0), np.int64), np.zeros((len(rows), 0), np.float32)
            if np.isfinite(thresholds).sum() < _MOST_WARPED:
                others, found = _warped_matches(details, keys, centre, rows)
            candidates = _candidates(keys, rows, anchors)
            thresholds[rows], straight = _thresholds_and_scores(details, rows, candidates, found.max(1, initial=0))
            others, found = np.c_[candidates, others], np.c_[straight, found]
            at = np.nonzero(found >= thresholds[rows, None].clip(least))
            pairs.append(np.column_stack([rows[at[0]], others[at]]))
            scores.append(found[at])
        reached = np.unique(np.concatenate(pairs[begun:]))
        sought = reached[np.isnan(thresholds[reached])]
    links, strengths = np.concatenate(pairs), np.concatenate(scores)
    order = np.argsort(-strengths, kind="stable")
    return np.asarray(links[order[strengths[order] >= thresholds[links[order, 1]]]])


def _candidates(keys: Floats, rows: Indices, anchors: Indices) -> Indices:
    """Return the rows [n, k] to score each row against: its nearest, two broadly similar ones, then the `_FAR` ones."""
    length = int(np.clip(len(keys) // 6, min(_NEAR + 2, len(keys) - 1), _SHORTLIST))
    alike = keys[rows] @ keys.T
    alike[np.arange(len(rows)), rows] = -2
    near = np.argpartition(alike, -length, axis=1)[:, -length:]
    near = np.take_along_axis(near, np.argsort(-np.take_along_axis(alike, near, 1), axis=1), 1)
    far = anchors[np.argsort(-alike[:, anchors], axis=1)[:, (_FAR * (len(anchors) - 1)).astype(int)]]
    return np.column_stack([near[:, np.r_[np.arange(_NEAR) % length, -2, -1]], far])


def _warped_matches(details: Details, keys: Floats, centre: Floats, rows: Indices) -> tuple[Indices, Floats]:
    """Return the nearest other image [n, 4] under each row's four best warps, and the scores [n, 4] of those pairs."""
    views, each = warped(details.values[rows].astype(np.float32), details.aspect), np.arange(len(rows))
    nearest, alike = np.zeros(views.shape[:2], np.int64), np.zeros(views.shape[:2])
    for warp in range(views.shape[1]):
        own = _search_keys(views[:, warp]) - centre
        products = own @ keys.T
        products[each, rows] = -np.inf
        nearest[:, warp], alike[:, warp] = products.argmax(1), products.max(1) / (np.linalg.norm(own, axis=1) + 1e-6)
    best = each[:, None], np.argsort(-alike, axis=1)[:, :4]
    scores = details.scores_of(views[best].reshape(-1, SIDE, SIDE), nearest[best].reshape(-1, 1))
    return nearest[best], scores.reshape(len(rows), -1)


def _thresholds_and_scores(
    details: Details, rows: Indices, others: Indices, best_warped: Floats
) -> tuple[Floats, Floats]:
    """Return the score [n] that a look-alike of each row must reach, and the scores [n, k] of `others`."""
    scores = np.zeros(others.shape, np.float32)
    scores[:, :3] = details.scores(rows, others[:, :3])
    if (promising := np.maximum(scores.max(1), best_warped) >= UNRELATED + MARGIN).any():
        scores[promising, 3:] = details.scores(rows[promising], others[promising, 3:])
    ordinary = scores[:, _NEAR : _NEAR + 2].max(1)
    ranked = np.sort(scores, axis=1)
    below_a_gap = ranked[:, :-1].min(1, where=np.diff(ranked) > 1.2 * MARGIN, initial=1)
    return np.maximum(UNRELATED, np.minimum(ordinary, below_a_gap)) + MARGIN, scores


def _search_keys(values: NDArray[np.int8] | Floats) -> Floats:
    """Return vectors [n, d] for finding neighbours: spectra that are the same for every reflection of an image."""
    folded = np.sum(likeness.reflections(likeness.spectra(values.astype(np.float32))), axis=0)[:, 0]
    return np.asarray(folded[:, *np.triu_indices(folded.shape[1])])


def _correlation_peaks(products: NDArray[np.complex64]) -> Floats:
    """Return the height of each correlation's peak, interpolated between pixels by a parabola along each axis."""
    surfaces, each = fft.irfft2(products, (SIDE, SIDE)), np.arange(len(products))
    y, x = np.divmod(surfaces.reshape(len(each), -1).argmax(1), SIDE)
    top = surfaces[each, y, x]
    before = np.stack([surfaces[each, y - 1, x], surfaces[each, y, x - 1]])
    after = np.stack([surfaces[each, (y + 1) % SIDE, x], surfaces[each, y, (x + 1) % SIDE]])
    return np.asarray(top + (np.square(before - after) / (8 * (2 * top - before - after) + 1e-6)).sum(0))


def _to_int8(values: Floats) -> NDArray[np.int8]:
    return values.round().clip(-127, 127).astype(np.int8)
