"""Cross-validation never tests on what was trained on."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from kcnn.datasets import Example
from kcnn.trainer import train
from kcnn.trainer.data.targets import LEFT_OUT
from kcnn.trainer.groups.folds import assign_folds, folds_to_test, without
from kcnn.trainer.judging.validation import CrossValidation
from tests.trainer.shapes import QUICK, accuracy, data_of, examples, plan_of, task_of

FOLDED = QUICK | {"folds": 2}
MEMORISING = FOLDED | {"steps": 40, "augment": "none", "size": "8"}


def corpus_of(data):
    return task_of(data).corpus


def test_folds_hold_so_many_labels_spread_by_class_and_keep_groups_whole():
    corpus = corpus_of(examples(200, 0))
    folds = assign_folds(corpus, 5, 0, most=500)
    assert (folds >= 0).sum() == 500
    assert all(np.ptp(np.bincount(corpus.targets[folds == k])) <= 1 for k in range(5))
    corpus = corpus_of([replace(e, group=e.name[-5]) for e in examples(20, 0)])
    assert len({(e.group, fold) for e, fold in zip(corpus.examples, assign_folds(corpus, 5, 0), strict=True)}) == 10


def test_a_fold_takes_its_copies_with_it_even_unlabelled_ones():
    data = examples(4, 0)
    copies = [replace(e, name=f"x/{e.name}") for e in data] + [Example(f"y/{e.name}", e.source + 1) for e in data]
    corpus = corpus_of(data + copies)
    folds = folds_to_test(corpus, 4, 0)
    assert sorted(np.concatenate(folds)) == list(range(24))
    for rows in folds:
        left_out = (without(corpus, corpus.targets, rows) == LEFT_OUT).reshape(3, 12)
        assert (left_out == np.isin(np.arange(12), rows)).all()


def test_a_run_gives_its_classes_and_its_own_accuracy_with_the_kernels_beside_it(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "kcnn"):
        run = train([*examples(), Example("odd", np.zeros((16, 16), np.uint8), "odd")], tmp_path, **FOLDED)
    estimate = run.metrics["estimate"]
    low, high = estimate["interval"]
    assert (estimate["method"], estimate["count"], estimate["unmeasured_classes"]) == ("cross-validation", 18, ["odd"])
    assert 0.4 < low <= accuracy(run) <= high
    assert "4 classes: across (6), aslant (6), down (6), odd (1)." in caplog.text
    assert "19 images with labels, 42 without, 0 held out." in caplog.text
    assert f"network: {estimate['mean_class_accuracy']:.1%} (95% interval {low:.1%} to {high:.1%})" in caplog.text
    assert f"not exported, gets {estimate['kernel_mean_class_accuracy']:.1%} on the same images" in caplog.text
    assert "WARNING: The estimate leaves out odd" in caplog.text


def test_a_folds_network_and_kernel_answer_the_same_whatever_its_labels_are():
    task = task_of(kernel="hog", steps=4, batch_size=16, folds=2)
    plan, targets = plan_of(task), task.corpus.targets
    validation = CrossValidation.of(plan, data_of(task), task.prior(plan))
    tested = validation.folds[0]

    def answers():
        margins = validation.run_fold(0, None, None)
        measured = validation.measured([margins])
        return margins.tolist(), measured.teacher.left_out[: len(tested)].tolist()

    before = answers()
    targets[tested] = (targets[tested] + 1) % 3
    assert answers() == before


def noise(labelled=48, unlabelled=48, seed=0):
    """Labels that can only be memorised."""
    images = np.random.default_rng(seed).integers(0, 256, (labelled + unlabelled, 8, 8), np.uint8)
    return [Example(f"{seed}-{i:03}", image, "abc"[i % 3] if i < labelled else None) for i, image in enumerate(images)]


def assert_memorised_but_estimated_at_chance(run):
    images, targets = (each[-run.metrics["labelled"] :] for each in run.samples())  # Held-out images come first.
    assert (run.network().margins_of(images).argmax(1).numpy() == targets).mean() > 0.9
    estimate = run.metrics["estimate"]
    assert estimate["interval"][0] < 1 / 3
    assert max(estimate["mean_class_accuracy"], estimate["kernel_mean_class_accuracy"]) < 0.5
    assert any("not clearly better than chance" in warning for warning in run.metrics["warnings"])


@pytest.fixture(scope="module")
def memorised(tmp_path_factory):
    return train(noise(), tmp_path_factory.mktemp("memorised"), **MEMORISING)


def test_random_labels_are_estimated_at_chance(memorised):
    assert_memorised_but_estimated_at_chance(memorised)


def test_unlabelled_copies_do_not_carry_a_label_into_its_own_fold(tmp_path):
    data = noise(48, 0)
    copies = [Example(f"copy {e.name}", e.source) for e in data]
    assert_memorised_but_estimated_at_chance(
        train(data + copies + noise(0, 96, 1), tmp_path, **MEMORISING | {"steps": 60})
    )


@pytest.mark.parametrize("validation", [None, 0.25])
def test_labels_that_the_init_run_has_seen_do_not_flatter_the_estimate(memorised, tmp_path, validation):
    options = MEMORISING | {"size": None, "validation": validation, "init": memorised.folder}
    run = train(noise(), tmp_path / "anew", **options | {"steps": 60})
    assert run.metrics["estimate"]["method"] == "cross-validation"
    assert_memorised_but_estimated_at_chance(run)
    assert "estimate" not in train(noise(), tmp_path / "kept", **options | {"steps": 4}).metrics


def test_an_init_run_is_measured_as_it_is_on_labels_that_it_has_not_seen(tmp_path):
    first = train(examples(), tmp_path / "first", **QUICK)
    run = train(
        examples(seed=1), tmp_path / "second", init=first.folder, **FOLDED | {"steps": 2, "learning_rate": 1e-9}
    )
    assert run.metrics["estimate"]["mean_class_accuracy"] > 0.9


@pytest.mark.parametrize(("folds", "method", "count"), [(2, "cross-validation", 150), (0, "held-out", 30)])
def test_labels_are_held_out_only_without_folds(tmp_path, folds, method, count):
    metrics = train(examples(50, 0), tmp_path, **QUICK | {"steps": 2, "folds": folds}).metrics
    assert (metrics["estimate"]["method"], metrics["estimate"]["count"]) == (method, count)
    assert metrics["labelled"] == (150 if folds else 120)
