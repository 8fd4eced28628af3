"""The kernels' own classifier, and their weights."""

import numpy as np
import pytest
import torch

from kcnn.trainer.head import balancing
from kcnn.trainer.priors import regression


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)[:, None]


def ridge(gram, targets, known, rows):
    """Outputs for `rows`. The noise of a class grows with its size, so that each class counts the same."""
    sizes = np.bincount(targets[targets >= 0])
    noise = regression.NOISE * sizes[targets[known]] / np.median(sizes)
    return gram[rows][:, known] @ np.linalg.solve(
        gram[known][:, known] + np.diag(noise), np.eye(3)[targets[known]] - 1 / 3
    )


def test_the_classifier_and_its_accuracy_match_refitting_without_each_image():
    truth, random = np.tile([0, 0, 0, 1, 1, 2], 8), np.random.default_rng(0)
    factors = [unit(np.eye(3, 6)[truth] + random.normal(0, 0.8, (48, 6))) for _ in range(2)]
    gram = 1 + sum(weight * u[:, 0] @ u[:, 0].T for weight, u in zip((0.7, 0.3), factors, strict=True)).astype(float)
    known, pool = np.arange(36), np.arange(36, 48)
    targets = np.r_[truth[known], [-1] * 12]
    classifier = regression.fit_classifier(factors, (0.7, 0.3), targets, classes=4)

    left_out = np.concatenate([ridge(gram, targets, known[known != i], [i]) for i in known])
    shift = balancing.offsets(torch.tensor(left_out), torch.eye(3)[truth[known]], np.bincount(truth[known])).numpy()
    assert shift[2] > 0  # The last class has a third of the labels of the first.
    right = (left_out + shift).argmax(1) == truth[known]
    slow = np.mean([right[truth[known] == k].mean() for k in range(3)])
    assert 0.4 < slow < 1
    assert classifier.accuracy == pytest.approx(slow)

    logits, outputs = classifier.logits(factors, pool), ridge(gram, targets, known, pool) + shift
    scale = float(logits[:, :3].norm()) / np.linalg.norm(outputs)
    np.testing.assert_allclose(logits[:, :3] / scale, outputs, atol=1e-4)
    assert torch.softmax(logits, 1)[:, 3].max() < 1e-9  # The class that has no label.


def test_kernels_that_each_know_half_are_combined_and_noise_is_left_out():
    targets = np.arange(80) % 4
    halves = [unit(np.eye(2)[half]) for half in (targets // 2, targets % 2)]
    factors = [*halves, unit(np.random.default_rng(0).normal(size=(80, 20)))]
    weights = regression.weigh(factors, targets)
    assert sum(weights) == pytest.approx(1)
    assert min(weights[:2]) > 4 * weights[2]
    assert max(regression.fit_classifier([u], [1], targets, 4).accuracy for u in factors) <= 0.5


def test_copies_make_no_kernel_look_good_once_they_are_one_group():
    random, units = np.random.default_rng(0), np.arange(90) // 3
    targets = units % 2
    noise, weak = (
        unit(random.normal(size=(30, 200))[units]),
        unit(np.eye(2, 4)[targets] + random.normal(0, 0.5, (90, 4))),
    )
    assert regression.fit_classifier([noise], [1], targets, 2).accuracy == pytest.approx(1)
    assert regression.fit_classifier([noise], [1], targets, 2, units).accuracy < 0.7
    assert regression.weigh([noise, weak], targets)[0] > 0.5 > regression.weigh([noise, weak], targets, units)[0]


def test_a_favour_decides_between_kernels_only_while_labels_are_few():
    def share(count):
        targets, random = np.arange(count) % 4, np.random.default_rng(0)
        good = unit(np.eye(4, 8)[targets] + random.normal(0, 0.4, (count, 8)))
        return regression.weigh([unit(random.normal(size=(count, 300))), good], targets, favours=(6, 1))[0]

    assert share(8) > 0.5 > share(900)


def test_with_a_thousand_classes_those_that_are_weighed_keep_all_their_labels():
    targets = np.arange(5000) % 1000
    assert set(np.bincount(targets[regression.several_of_each(targets, 1000)])) == {0, 5}
    assert len(regression.fitted_rows(targets)) == 5000
