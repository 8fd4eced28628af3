"""The parts of training with --good, each against a slow and obvious version."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from torch.fx.experimental.proxy_tensor import make_fx

from kcnn.trainer.groups.folds import folds_of_parts
from kcnn.trainer.loop import inspecting, marks
from kcnn.trainer.loop.fitting import fit
from kcnn.trainer.loop.randomness import Draws
from kcnn.trainer.loop.replay import HostWatch
from kcnn.trainer.loop.settling import RIDGE, ROUNDING
from kcnn.trainer.priors.nearest import Patches
from kcnn.trainer.priors.prior import Prior
from tests.parts import QUICK, plates
from tests.trainer.pretrained import save
from tests.trainer.shapes import data_of, plan_of, task_of


def started(shape=(64, 64), until=0, **changes):
    """The teacher's map of each defect is highest on its spot, at row 24 and column 40."""
    data = plates(12, shape=shape) + plates(3, "spot", "spot", shape=shape, at=(24, 40))
    task = task_of(data, **QUICK | {"size": f"{shape[1]}x{shape[0]}", "steps": 5})
    plan = plan_of(task, symmetries=("left to right", "upside down"), **changes)
    plan = replace(plan, architecture=replace(plan.architecture, good=(0,)))
    maps = np.zeros((15, *plan.architecture.shapes()[-1][1:]), np.float32)
    maps[12:, 1, 2] = 5
    return fit(plan, data_of(task), Prior(strangeness=maps), until=until)


@pytest.fixture
def small_crops(monkeypatch):
    monkeypatch.setattr(inspecting, "SIDE", 64)
    monkeypatch.setattr(inspecting, "LARGEST_WHOLE", 64**2)


@pytest.mark.parametrize("shape", [(64, 64, 3), (40, 100, 1)])
def test_a_clean_cell_is_unchanged_and_a_marked_one_is_not(shape):
    images = torch.rand(8, shape[2], *shape[:2], generator=torch.Generator().manual_seed(0)) * 200 + 20
    totals = torch.zeros(2)
    for step in range(20):
        drawn, marked, clean = marks.with_marks(images, Draws.of(0, torch.tensor(step), 8, marks.NUMBERS))
        change = torch.nn.functional.max_pool2d((drawn - images).abs().amax(1, keepdim=True), 16, ceil_mode=True)
        assert drawn.min() > -1e-3 and drawn.max() < 255.001
        assert change[marked].min() > 1 and change[clean].mean() < 0.01 and not (marked & clean).any()
        totals += torch.stack([marked.sum(), clean.sum()])
    assert totals.min() > 200


@pytest.mark.parametrize("shape", [(64, 64), (150, 200), (48, 300)])
def test_a_defects_map_follows_it_through_crops_and_flips(small_crops, shape):
    batches, places = started(shape).stepper.batches, set()
    for step in range(15):
        batch = batches.draw(torch.tensor(step))
        assert batch.pixels[0].numel() <= 64**2
        for image, cells in zip(batch.pixels[8:], batch.strangeness, strict=True):
            darkest = torch.nn.functional.avg_pool2d(image.permute(2, 0, 1), 16).argmin()
            assert darkest == cells.argmax()
            places.add(int(darkest))
    assert len(places) >= 3


def test_a_shifted_defect_is_a_window_of_its_mirrored_image():
    images, reach = torch.rand(40, 48, 64, 3, generator=torch.Generator().manual_seed(0)), inspecting.DEFECT_SHIFT
    maps = torch.zeros(40, 3, 4)
    maps[:, 1, 2] = 1
    padded = np.pad(images, [(0, 0), (reach, reach), (reach, reach), (0, 0)], "reflect")
    corners = []
    shifted = inspecting._shifted(images, maps, Draws.of(0, torch.tensor(0), 40, 2))
    for found, whole in zip(shifted, padded, strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(whole, found.shape)
        (corner,) = np.argwhere((windows == found.numpy()).all((2, 3, 4, 5)))
        corners.append(corner)
    assert (np.min(corners), np.max(corners)) == (0, 2 * reach)


@pytest.mark.parametrize(("y", "x"), [(0, 0), (49, 63), (2, 60), (47, 30)])
def test_a_defect_at_an_edge_is_never_shifted_out_of_view(y, x):
    images, maps = torch.zeros(60, 50, 64, 1), torch.zeros(60, 4, 4)
    images[:, y, x], maps[:, y // 16, x // 16] = 1, 1
    shifted = inspecting._shifted(images, maps, Draws.of(0, torch.tensor(0), 60, 2)).flatten(1)
    assert shifted.amax(1).min() == 1 and len(shifted.argmax(1).unique()) > 20


def test_a_labelled_defect_is_seen_at_many_places_within_its_cell():
    batches = started().stepper.batches
    spots = (batches.draw(torch.tensor(step)).pixels[8:].permute(0, 3, 1, 2) for step in range(15))
    rows = {int(torch.nn.functional.avg_pool2d(each, 7, 1).amin(2).argmin()) for batch in spots for each in batch}
    assert len(rows) > 10


@pytest.mark.parametrize("shape", [(64, 64), (100, 100)])
def test_a_step_needs_no_host_and_replays_as_the_eager_steps_go(small_crops, shape):
    recorded, eager = started(shape), started(shape)
    for each in (recorded, eager):
        each.stepper.step(0, 0.0)
    recorded.stepper.number.fill_(1)
    trace = make_fx(lambda: recorded.stepper.from_tensors())()  # Tracing takes the step too.
    recorded.stepper.replay = lambda step: trace()
    with HostWatch() as watch:
        eager.stepper.step(1, 0.0)
    assert not watch.found
    for number in (2, 3):
        with torch.no_grad():
            replayed = recorded.stepper.step(number, 0.5)
        torch.testing.assert_close(replayed, eager.stepper.step(number, 0.5))


@torch.no_grad()
def test_the_distance_is_mahalanobiss_from_each_cells_own_mean():
    trained = torch.enable_grad()(started)(until=1)
    network = trained.network.eval()
    compared = network.cells(torch.tensor(trained.pixels))[0]
    cells = compared.double().flatten(2).permute(2, 0, 1).numpy()
    means = cells[:, :12].mean(1, keepdims=True)
    covariance = np.cov((cells[:, :12] - means).reshape(-1, cells.shape[2]), rowvar=False, bias=True)
    ridge = RIDGE * covariance.diagonal().mean() + ROUNDING * np.square(cells[:, :12]).mean()
    inverse = np.linalg.inv(covariance + ridge * np.eye(len(covariance)))
    expected = [cdist(each, mean, "mahalanobis", VI=inverse)[:, 0] for each, mean in zip(cells, means, strict=True)]
    np.testing.assert_allclose(network.distances(compared).flatten(1).T, expected, rtol=1e-3)


def test_the_teacher_compares_a_patch_with_the_good_ones_of_other_groups_only(tmp_path, monkeypatch):
    save(tmp_path / "facebook" / "dinov2-small", "dinov2")
    monkeypatch.setenv("KCNN_MODELS", str(tmp_path))
    patches = Patches(task_of(plates(10), **QUICK).corpus, torch.device("cpu"), np.inf)
    good, units = np.arange(10) < 7, np.arange(10) // 2
    features = patches.features[:, 1:]
    for row, found in enumerate(patches.distances(good, units)):
        others = features[good & (units != units[row])].reshape(-1, features.shape[2])
        np.testing.assert_allclose(found.ravel(), cdist(features[row], others, "cosine").min(1), atol=1e-5)


def test_the_pile_joins_the_good_parts_by_the_labels_that_a_fold_has():
    peaks = np.array([1, 1, 1, 9, 0.5, 3, 0.5, 0.5], np.float32)[:, None, None]
    assert inspecting.good_rows(np.array([0, 0, 0, -2, -1, -1, -2, 1]), (0,), peaks).tolist() == [0, 1, 2, 4]


@pytest.mark.parametrize("seed", range(5))
def test_the_folds_test_every_label_once_keep_groups_whole_and_each_leave_good_parts(seed):
    corpus = task_of(plates(30) + plates(6, "spot", "spot") + plates(5, None), **QUICK).corpus
    units = np.random.default_rng(seed).integers(0, 3 + 4 * seed, len(corpus))
    folds = folds_of_parts(corpus.with_units(units), (0,), 4, seed)
    assert sorted(np.concatenate(folds)) == np.flatnonzero(corpus.targets >= 0).tolist()
    assert sum(len(set(units[fold])) for fold in folds) == len(set(units[corpus.targets >= 0]))
    assert all(0 < (corpus.targets[fold] == 0).sum() < 30 for fold in folds)
