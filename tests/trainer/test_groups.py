"""Look-alikes share a unit, and nothing else does."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from kcnn import likeness
from kcnn.datasets import Example
from kcnn.trainer import groups
from kcnn.trainer.data.bursts import burst_pairs
from kcnn.trainer.data.copies import units_of
from kcnn.trainer.data.matching import Details
from kcnn.trainer.groups.joining import merge_by_features
from tests.trainer.data.sets import prepared

SIDE = 48


def world(random, width=SIDE + 8):
    """Detail at every scale, as in a photo."""
    noise = random.normal(size=(3, SIDE + 8, width))
    return 128 + 45 * sum(
        ndimage.gaussian_filter(each, sigma) * sigma for each, sigma in zip(noise, (1, 2, 4), strict=True)
    )


def shot(scene, random, moved=True):
    y, x = random.integers(0, 9, 2) if moved else (0, 0)
    image = scene[y : y + SIDE, x : x + SIDE] * random.uniform(0.8, 1.1) + random.normal(0, 1, (SIDE, SIDE))
    if moved:
        image = np.rot90(image, random.integers(4))[:, :: random.choice([1, -1])]
    return image.clip(0, 255).astype(np.uint8)[..., None]


def with_part(scene, random):
    y, x = random.integers(8, 24, 2)
    scene = scene.copy()
    scene[y : y + 16, x : x + 16] = world(random)[:16, :16]
    return scene


def found(images, targets, units=None):
    units = np.arange(len(images)) if units is None else units
    pairs = burst_pairs(np.stack(images), np.asarray(targets), units)
    return units_of(len(images), [(units[first], units[second]) for first, second in pairs])[units]


def same(units, truth):
    return np.array_equal(units[:, None] == units, np.asarray(truth)[:, None] == truth)


@pytest.mark.parametrize("lengths", [[13] * 20, [1] * 30 + [2, 3, 5] * 4, [150, 60, 40, 2, 1, 1], [30, 30], [1] * 4])
def test_bursts_of_any_length_are_found(lengths):
    random, truth = np.random.default_rng(0), np.repeat(np.arange(len(lengths)), lengths)
    scenes = [world(random) for _ in lengths]
    assert same(found([shot(scenes[k], random) for k in truth], truth % 2), truth)


def test_copies_that_are_turned_by_any_angle_or_zoomed_are_found():
    random, images = np.random.default_rng(0), []
    for degrees, zoom in [(3, 1), (-8, 1), (14, 1), (25, 1), (-42, 1), (170, 1), (0, 1.05), (0, 1.12), (0, 1.3)] * 2:
        scene = world(random, 72)
        cos, sin = np.cos(np.radians(degrees)) / zoom, np.sin(np.radians(degrees)) / zoom
        matrix, middle = np.array([[cos, -sin], [sin, cos]]), np.array([27.5, 35.5])
        copy = ndimage.affine_transform(scene, matrix, middle - matrix @ middle, mode="reflect")
        images += [each.clip(0, 255).astype(np.uint8)[..., None] for each in (scene, copy)]
    truth = np.arange(36) // 2
    assert same(found(images, truth % 2), truth)


@pytest.mark.parametrize("cameras", [1, 2, 3])
def test_different_parts_under_fixed_cameras_are_not_look_alikes(cameras):
    random = np.random.default_rng(0)
    scenes = [world(random) for _ in range(cameras)]
    images = [shot(with_part(scenes[k // 2 % cameras], random), random, moved=False) for k in range(60)]
    assert same(found(images, np.arange(60) % 2), np.arange(60))


def test_repeats_of_a_part_under_a_fixed_camera_are():
    random, truth = np.random.default_rng(0), np.arange(90) // 3
    scene = world(random)
    parts = [with_part(scene, random) for _ in range(30)]
    assert same(found([shot(parts[k], random, moved=False) for k in truth], truth % 2), truth)


def test_a_chain_is_cut_before_it_swallows_a_class():
    random = np.random.default_rng(0)
    strip = world(random, 400)
    images = [shot(strip[:, 6 * k :], random, moved=False) for k in range(54)]
    units = found(images + [shot(world(random), random) for _ in range(30)], [0] * 54 + [1] * 30)
    assert 10 < np.bincount(units).max() <= 36


def test_the_score_is_the_best_correlation_over_every_shift_and_reflection():
    random = np.random.default_rng(0)
    scene = world(random)
    details = Details.of(np.stack([shot(scene, random) for _ in range(6)]))
    flat = np.fft.irfft2(details._whitened(details.values.astype(np.float32)))
    for row, score in enumerate(details.scores(np.array([0]), np.arange(1, 6)[None])[0], 1):
        views = [np.rot90(image, turns) for image in (flat[row], flat[row].T) for turns in range(4)]
        shifts = [(y, x) for y in range(-9, 10) for x in range(-9, 10)]
        slow = max((flat[0] * np.roll(view, shift, (0, 1))).sum() for view in views for shift in shifts)
        assert score == pytest.approx(slow, abs=0.01)


def test_look_alikes_join_the_users_groups_and_are_counted():
    random = np.random.default_rng(0)
    scenes = [world(random) for _ in range(12)]
    lots = {0: "lot", 4: "lot"}
    data = [Example(f"{k:02}", shot(scenes[k // 2], random), "ab"[k // 2 % 2], lots.get(k)) for k in range(24)]
    corpus = prepared(data, size="48x48")[0]
    units = groups.merge_similar(corpus, None)
    assert same(units, np.where(np.arange(24) // 2 == 2, 0, np.arange(24) // 2))
    assert groups.summary(corpus).startswith("24 labels show 11 different things")
    assert groups.summary(corpus.with_units(np.arange(24))) is None


def views(things, spread, random):
    """Features in which a class, a thing and a view each add something."""
    parts = [random.normal(size=(len(things), 2, 64))[rows] for rows in (things % 3, things, np.arange(len(things)))]
    return torch.tensor(parts[0] + parts[1] + spread * parts[2])


def test_the_teacher_joins_close_views_and_distant_ones_only_where_pixels_found_repeats():
    random, things, rows = np.random.default_rng(0), np.arange(120) // 4, np.arange(120)

    def joined(features, units):
        return merge_by_features(features, things % 3, units, np.ones(120, bool))

    assert same(joined(views(things, 0.3, random), rows), things)
    distant = views(things, 0.9, random)
    assert same(joined(distant, rows), rows)
    assert len(set(joined(distant, np.where(rows < 24, things, rows)))) < 40


def test_the_teacher_does_not_take_a_tight_class_for_one_thing():
    targets, rows = np.arange(60) % 3, np.arange(60)
    units = merge_by_features(views(targets, 0.3, np.random.default_rng(0)), targets, rows, np.ones(60, bool))
    assert same(units, rows)


@pytest.mark.parametrize("fixed_camera", [False, True])
def test_a_record_knows_look_alikes_from_new_images(fixed_camera):
    random = np.random.default_rng(0)
    scene = world(random)
    scenes = [with_part(scene, random) if fixed_camera else world(random) for _ in range(60)]
    first, again = (np.stack([shot(each, random, not fixed_camera) for each in scenes]) for _ in range(2))
    record = likeness.record(likeness.signatures(first[:30]), np.arange(30))
    alike = likeness.alike(likeness.signatures(again), record)
    assert alike[:30].mean() >= 0.9 and not alike[30:].any()
    assert likeness.alike(likeness.signatures(first), record).tolist() == [True] * 30 + [False] * 30


def test_small_parts_of_one_kind_under_a_fixed_camera_are_no_look_alikes():
    random = np.random.default_rng(0)
    scene, (y, x) = world(random), np.indices((SIDE + 8, SIDE + 8)) - SIDE / 2

    def part():
        down, across, radius, shade = random.uniform((-2, -2, 4, 0), (2, 2, 6, 255))
        face = shade + 0.3 * (world(random) - 128)
        return np.where(np.hypot(y - down, x - across) < radius, face, scene)

    scenes = [part() for _ in range(400)]
    first, again = (likeness.signatures(np.stack([shot(each, random, False) for each in scenes])) for _ in range(2))
    alike = likeness.alike(again, likeness.record(first[:200], np.arange(200)))
    assert alike[:200].mean() > 0.8 and alike[200:].mean() < 0.03
