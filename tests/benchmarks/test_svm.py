"""The baselines' fast paths against slow, obvious ones."""

import cv2
import numpy as np
import pytest
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from benchmarks.latency import svm_features as spm
from benchmarks.latency.svm import SIFT, Svm
from benchmarks.latency.svm_training import train


def stripes(angle, rng, size=(48, 56)):
    """A JPEG of noisy stripes."""
    y, x = np.indices(size)
    wave = np.sin((x * np.cos(angle) + y * np.sin(angle)) / 2 + rng.uniform(0, 6))
    return cv2.imencode(".jpg", (128 + 60 * wave + rng.normal(0, 10, size)).astype(np.uint8))[1].tobytes()


def slow_sift(grey):
    padded = np.pad(grey.astype(float), 1, mode="reflect")
    across, down = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    angle = np.arctan2(down, across)[..., None] / (np.pi / 4)
    planes = np.hypot(across, down)[..., None] * np.maximum(0, 1 - np.abs((angle - np.arange(8) + 4) % 8 - 4))
    y, x = np.indices(grey.shape) + 0.5
    descriptors = np.zeros((grey.shape[0] // 8 - 1, grey.shape[1] // 8 - 1, 4, 4, 8))
    for row, column, j, i in np.ndindex(descriptors.shape[:4]):
        centre_y, centre_x = 8 * row + 4 * i + 2, 8 * column + 4 * j + 2
        weight = np.maximum(0, 1 - np.abs(y - centre_y) / 4) * np.maximum(0, 1 - np.abs(x - centre_x) / 4)
        descriptors[row, column, j, i] = np.tensordot(weight, planes)
    descriptors = descriptors.reshape(*descriptors.shape[:2], 128)
    length = np.linalg.norm(descriptors, axis=2, keepdims=True)
    clipped = np.minimum(descriptors / length, 0.2)
    return clipped / np.linalg.norm(clipped, axis=2, keepdims=True) * np.minimum(length / spm.STRONG, 1)


@pytest.mark.parametrize("contrast", [3, 256])
def test_dense_sift(contrast):
    grey = np.random.default_rng(0).integers(0, contrast, (32, 40), np.uint8)
    np.testing.assert_allclose(spm.dense_sift(grey), slow_sift(grey), atol=2e-3)


def test_opencv_describes_a_16_pixel_window():
    """Beyond the reach of its interpolation and blur, nothing counts; 7 pixels from the centre, it does."""
    grey = np.random.default_rng(0).integers(0, 256, (96, 96), np.uint8)

    def centre_with_blank_beyond(radius):
        kept = np.full_like(grey, 128)
        window = slice(48 - radius, 49 + radius)
        kept[window, window] = grey[window, window]
        return spm.opencv_sift(kept)[5, 5]

    whole = spm.opencv_sift(grey)[5, 5]
    assert np.linalg.norm(centre_with_blank_beyond(17) - whole) < 0.01
    assert np.linalg.norm(centre_with_blank_beyond(6) - whole) > 0.1


def test_pyramid():
    rng = np.random.default_rng(0)
    descriptors, words = rng.random((8, 12, 6), np.float32), rng.random((5, 6), np.float32)
    nearest = np.linalg.norm(descriptors[:, :, None] - words, axis=3).argmin(2)
    expected = [
        weight * np.bincount(cell.ravel(), minlength=5) / nearest.size
        for side, weight in ((1, 0.25), (2, 0.25), (4, 0.5))
        for band in np.split(nearest, side)
        for cell in np.split(band, side, axis=1)
    ]
    np.testing.assert_allclose(spm.pyramid(descriptors, words) / spm.SCALE, np.concatenate(expected), atol=1e-5)


def test_kernel_rows():
    rng = np.random.default_rng(0)
    pyramids = np.rint(rng.dirichlet(np.full(4200, 0.05), 7) * spm.SCALE).astype(np.uint16)
    expected = [sum(map(min, pyramids[0].tolist(), other.tolist())) / spm.SCALE for other in pyramids]
    np.testing.assert_allclose(spm.sparse_row(pyramids[0], pyramids.T.copy()), expected, rtol=1e-6)
    np.testing.assert_allclose(spm.dense_row(pyramids[0], pyramids.astype(np.float32)), expected, rtol=1e-6)


@pytest.mark.parametrize("kind", ["stock", "tuned"])
def test_the_svm_is_scikit_learns(tmp_path, kind):
    rng = np.random.default_rng(0)
    training, test = ([(stripes(angle, rng), f"{angle}") for angle in (0, 1, 2) * count] for count in (6, 3))
    train(kind, training).save(tmp_path / "svm.npz")
    svm = Svm.load(tmp_path / "svm.npz")
    assert [svm.predict(data) for data, _ in test] == [label for _, label in test]

    def pyramids(examples):
        return np.array([spm.pyramid(SIFT[kind](spm.decode(data)), svm.words) for data, _ in examples])

    known = pyramids(training)
    gram, rows = (np.minimum(part[:, None], known).sum(2) / spm.SCALE for part in (known, pyramids(test)))
    reference = OneVsRestClassifier(SVC(C=svm.c, kernel="precomputed")).fit(gram, [label for _, label in training])
    for images in ([data for data, _ in test], [spm.decode(data) for data, _ in test]):
        np.testing.assert_allclose(list(map(svm.margins, images)), reference.decision_function(rows), atol=2e-3)
    assert svm.resized(40).table.size == 40 * 21 * spm.WORDS
    assert svm.resized(36).predict(test[0][0]) == test[0][1]
