"""What every kernel must do. One that is added to `KERNELS` is tested here too."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from kcnn.cli import main
from kcnn.datasets import Example
from kcnn.trainer.augment import REFLECTIONS, combinations
from kcnn.trainer.priors import regression
from kcnn.trainer.priors.kernels import KERNELS, kernel_named
from tests.trainer.shapes import examples, task_of

NAMES = [*KERNELS, "graph:hog", "rbf:codes"]
BLIND_TO_STRIPES = {"colour", "pixels", "marks"}
"""Stripes have every phase, so no weighted sum of the pixels tells their direction. `marks` ignores it on purpose."""
MIND_THE_PHASE = {"rbf", "graph"}


@pytest.fixture(scope="module", params=["grey", "colour"])
def task(request):
    """Stripes, then a copy of the first image and a blank one."""
    data = examples(6, 14 if request.param == "grey" else 1)
    if request.param == "colour":
        data = [replace(e, source=np.dstack([e.source, e.source // 2, e.source // 3])[:, :13]) for e in data]
    return task_of([*data, Example("z/1", data[0].source), Example("z/2", np.zeros_like(data[0].source))])


@pytest.mark.parametrize("name", NAMES)
def test_the_contract(task, name):
    kernel, builder, m = kernel_named(name), task.builder, len(task.corpus)
    u = builder.factor(kernel)
    assert (kernel.name, u.shape[:2], u.dtype) == (name, (m, 1), np.float32)
    assert np.isfinite(u).all()
    np.testing.assert_allclose(np.linalg.norm(u[:-1], axis=2), 1, atol=1e-5)
    if builder.sees_views(kernel):
        np.testing.assert_allclose(u[-2], u[0], atol=1e-3)
        rows = np.array([3, 9])
        np.testing.assert_allclose(builder.embedder(kernel)(rows, np.tile(np.eye(3), (2, 1, 1))), u[rows, 0], atol=5e-3)
    if name not in BLIND_TO_STRIPES and task.corpus.recipe.channels == 1:
        least = 0.45 if name in MIND_THE_PHASE else 0.9
        assert regression.fit_classifier([u], [1], task.corpus.targets, 3).accuracy > least


def test_marks_sees_a_pit_of_one_pixel_wherever_it_lies():
    random, data = np.random.default_rng(0), []
    for number in range(24):
        image = random.normal(128, 4, (48, 48))
        image[tuple(random.integers(48, size=2))] -= 60 * (number % 2)
        data.append(Example(f"{number:02}", image.astype(np.uint8), ("sound", "pitted")[number % 2]))
    task = task_of(data)
    factor = task.builder.factor(kernel_named("marks:48"))
    assert regression.fit_classifier([factor], [1], task.corpus.targets, 2).accuracy > 0.95


def test_the_mean_over_reflections_is_that_of_the_reflected_images_own_rows():
    def reflections(image):
        return [np.rot90(side, turns) for side in (image, image.T) for turns in range(4)]

    first, *rest = examples(2, 0)
    copies = [Example(f"z/{i}", np.ascontiguousarray(image)) for i, image in enumerate(reflections(first.source))]
    builder, kernel = task_of([first, *rest, *copies]).builder, kernel_named("hog")
    means = builder.factor_of_means(kernel, np.array([0]), combinations([*REFLECTIONS]))
    np.testing.assert_allclose(means[0], builder.factor(kernel)[-8:].mean(0), atol=5e-3)
    np.testing.assert_array_equal(means[1:], builder.factor(kernel)[1:])


def test_the_help_names_every_kernel(capsys):
    main(["train", "--help"])
    words = capsys.readouterr().out.replace(",", " ").split()
    assert set(KERNELS) - set(words) == set()


def marked(label, top, left, random):
    """A grey field with one small square: red or blue, and plain or striped."""
    image = random.normal(128, 2, (32, 32, 3))
    square = image[top : top + 8, left : left + 8]
    square[..., 0 if "red" in label else 2] += 60
    if "striped" in label:
        square += 50 * (np.arange(8)[:, None, None] // 2 % 2 - 0.5)
    return image.astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "labels", "free"),
    [
        ("colour", ("red", "blue"), True),
        ("texture", ("red", "red striped"), True),
        ("patches", ("red", "red striped"), True),
        ("spots", ("red", "red striped"), True),
        ("pixels", ("red", "red striped"), False),
    ],
)
def test_a_mark_is_known_where_no_labelled_image_has_one(name, labels, free):
    random, places = np.random.default_rng(0), [(4, 4), (4, 6), (6, 4), (20, 20), (18, 4), (4, 18), (20, 16), (16, 20)]
    data = [
        Example(f"{i} {k}", marked(label, *place, random), label if i < 3 else None)
        for i, place in enumerate(places)
        for k, label in enumerate(labels)
    ]
    task = task_of(data)
    u = torch.tensor(task.builder.factor(KERNELS[name])[:, 0])
    similarity = (u[6:] @ u[:6].T).view(10, 3, 2).mean(1)
    assert (similarity.argmax(1).tolist() == [0, 1] * 5) == free
