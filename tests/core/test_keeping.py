import shutil
import threading
from collections import Counter

import numpy as np
import pytest

from kcnn import KcnnError
from kcnn.images import load_image
from kcnn.keeping import LOG_NAME, Keeper, Offer, check_folder, chosen_of, keeper
from kcnn.recipe import Recipe
from tests.clips import blocks
from tests.models import picture


def doubtful(pixels, **fields):
    return Offer(pixels, pixels, "a", "doubtful")._replace(**fields)


def keep(folder, offers, **options):
    with Keeper(folder, **{"share": 0} | options) as kept:
        for offer in offers:
            kept.offer(offer)
    return kept


def reasons(folder):
    return Counter(map(chosen_of, folder.glob("*.kept-*")))


def test_each_kind_is_kept_once_and_named_for_how_it_was_chosen(tmp_path):
    kinds = [None, "rejected", "unfamiliar", "doubtful", "doubtful", None]
    offers = [doubtful(blocks(seed), reason=reason) for seed, reason in enumerate(kinds)]
    first = keep(tmp_path, offers)
    assert first.summary() == f"Kept 4 images in {tmp_path}: 1 rejected, 1 unfamiliar, 2 doubtful."
    assert keep(tmp_path, offers).counts == {"repeat": 4}
    assert reasons(tmp_path) == {"rejected": 1, "unfamiliar": 1, "doubtful": 2}


def test_the_random_share_is_drawn_from_doubtful_images_too(tmp_path):
    keep(tmp_path, map(doubtful, np.random.default_rng(0).integers(0, 256, (80, 32, 32, 3), np.uint8)), share=0.5)
    assert reasons(tmp_path).total() == 80 and 15 < reasons(tmp_path)["random"] < 65


def test_look_alikes_are_skipped_but_not_a_new_mark_on_the_same_scene(tmp_path):
    scene, noise = np.full((96, 96, 3), 120), np.random.default_rng(0).integers(-5, 6, (5, 96, 96, 3))
    images = (scene + noise).astype(np.uint8)
    images[4, 40:44, 40:44] = 0
    assert keep(tmp_path / "still", map(doubtful, images)).counts == {"doubtful": 2, "repeat": 3}
    images = [*np.random.default_rng(0).integers(0, 256, (10, 48, 48, 3), np.uint8)]
    images.append(images[3][:, ::-1] // 2)
    assert keep(tmp_path / "moved", map(doubtful, images)).counts == {"doubtful": 10, "repeat": 1}


def test_a_rejected_image_is_skipped_only_as_an_unchanged_frame(tmp_path):
    images = [*np.random.default_rng(0).integers(0, 250, (10, 48, 48, 3), np.uint8)]
    images += [images[3][:, ::-1] // 2, images[9] + 2]
    files, frames = ([doubtful(x, reason="rejected", is_frame=is_frame) for x in images] for is_frame in (False, True))
    assert keep(tmp_path / "files", files).counts == {"rejected": 12}
    same_input = (doubtful(images[0], image=x, reason="rejected") for x in [*images[:3], images[0]])
    assert keep(tmp_path / "large", same_input).counts == {"rejected": 3, "repeat": 1}
    assert keep(tmp_path / "frames", frames).counts == {"rejected": 11, "repeat": 1}


def test_an_image_that_could_not_be_written_is_not_remembered_as_kept(tmp_path):
    offers = [doubtful(blocks(0), image=tmp_path / "gone.png"), doubtful(blocks(0))]
    assert keep(tmp_path, offers).counts == {"failed": 1, "doubtful": 1}


def test_a_file_waits_for_the_disk_and_its_copy_is_as_private_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "_WAITING_BYTES", 1)
    (clip := tmp_path / "line.mp4").touch(0o600)
    assert keep(
        tmp_path / "kept", (doubtful(blocks(seed), source=clip, reason="rejected") for seed in range(20))
    ).counts == {"rejected": 20}
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "kept").iterdir()} == {0o600}


def test_a_kept_image_is_the_original(tmp_path):
    data, small, large = picture("red", format="JPEG"), blocks(0), np.full((400, 400, 3), (200, 90, 10), np.uint8)
    for number, image in enumerate((data, small[..., ::-1], large[..., ::-1])):
        with Keeper(tmp_path / str(number)) as kept:
            kept.offer(doubtful(small, image=image, is_frame=True))
    files = [next((tmp_path / name).glob("*.kept-*")) for name in "012"]
    assert [file.suffix for file in files] == [".jpg", ".png", ".jpg"] and files[0].read_bytes() == data
    assert np.array_equal(load_image(files[1], Recipe(48, 64)), small)
    assert np.abs(load_image(files[2], Recipe(400, 400)) - large.astype(int)).max() <= 2


def test_keepers_share_the_cap_and_delete_nothing_to_make_room(tmp_path, caplog):
    (tmp_path / "mine.png").write_bytes(bytes(9000))
    with Keeper(tmp_path, 0.005, 0) as first, Keeper(tmp_path, 0.005, 0) as second:
        for seed in range(40):
            (first, second)[seed % 2].offer(doubtful(blocks(seed)))
    assert 3500 < sum(file.stat().st_size for file in tmp_path.iterdir() if file.name != LOG_NAME) - 9000 <= 5000
    assert (first.counts + second.counts)["doubtful"] == reasons(tmp_path)["doubtful"] and "is full" in caplog.text


def test_a_stalled_or_failing_disk_does_not_hold_up_or_fail_the_caller(tmp_path, monkeypatch, caplog):
    free, as_file = threading.Event(), keeper._as_file
    monkeypatch.setattr(keeper, "_as_file", lambda *arguments: free.wait() and as_file(*arguments))
    monkeypatch.setattr(keeper, "_WAITING_BYTES", 50_000)
    check_folder(tmp_path / "kept", 1)
    with Keeper(tmp_path / "kept") as kept:
        for seed in range(20):
            kept.offer(doubtful(blocks(seed)))
        shutil.rmtree(tmp_path / "kept")
        (tmp_path / "kept").touch()
        free.set()
    assert kept.counts == {"failed": 3, "busy": 17} and caplog.text.count("could not be kept") == 1
    with pytest.raises(KcnnError, match="which is a file"):
        check_folder(tmp_path / "kept", 1)


def test_rejected_frames_that_differ_by_a_hairline_are_all_kept_and_noise_is_no_difference(tmp_path):
    def frame(place, seed):
        pixels = np.random.default_rng(seed).integers(114, 127, (1080, 1920, 3), np.uint8)
        pixels[500:502, 100 * place : 100 * place + 25] = 0
        return Offer(pixels, np.full((8, 8, 3), 120, np.uint8), "bad", "rejected", is_frame=True)

    with Keeper(tmp_path, share=0) as kept:
        for seed, place in enumerate([1, 1, 2, 3, 3]):
            kept.offer(frame(place, seed))
    assert kept.counts == {"rejected": 3, "repeat": 2}


def test_a_copy_from_a_private_folder_is_private(tmp_path):
    (tmp_path / "private").mkdir(0o700)
    (clip := tmp_path / "private" / "line.mp4").touch(0o644)
    keep(tmp_path / "kept", [doubtful(blocks(0), source=clip)])
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "kept").iterdir()] == [0o600] * 2
