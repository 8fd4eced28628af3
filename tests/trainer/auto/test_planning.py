"""The settings that follow from the data."""

import json

import pytest

from kcnn.settings import TrainSettings
from kcnn.trainer.auto import planning
from kcnn.trainer.networks import family_named, preset, training
from kcnn.trainer.runs.choices import plan_fields, plan_from


def whole_plan(images, pooling="grid", arch="compact", facts=(), **options):
    """For 30 labels among so many images."""
    network = family_named(arch).pooled(preset(arch, 32, 32, 1), pooling)
    return planning.plan_for(TrainSettings(**options), training.Job(images, 30, 3, 4, **dict(facts)), network)


def plan_for(images, **options):
    return whole_plan(images, **options).training


def test_more_images_get_more_steps_up_to_a_limit():
    few, more, many, most = (plan_for(images).steps for images in (40, 3200, 600_000, 900_000))
    assert few < more < many == most


@pytest.mark.parametrize("size", [8, 256, 1024])
def test_steps_follow_the_batch_size_so_that_the_passes_stay_the_same(size):
    usual, other = plan_for(3200), plan_for(3200, batch_size=size)
    assert other.steps * size == pytest.approx(usual.steps * usual.batch_size, rel=0.01)
    assert (other.augment, other.views) == (usual.augment, usual.views)
    assert plan_for(3200, batch_size=size, steps=77).steps == 77


@pytest.mark.parametrize(
    ("images", "options", "expected"),
    [
        (30, {}, ("light", 1)),
        (training.MOST_VIEWED, {}, ("strong", training.VIEWS)),
        (training.MOST_VIEWED, {"pooling": "average"}, ("strong", 1)),
        (training.MOST_VIEWED + 1, {"flip": True}, ("strong", 2)),
        (training.MOST_VIEWED, {"steps": 100}, ("light", 1)),
        (training.MOST_VIEWED, {"minutes": 5}, ("strong", 1)),
        (training.MOST_VIEWED, {"augment": "none"}, ("none", 1)),
        (training.MOST_VIEWED, {"plain": True}, ("light", 1)),
    ],
    ids=str,
)
def test_augmentation_and_views_follow_from_the_data(images, options, expected):
    plan = plan_for(images, **options)
    assert (plan.augment, plan.views) == expected


@pytest.mark.parametrize(
    "options", [{}, {"plain": True}, {"arch": "paper-mnist"}, {"optimizer": "algorithm1"}], ids=str
)
def test_the_kernel_labels_the_pool_except_in_the_papers_recipe(options):
    assert bool(plan_for(300, **options).distillation) == (not options)


def test_a_plan_comes_back_from_json():
    plan = whole_plan(300).with_training(symmetries=("left to right",))
    assert plan_from(json.loads(json.dumps(plan_fields(plan))), plan.architecture) == plan


@pytest.mark.parametrize(("images", "accuracy", "expected"), [(6030, 0.8, False), (6030, 0.9, True), (600, 0.9, False)])
def test_self_training_needs_a_large_pool_and_an_accurate_teacher(images, accuracy, expected):
    assert plan_for(images, facts={"teacher_accuracy": accuracy}).self_training == expected
