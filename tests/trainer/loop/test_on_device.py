"""The step that a GPU replays as a graph, checked on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from kcnn.trainer import train
from kcnn.trainer.augment import AUGMENTATIONS, warp, warp_maps
from kcnn.trainer.loop import batches as drawing
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.loop.randomness import uniform
from kcnn.trainer.loop.replay import HostWatch
from tests.trainer.interruption import train_until
from tests.trainer.shapes import QUICK, accuracy, batches_of, data_of, examples, plan_of, same_weights, task_of

MIXED = {"augment": "mixed", "batch_size": 16, "steps": 10}
PROGRESS = (0.0, 0.05, 0.2, 0.4, 0.7, 0.95)


def unstarted(kernel="hog", pooling="grid", **changes):
    task = task_of(kernel=kernel, **MIXED)
    plan = plan_of(task, pooling, **changes)
    prior = task.prior(plan)
    if pooling == "average":
        prior = replace(prior, regions=np.random.default_rng(0).normal(size=(60, 4, 3, 3)).astype(np.float32))
    return fit(plan, data_of(task), prior, until=0)


def test_random_numbers_are_splitmix64s():
    def scramble(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    golden = 0x9E3779B97F4A7C15
    for seed, step in ((0, 0), (2**32 - 1, 7), (5, 10**6)):
        start = scramble((scramble(step * golden % 2**64) + seed) % 2**64)
        expected = [(scramble((start + i * golden) % 2**64) >> 11) / 2**53 for i in range(1, 9)]
        assert uniform(seed, torch.tensor(step), 8).tolist() == expected


@pytest.mark.parametrize(
    "options",
    [
        {"self_training": True},
        {"pooling": "average", "symmetries": ("left to right", "diagonal")},
        {"fresh_views": False},
        {"pooling": "average", "blends": True},
    ],
    ids=str,
)
def test_a_recorded_step_replays_as_the_eager_steps_go(options):
    """Like a CUDA graph, a trace holds the operations of one call, and no Python."""
    recorded, tensors = (unstarted(**options) for _ in range(2))
    for each in (recorded, tensors):
        each.stepper.step(0, 0.0)
    recorded.stepper.number.fill_(1)
    trace = make_fx(lambda: recorded.stepper.from_tensors())()  # Tracing takes the step too.
    recorded.stepper.replay = lambda step: trace()
    tensors.stepper.step(1, 0.0)
    for number, progress in enumerate(PROGRESS, 2):
        with torch.no_grad():
            replayed = recorded.stepper.step(number, progress)
        torch.testing.assert_close(replayed, tensors.stepper.step(number, progress), rtol=0, atol=0)
    torch.testing.assert_close(recorded.learner.state_dict(), tensors.learner.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "kernel", ["colour", "texture", "patches", "spots", "layout", "hog", "codes", "marks", "graph"]
)
def test_a_step_with_any_of_autos_kernels_needs_no_host(kernel):
    stepper = unstarted(kernel, self_training=True).stepper
    stepper.step(0, 0.0)
    with HostWatch() as watch:
        stepper.step(1, 0.5)
    assert not watch.found


def test_drawing_a_batch_and_its_loss_compile_without_a_break():
    trained = unstarted()

    def loss(number):
        return trained.learner(trained.stepper.batches.draw(number), 0.0)

    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    for number in map(torch.tensor, (0, 1)):
        torch.testing.assert_close(compiled(number), loss(number))


@pytest.mark.parametrize(
    "fault",
    [float, torch.nonzero, torch.unique, lambda x: x[x > 0], lambda x: x.new_tensor([1]), lambda x: x.to("meta")],
)
def test_the_watch_notices_each_use_of_the_host(fault):
    x = torch.ones(1)
    with HostWatch() as watch:
        fault(x)
    assert watch.found


def test_the_kernel_labels_the_very_view_that_the_network_sees(monkeypatch):
    monkeypatch.setattr(drawing, "relight", lambda pixels, lights: pixels)
    task = task_of(kernel="pixels", rank=256, **MIXED)
    plan = plan_of(task, directions=0)
    prior = task.prior(plan)
    batch = batches_of(plan, task, prior).draw(torch.tensor(3))
    u = torch.nn.functional.normalize(batch.pixels.flatten(1))
    torch.testing.assert_close(batch.u, u, atol=1e-4, rtol=0)
    teacher, first = prior.view_classifier(task.corpus.targets, 3), len(batch.targets)
    expected = (u @ teacher.coefficients[0] + teacher.bias).softmax(1)
    torch.testing.assert_close(batch.probabilities[first:], expected[first:], atol=1e-3, rtol=0)
    assert batch.probabilities[:first].equal(torch.nn.functional.one_hot(batch.targets, 3).float())


def test_only_unlabelled_images_are_blended_and_the_shares_estimate_a_mean(monkeypatch):
    monkeypatch.setattr(drawing, "relight", lambda pixels, lights: pixels)
    flat = [replace(e, source=np.full((16, 16), 4 * i, np.uint8)) for i, e in enumerate(examples())]
    task = task_of(flat, kernel="colour", **MIXED)
    batches = batches_of(plan := plan_of(task), task, task.prior(plan))
    drawn = [batches.draw(step) for step in torch.arange(150)]
    changed = torch.stack([(b.pixels - b.original).abs().amax((1, 2, 3)) > 0.01 for b in drawn]).float()
    first = len(drawn[0].targets)
    assert changed[:, :first].sum() == 0
    assert changed[:, first:].mean() == pytest.approx(drawing.MIXED_SHARE * 15 / 16, abs=0.06)
    means = [b.shares @ b.original.float().mean((1, 2, 3)) for b in drawn]
    assert np.mean(means) == pytest.approx(task.corpus.pixels.mean(), rel=0.04)


def test_maps_move_as_their_image_does():
    images = torch.rand(4, 12, 20, 3, generator=torch.Generator().manual_seed(0))
    warps = torch.tensor(AUGMENTATIONS["strong"].warps(np.random.default_rng(0), 4))
    moved = warp_maps(images.permute(0, 3, 1, 2), warps, 20 / 12).permute(0, 2, 3, 1)
    torch.testing.assert_close(moved, warp(images, warps), atol=1e-4, rtol=0)


def test_a_mixed_run_learns_and_resumes_exactly(tmp_path):
    options = QUICK | MIXED | {"kernel": "hog", "steps": 30, "folds": 2}
    whole = train(examples(), tmp_path / "whole", **options)
    train_until("checkpoint", 2, examples(), tmp_path / "broken", **options)
    assert same_weights(whole, train(examples(), tmp_path / "broken", resume=True, **options))
    assert accuracy(whole) > 0.9
