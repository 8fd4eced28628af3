"""The rotations and zooms under which images are compared in the search for look-alikes."""

from functools import cache

import numpy as np
from scipy.sparse import csr_array

from kcnn.likeness import SIDE, Floats

_DEGREES = [sign * 5.6 * step for step in range(1, 9) for sign in (1, -1)]
"""The steps are small enough because a match survives a rotation of 3°. Reflections supply the quarter turns."""
_ZOOMS = [1.08, 1.17, 1.26, 1.36]
WARPS = [(degrees, 1.0) for degrees in _DEGREES] + [(0.0, zoom) for zoom in _ZOOMS]


def warped(details: Floats, aspect: float) -> Floats:
    """Return each of `details` [n, SIDE, SIDE] under every warp, [n, warps, SIDE, SIDE]. `aspect` is width / height."""
    return np.asarray(_matrix(aspect) @ details.reshape(len(details), -1).T).T.reshape(len(details), -1, SIDE, SIDE)


@cache
def _matrix(aspect: float) -> csr_array:
    """Return the sparse matrix that applies every warp by bilinear interpolation, with zero outside the image."""
    middle, count = (SIDE - 1) / 2, len(WARPS) * SIDE**2
    y, x = np.mgrid[:SIDE, :SIDE].reshape(2, -1) - middle
    places = np.concatenate([(x * aspect + 1j * y) * np.exp(1j * np.radians(turn)) / zoom for turn, zoom in WARPS])
    source = np.stack([places.imag, places.real / aspect]) + middle
    corners = np.floor(source).astype(np.int64) + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[..., None]
    weights = (1 - np.abs(corners - source)).prod(1) * ((corners >= 0) & (corners < SIDE)).all(1)
    columns = corners.clip(0, SIDE - 1).transpose(0, 2, 1) @ [SIDE, 1]
    entries = weights.ravel().astype(np.float32), (np.tile(np.arange(count), 4), columns.ravel())
    return csr_array(entries, shape=(count, SIDE**2))
