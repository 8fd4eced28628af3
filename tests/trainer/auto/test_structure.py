"""Whether positions matter, and whether reflections keep a label, on data that leaves no doubt."""

from dataclasses import replace

import numpy as np
import pytest

from kcnn.datasets import Example
from kcnn.trainer import train
from kcnn.trainer.augment import REFLECTIONS
from kcnn.trainer.auto.structure import Structure, examine
from tests.trainer.shapes import QUICK, task_of

SIDE = 24
Y, X = np.mgrid[:SIDE, :SIDE]


def spot_on_one_side(kind, random):
    x, y = (6, 17)[kind] + random.uniform(-1, 1), 12 + random.uniform(-1, 1)
    return 160 * np.exp(-((X - x) ** 2 + (Y - y) ** 2) / 8)


def anywhere(mark, random):
    """A few copies of `mark` [7, 7]."""
    image = np.zeros((SIDE, SIDE))
    for top, left in random.integers(1, SIDE - 8, (2, 2)):
        image[top : top + 7, left : left + 7] = 160 * mark
    return image


def ring_or_cross(kind, random):
    y, x = np.abs(np.mgrid[-3:4, -3:4])
    return anywhere((np.maximum(x, y) == 2, np.minimum(x, y) == 0)[kind], random)


def slash_or_backslash(kind, random):
    return anywhere(np.eye(7)[:: (1, -1)[kind]], random)


def across_or_down(kind, random):
    return anywhere(np.mgrid[:7, :7][kind] == 3, random)


def data_of(draw):
    random = np.random.default_rng(0)
    images = [40 + draw(i % 2, random) + random.normal(0, 3, (SIDE, SIDE)) for i in range(40)]
    return [Example(f"{i:02}", image.astype(np.uint8), "ab"[i % 2]) for i, image in enumerate(images)]


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (spot_on_one_side, Structure("grid", ())),
        (ring_or_cross, Structure("average", tuple(REFLECTIONS))),
        (slash_or_backslash, Structure("average", ())),
        (across_or_down, Structure("average", ("left to right",))),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_labels_decide_the_pooling_and_the_reflections(draw, expected):
    assert examine(task_of(data_of(draw)).corpus) == replace(expected, unrefuted=expected.symmetries)


def test_labels_that_the_kernels_cannot_learn_show_no_reflection_even_if_each_image_is_there_three_times():
    data = data_of(lambda kind, random: ring_or_cross(0, random))
    found = examine(task_of([replace(e, name=f"{copy}/{e.name}") for e in data for copy in "abc"]).corpus)
    assert found.symmetries == ()


@pytest.mark.parametrize(("flip", "symmetries"), [(None, tuple(REFLECTIONS)), (False, ())])
def test_a_run_follows_what_was_found_unless_told_not_to_flip(tmp_path, flip, symmetries):
    run = train(data_of(ring_or_cross), tmp_path, flip=flip, **QUICK | {"steps": 1, "kernel": "none"})
    assert (run.architecture.pooling, tuple(run.plan["symmetries"])) == ("average", symmetries)
