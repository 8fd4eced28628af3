"""Signatures of images, which tell a copy or a look-alike from a new image, and from which none can be rebuilt.

A signature has one bit for each of 512 spatial frequencies: whether the image has more of it than of those around it.
A shift or a change of light leaves most bits alone, and a reflection or a quarter turn only reorders them. Where things
are in the image lies in the phases, which are dropped.
"""

import hashlib
from functools import cache

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

SIDE = 48
_BAND = 16
_BITS = 2 * _BAND**2
_HASH = 8
BYTES = _BITS // 8 + _HASH
"""Of a signature: its bits, then a hash of the pixels."""
NEAR = 0.35
"""The distance under which two images show the same scene. Unrelated ones are about 0.46 apart."""
_CLEARANCE = 0.85
"""A look-alike is nearer than this share of the distance to any different image.

On ten sets, that finds over 80% of shifted and relit copies, and takes at most 3% of new images for one.
"""
_BLOCK = 256
_PLACES = (np.arange(SIDE) + 0.5) / SIDE
FADE = np.minimum(1, 4 * np.minimum(_PLACES, 1 - _PLACES)).astype(np.float32)
"""Fades the edges, where a shift brings in new things."""
_WAVES = (FADE * np.exp(2j * np.pi * np.arange(1, _BAND + 1)[:, None] * _PLACES)).astype(np.complex64)


def signatures(pixels: Bytes) -> Bytes:
    """[n, BYTES], of images [n, H, W, C] of any size."""
    found = np.empty((len(pixels), BYTES), np.uint8)
    for start in range(0, len(pixels), _BLOCK):
        rows = slice(start, start + _BLOCK)
        found[rows, :-_HASH] = np.packbits(spectra(details(pixels[rows])).reshape(-1, _BITS) > 0, axis=1)
    for row, image in zip(found, pixels, strict=True):
        row[-_HASH:] = np.frombuffer(pixel_hash(image), np.uint8)
    return found


def pixel_hash(image: Bytes) -> bytes:
    """Return the 8-byte hash by which exact copies of an image are recognised."""
    return hashlib.blake2b(image.tobytes(), digest_size=_HASH).digest()


def distances(new: Bytes, known: Bytes) -> Floats:
    """[n, m]: the share of bits in which signatures differ, under the reflection that suits each pair best."""
    others = _signs(known).reshape(len(known), _BITS).T
    best = np.max([view.reshape(len(new), _BITS) @ others for view in reflections(_signs(new))], axis=0)
    return np.asarray((1 - best / _BITS) / 2, np.float32)


def record(known: Bytes, units: NDArray[np.int64]) -> Bytes:
    """[m, BYTES + 1]: each signature, and within how many bits another is its look-alike.

    Rows with different `units` show different things. Under a fixed camera those are close, so the reach is short.
    """
    reach = np.empty(len(known), np.uint8)
    for start in range(0, len(known), _BLOCK):
        rows = slice(start, start + _BLOCK)
        nearest = distances(known[rows], known).min(1, where=units[rows, None] != units, initial=1)
        reach[rows] = np.minimum(NEAR, _CLEARANCE * nearest) * _BITS
    return np.column_stack([known, reach])


def alike(new: Bytes, recorded: Bytes) -> NDArray[np.bool_]:
    """[n]: whether each signature is that of a copy or a look-alike of an image in a `record`."""
    found = np.isin(_hashes(new), _hashes(recorded))
    for start in range(0, len(new), _BLOCK):
        rows = slice(start, start + _BLOCK)
        found[rows] |= (distances(new[rows], recorded) * _BITS < recorded[:, BYTES]).any(1)
    return found


def details(pixels: Bytes) -> Floats:
    """[n, SIDE, SIDE]: small grey copies, less their shading and with their contrast evened out."""
    count, height, width, channels = pixels.shape
    down, across = _shrinking(height), np.repeat(_shrinking(width), channels, axis=1) / channels
    grey = np.empty((count, SIDE, SIDE), np.float32)
    for row, image in enumerate(pixels):
        grey[row] = down @ image.reshape(height, -1).astype(np.float32) @ across.T
    near, far = _blur(SIDE, 2), _blur(SIDE, 4)
    fine = grey - near @ grey @ near.T
    contrast = far @ np.abs(fine) @ far.T
    return np.asarray(fine / (contrast + contrast.mean((1, 2), keepdims=True) / 2 + 0.1))


def spectra(detail: Floats) -> Floats:
    """[n, 2, _BAND, _BAND]: how far each frequency stands out, in the two quadrants that a mirror swaps."""
    rows = _WAVES @ detail
    strength = np.sqrt(np.abs(np.stack([rows @ _WAVES.T, rows @ _WAVES.conj().T], axis=1)))
    around = _blur(_BAND, 1.5)
    return np.asarray(strength - around @ strength @ around.T, np.float32)


def reflections(spectrum: Floats) -> list[Floats]:
    """`spectra` of the images as they are, mirrored, transposed and turned. A half turn changes nothing."""
    return [spectrum, spectrum[:, ::-1], spectrum.swapaxes(2, 3), spectrum[:, ::-1].swapaxes(2, 3)]


def _signs(found: Bytes) -> Floats:
    bits = np.unpackbits(found[:, : _BITS // 8], axis=1).reshape(-1, 2, _BAND, _BAND)
    return np.asarray(bits.astype(np.float32) * 2 - 1)


def _hashes(found: Bytes) -> NDArray[np.uint64]:
    return np.ascontiguousarray(found[:, BYTES - _HASH : BYTES]).view(np.uint64)[:, 0]


@cache
def _shrinking(length: int) -> Floats:
    offsets = (np.arange(SIDE)[:, None] + 0.5) * length / SIDE - np.arange(length) - 0.5
    return _averages(np.maximum(0, 1 - np.abs(offsets) / max(1, length / SIDE)))


@cache
def _blur(length: int, sigma: float) -> Floats:
    return _averages(np.exp(-0.5 * ((np.arange(length)[:, None] - np.arange(length)) / sigma) ** 2).round(6))


def _averages(weights: NDArray[np.float64]) -> Floats:
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)
