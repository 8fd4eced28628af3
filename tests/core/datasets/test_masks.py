"""What lies among a data set's photos and is not one more of them."""

import numpy as np
import pytest
from PIL import Image

from kcnn.datasets import read_dataset


def tree(root, photos, masks=()):
    mask = np.zeros((32, 32), np.uint8)
    mask[8:20, 5:15] = 255
    for name in (*photos, *masks):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = mask if name in masks else np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
        Image.fromarray(pixels).save(root / name, "PNG")


def names(root):
    return [example.source.relative_to(root).as_posix() for example in read_dataset(root)]


@pytest.mark.parametrize(
    "mask",
    [
        "bad/0_mask.png",
        "bad/0_mask_1.png",
        "bad/0_GT.png",
        "bad/0.jpg.mask.png",
        "bad/mask_0.png",
        "bad/0_label.bmp",
        "bad/0.png",
        "bad/0_thumb.jpg",
        "bad/masks/0.png",
        "bad/thumbnails/0.jpg",
        "ground_truth/bad/7_mask.png",
        "masks/bad/0.png",
        "Mask_images/0_mask.png",
    ],
)
def test_a_mask_is_left_out_and_counted(mask, tmp_path, caplog):
    tree(tmp_path, photos := ["bad/0.jpg", "good/0.jpg"], [mask])
    assert names(tmp_path) == photos
    assert "Left out 1 file taken for masks" in caplog.text


@pytest.mark.parametrize(
    "photos",
    [
        ["bare/0.png", "mask/0.png"],
        ["gloves/0.jpg", "masks/0.png"],
        ["with_mask/0_mask.jpg", "without_mask/0.jpg"],
        ["a/bottle.jpg", "a/bottle_label.jpg", "a/other_mask.jpg", "b/0.jpg", "b/0.png"],
        ["recycle/0.png", "thumbs/0.png", "trash/0.png"],
    ],
    ids=" ".join,
)
def test_photos_that_only_sound_like_masks_or_bins_stay(photos, tmp_path):
    tree(tmp_path, photos)
    assert names(tmp_path) == photos


def test_bins_and_previews_are_passed_over(tmp_path):
    bins = [
        "#recycle",
        "#snapshot",
        "@Recycle",
        "@Recently-Snapshot",
        "cat/@__thumb",
        "$RECYCLE.BIN",
        "x Previews.lrdata",
    ]
    tree(tmp_path, ["cat/1.png", "cat/1.THM", *(f"{name}/2.png" for name in bins)])
    assert names(tmp_path) == ["cat/1.png"]


def test_folders_that_link_to_each_other_give_each_file_once_under_its_own_class(tmp_path):
    tree(tmp_path, photos := [f"{name}/1.png" for name in "abcdefghijkl"])
    for here in "abcdefghijkl":
        (tmp_path / here / "again.png").symlink_to("1.png")
        for there in "abcdefghijkl":
            (tmp_path / here / f"0{there}").symlink_to(f"../{there}")
    assert names(tmp_path) == photos


def test_class_folders_may_be_links_into_a_pool(tmp_path):
    tree(tmp_path, ["all/cat/1.png", "all/2.png", "all/3.png", "val/cat/4.png"])
    (tmp_path / "train" / "dog").mkdir(parents=True)
    (tmp_path / "train" / "cat").symlink_to("../all/cat")
    (tmp_path / "train" / "dog" / "2.png").symlink_to("../../all/2.png")
    assert names(tmp_path) == ["all/3.png", "train/cat/1.png", "train/dog/2.png", "val/cat/4.png"]
