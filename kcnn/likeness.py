"""Short signatures of images, which tell a copy or a look-alike of a known image from a new image.

A signature has one bit for each of 512 spatial frequencies, set if that frequency is stronger than its neighbours. A
shift or a change of light leaves most bits unchanged, and a reflection or a quarter turn only reorders the bits. The
image cannot be rebuilt from its signature, because the phases, which say where things are, are dropped.
"""

import hashlib
from functools import cache

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

SIDE = 48
"""Images are shrunk to this many pixels a side before they are compared."""
_BAND = 16
"""The number of frequencies that are used along each axis."""
_BITS = 2 * _BAND**2
_HASH_BYTES = 8
BYTES = _BITS // 8 + _HASH_BYTES
"""The length of a signature: its bits, followed by a hash of the pixels."""
NEAR = 0.35
"""The distance under which two images show the same scene. Unrelated images are about 0.46 apart."""
_CLEARANCE = 0.85
"""A look-alike must be nearer to a known image than this share of that image's distance to any different one.

On ten data sets, this finds over 80% of shifted and relit copies, and takes at most 5% of new images for copies.
"""
_BLOCK = 256
"""Images are handled this many at a time, to bound memory."""
_PLACES = (np.arange(SIDE) + 0.5) / SIDE
FADE = np.minimum(1, 4 * np.minimum(_PLACES, 1 - _PLACES)).astype(np.float32)
"""A window that fades the image's edges, where a shift brings new things into view."""
_WAVES = (FADE * np.exp(2j * np.pi * np.arange(1, _BAND + 1)[:, None] * _PLACES)).astype(np.complex64)


def signatures(pixels: Bytes) -> Bytes:
    """Return the signatures [n, BYTES] of images [n, H, W, C] of any size."""
    found = np.empty((len(pixels), BYTES), np.uint8)
    for start in range(0, len(pixels), _BLOCK):
        rows = slice(start, start + _BLOCK)
        found[rows, :-_HASH_BYTES] = np.packbits(spectra(details(pixels[rows])).reshape(-1, _BITS) > 0, axis=1)
    for row, image in zip(found, pixels, strict=True):
        row[-_HASH_BYTES:] = np.frombuffer(pixel_hash(image), np.uint8)
    return found


def pixel_hash(image: Bytes) -> bytes:
    """Return the 8-byte hash by which exact copies of an image are recognised."""
    return hashlib.blake2b(image.tobytes(), digest_size=_HASH_BYTES).digest()


def distances(new: Bytes, known: Bytes) -> Floats:
    """Return the share of bits in which each pair of signatures differs [n, m], under the pair's best reflection."""
    others = _bits_as_signs(known).reshape(len(known), _BITS).T
    best = np.max([view.reshape(len(new), _BITS) @ others for view in reflections(_bits_as_signs(new))], axis=0)
    return np.asarray((1 - best / _BITS) / 2, np.float32)


def record(known: Bytes, units: NDArray[np.int64]) -> Bytes:
    """Return each signature followed by its radius: the number of bits within which another is its look-alike.

    The result is [m, BYTES + 1]. Rows with different `units` show different things. Under a fixed camera, different
    things look similar, so the radius is small.
    """
    radius = np.empty(len(known), np.uint8)
    for start in range(0, len(known), _BLOCK):
        rows = slice(start, start + _BLOCK)
        nearest = distances(known[rows], known).min(1, where=units[rows, None] != units, initial=1)
        radius[rows] = np.minimum(NEAR, _CLEARANCE * nearest) * _BITS
    return np.column_stack([known, radius])


def alike(new: Bytes, recorded: Bytes) -> NDArray[np.bool_]:
    """Return whether each new signature belongs to a copy or a look-alike of an image in the result of `record`."""
    return twins(new, recorded) >= 0


def twins(new: Bytes, recorded: Bytes) -> NDArray[np.int64]:
    """Return for each new signature the nearest row of `recorded` that it is a copy or a look-alike of, or -1."""
    # A small radius means that different things share much of the picture, such as a fixed camera's background. Few
    # bits then tell them apart, and more of them come near by chance, so the radius shrinks further.
    radius = recorded[:, BYTES] / _BITS
    radius *= np.sqrt(radius / NEAR)
    found = np.full(len(new), -1)
    for start in range(0, len(new) if len(recorded) else 0, _BLOCK):
        rows = slice(start, start + _BLOCK)
        apart = np.where(_hashes(new[rows])[:, None] == _hashes(recorded), -1, distances(new[rows], recorded))
        within = apart < radius
        found[rows] = np.where(within.any(1), np.where(within, apart, 1).argmin(1), -1)
    return found


def details(pixels: Bytes) -> Floats:
    """Return small grey copies [n, SIDE, SIDE] of the images, with shading removed and local contrast normalised."""
    count, height, width, channels = pixels.shape
    down, across = _resize_matrix(height), np.repeat(_resize_matrix(width), channels, axis=1) / channels
    grey = np.empty((count, SIDE, SIDE), np.float32)
    for row, image in enumerate(pixels):
        grey[row] = down @ image.reshape(height, -1).astype(np.float32) @ across.T
    near, far = _blur_matrix(SIDE, 2), _blur_matrix(SIDE, 4)
    fine = grey - near @ grey @ near.T
    contrast = far @ np.abs(fine) @ far.T
    return np.asarray(fine / (contrast + contrast.mean((1, 2), keepdims=True) / 2 + 0.1))


def spectra(detail: Floats) -> Floats:
    """Return how much stronger each frequency is than its neighbours, for images from `details`.

    The result is [n, 2, _BAND, _BAND]. Its second axis holds the two quadrants of the spectrum that mirroring swaps.
    """
    rows = _WAVES @ detail
    strength = np.sqrt(np.abs(np.stack([rows @ _WAVES.T, rows @ _WAVES.conj().T], axis=1)))
    around = _blur_matrix(_BAND, 1.5)
    return np.asarray(strength - around @ strength @ around.T, np.float32)


def reflections(spectrum: Floats) -> list[Floats]:
    """Return the `spectra` of the images unchanged, mirrored, transposed and turned. A half turn changes nothing."""
    return [spectrum, spectrum[:, ::-1], spectrum.swapaxes(2, 3), spectrum[:, ::-1].swapaxes(2, 3)]


def _bits_as_signs(found: Bytes) -> Floats:
    """Unpack the bits of signatures into -1 and 1, in the shape of `spectra`."""
    bits = np.unpackbits(found[:, : _BITS // 8], axis=1).reshape(-1, 2, _BAND, _BAND)
    return np.asarray(bits.astype(np.float32) * 2 - 1)


def _hashes(found: Bytes) -> NDArray[np.uint64]:
    """Return the pixel hash at the end of each signature."""
    return np.ascontiguousarray(found[:, BYTES - _HASH_BYTES : BYTES]).view(np.uint64)[:, 0]


@cache
def _resize_matrix(length: int) -> Floats:
    """Return the matrix [SIDE, length] that resizes one axis of an image with a triangle filter."""
    offsets = (np.arange(SIDE)[:, None] + 0.5) * length / SIDE - np.arange(length) - 0.5
    return _normalise_rows(np.maximum(0, 1 - np.abs(offsets) / max(1, length / SIDE)))


@cache
def _blur_matrix(length: int, sigma: float) -> Floats:
    """Return the matrix [length, length] that applies a Gaussian blur along one axis."""
    return _normalise_rows(np.exp(-0.5 * ((np.arange(length)[:, None] - np.arange(length)) / sigma) ** 2).round(6))


def _normalise_rows(weights: NDArray[np.float64]) -> Floats:
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)
