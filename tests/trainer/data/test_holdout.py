from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from kcnn.images import load_image
from kcnn.recipe import Recipe
from kcnn.trainer.data import copies
from tests.core.images.samples import encode, scene
from tests.trainer.data.sets import arrays, names, prepared, write


def counts(corpus):
    return np.bincount(corpus.targets[corpus.targets >= 0], minlength=len(corpus.labels)).tolist()


@pytest.mark.parametrize(
    ("sizes", "share", "expected"),
    [
        ({"a": 70, "b": 70}, None, [0, 0]),
        ({"a": 100, "b": 50, None: 400}, None, [20, 10]),
        ({"a": 600, "b": 200}, None, [60, 20]),
        ({"a": 15000, "b": 15000}, None, [1000, 1000]),
        ({"a": 500, "b": 5, "c": 1}, None, [50, 1, 0]),
        ({"a": 600, "b": 200}, 0, [0, 0]),
        ({"a": 10, "b": 20}, 0.3, [3, 6]),
        ({"a": 2, "b": 1}, 0.9, [1, 0]),
    ],
)
def test_how_many_are_held_out(sizes, share, expected):
    training, held = prepared(arrays(sizes), validation=share)
    assert counts(held) == expected
    assert len({example.name for example in training.examples + held.examples}) == len(training) + len(held)
    assert len(training) + len(held) == sum(sizes.values())


def test_labels_per_class_are_seeded_and_leave_the_rows():
    examples = arrays({"a": 200, "b": 2})
    first, again, other = (prepared(examples, seed, labels_per_class=3)[0] for seed in (0, 0, 1))
    assert counts(first) == [3, 2] and len(first) == 202
    assert [example.label is None for example in first.examples] == (first.targets < 0).tolist()
    assert np.array_equal(first.targets, again.targets) and not np.array_equal(first.targets, other.targets)
    assert first.digest == other.digest


@pytest.mark.parametrize("groups", [4, 7, 40])
@pytest.mark.parametrize("seed", range(3))
def test_a_group_is_never_split_not_even_its_unlabelled_images(groups, seed):
    training, held = prepared(arrays({"a": 200, "b": 200, None: 200}, lambda row: f"lot {row % groups}"), seed)
    assert 30 <= len(held) <= 100 and min(counts(held)) > 0
    assert not {example.group for example in training.examples} & {example.group for example in held.examples}
    assert sum(counts(training)) + len(held) == 400


def test_nothing_is_held_out_where_each_class_is_one_group(caplog):
    training, held = prepared(arrays({"a": 100, "b": 100}, lambda row: str(row // 100)), validation=0.5)
    assert (len(training), len(held)) == (200, 0) and "Nothing is held out" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_copies_stay_on_one_side(seed, tmp_path):
    write(tmp_path, {f"{'ab'[n % 2]}/{n}.{suffix}": n for n in range(20) for suffix in ("png", "bmp", "jpg")})
    training, held = prepared(tmp_path, seed, validation=0.3)
    assert (len(training), len(held)) == (42, 18)
    assert not {e.source.stem for e in training.examples} & {e.source.stem for e in held.examples}


def test_a_given_val_split_loses_what_training_gives_away(tmp_path, caplog):
    write(tmp_path, {f"train/{'ab'[n % 2]}/{n}.png": n for n in range(16)} | {"unlabeled/copy.png": 50})
    write(tmp_path, {"val/a/new.png": 50, "val/a/copy.png": 0, "val/b/near.jpg": 1, "val/c/unknown.png": 51})
    training, held = prepared(tmp_path)
    assert (names(held, tmp_path), len(training)) == (["val/a/new.png"], 16)
    assert f"near.jpg looks like {tmp_path}/train/b/1.png" in caplog.text
    assert f"copy.png looks like {tmp_path}/train/a/0.png" in caplog.text
    training, held = prepared(tmp_path, validation=0)
    assert (len(training), len(held)) == (17, 0)


def test_a_group_in_two_given_splits_is_reported(caplog):
    examples = arrays({"a": 4, "b": 4}, lambda row: "ann" if row in (0, 1, 2) else f"other {row}")
    for row, split in {1: "val", 2: "test", 7: "val"}.items():
        examples[row] = replace(examples[row], split=split)
    assert [example.name for example in prepared(examples)[1].examples] == ["00007"]
    assert "00001 is in the group ann" in caplog.text and "flatters a test: ann" in caplog.text


@pytest.mark.parametrize("exact_rows", [10**6, 10], ids=["exact search", "approximate search"])
def test_near_copies_are_found_and_nothing_else(exact_rows, monkeypatch):
    monkeypatch.setattr(copies, "_EXACT_ROWS", exact_rows)
    pictures = [scene(seed) for seed in range(500)]
    pictures += [
        encode(pictures[0], "JPEG", quality=30),
        pictures[1].resize((48, 32), Image.Resampling.NEAREST),
        ImageEnhance.Brightness(pictures[2]).enhance(0.8),
    ]
    pixels = np.stack([load_image(picture, Recipe(24, 24)) for picture in pictures])
    assert copies.near_copies(pixels).tolist() == [[0, 500], [1, 501], [2, 502]]


def test_the_frames_of_a_fixed_camera_are_not_copies():
    noise = np.random.default_rng(0).normal(0, 3, (200, 32, 48, 3))
    frames = (np.asarray(scene(size=(48, 32))) + noise).clip(0, 255).astype(np.uint8)
    assert len(copies.near_copies(frames)) == 0
    assert len(copies.near_copies(np.arange(50, dtype=np.uint8).repeat(16).reshape(50, 4, 4, 1))) == 0
