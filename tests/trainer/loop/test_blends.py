"""Images that are laid over each other, with their targets."""

from dataclasses import replace

import pytest
import torch

from kcnn.trainer.loop.batches import MOST_BLENDED
from tests.trainer.shapes import batches_of, plan_of, task_of


def test_every_target_is_blended_as_its_image_is():
    task = task_of(kernel="hog", augment="none", batch_size=16)
    plan = plan_of(task, directions=0)
    prior = replace(
        task.prior(plan), regions=torch.rand(60, 2, 2, 2, generator=torch.Generator().manual_seed(0)).numpy()
    )
    plain, batch = (
        batches_of(plan.with_training(blends=on), task, prior).draw(torch.tensor(2)) for on in (False, True)
    )
    mixing = torch.linalg.lstsq(
        plain.pixels.flatten(1).T.double(), batch.pixels.flatten(1).T.double()
    ).solution.T.float()
    assert ((mixing > 1e-3).sum(1) <= 2).all() and 0.5 < mixing.diagonal().min() < 0.8
    for name in ("u", "probabilities", "regions"):
        found, alone = (getattr(each, name).flatten(1) for each in (batch, plain))
        torch.testing.assert_close(found, mixing @ alone, atol=1e-3, rtol=0)
    assert batch.original.equal(plain.original) and batch.targets.equal(plain.targets)


def test_a_blended_batch_depends_only_on_its_step_and_a_label_stays_the_best_class():
    task = task_of(kernel="hog")
    plan = plan_of(task, blends=True)
    one, other = (batches_of(plan, task, task.prior(plan)) for _ in range(2))
    other.draw(torch.tensor(0))
    batch = one.draw(torch.tensor(5))
    assert batch.pixels.equal(other.draw(torch.tensor(5)).pixels)
    scores, classes = batch.probabilities[: len(batch.targets)].max(1)
    assert classes.equal(batch.targets)
    assert 1 - MOST_BLENDED[0] <= scores.min() < 0.9


@pytest.mark.parametrize(
    ("options", "blends"),
    [
        ({}, True),
        ({"arch": "compact"}, False),
        ({"kernel": "none", "augment": "strong"}, False),
        ({"plain": True}, False),
        ({"augment": "light"}, False),
    ],
    ids=str,
)
def test_only_a_pretrained_network_that_a_kernel_teaches_gets_blends(backbone, options, blends):
    assert plan_of(task_of(**{"arch": "mobile", "kernel": "hog"} | options)).training.blends == blends
