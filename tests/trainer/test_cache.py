"""The cache by image, its size limit, and what killed runs leave in it."""

import os
from dataclasses import dataclass, replace

import numpy as np
import pytest
from PIL import Image

from kcnn.errors import KcnnError
from kcnn.trainer import train
from kcnn.trainer.cache import space
from kcnn.trainer.cache.records import records
from kcnn.trainer.data import store
from kcnn.trainer.priors.describing import Describer
from kcnn.trainer.priors.kernels.base import Extractor, Kernel
from tests.trainer.damage import flipped, truncated
from tests.trainer.pretrained import save
from tests.trainer.shapes import examples, task_of, write_folder


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KCNN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_one_more_image_is_the_only_one_decoded(tmp_path, monkeypatch):
    data = write_folder(tmp_path / "data", 4)
    task_of(data, channels=3)
    added = next(data.iterdir()) / "added.png"
    Image.new("RGB", Image.open(next(data.rglob("*.png"))).copy().size, "red").save(added)
    decoded, load = [], store.load_image
    monkeypatch.setattr(store, "load_image", lambda source, recipe: decoded.append(source) or load(source, recipe))
    corpus = task_of(data, channels=3).corpus
    assert decoded == [added]
    np.testing.assert_array_equal(corpus.pixels, [load(example.source, corpus.recipe) for example in corpus.examples])


@pytest.mark.parametrize("blocks", [(), (48,)])
def test_a_pretrained_model_sees_each_image_once(blocks, tmp_path, monkeypatch):
    seen = []

    @dataclass(frozen=True)
    class Costly(Kernel):
        def extractor(self, corpus, device):
            return Extractor("costly", (4, 4, 3), lambda x: seen.extend(x) or x.flatten(1), 4, blocks=blocks)

    def features(images):
        return np.array(task_of(images).builder.source(Costly("costly", model="costly")).rows)

    images = examples(4, 4)
    features(images[:-1])
    seen.clear()
    warm = features(images)
    assert len(seen) == 2  # The new image, and one that shows how wide the features are.
    monkeypatch.setenv("KCNN_CACHE", str(tmp_path / "empty"))
    np.testing.assert_array_equal(warm, features(images))


def test_the_teachers_one_pass_also_gives_the_regions_and_they_are_the_same_from_the_cache(tmp_path, monkeypatch):
    save(tmp_path, "dinov2")
    task = task_of(examples(4, 4), kernel=f"hf:{tmp_path}")
    (kernel,) = task.kernels.values()
    cold = np.array(kernel.regions(task.corpus, task.device))
    monkeypatch.setattr(Describer, "compute", lambda *_: pytest.fail("computed again"))
    task.builder.factor(kernel)
    np.testing.assert_array_equal(kernel.regions(task.corpus, task.device), cold)


@pytest.mark.parametrize("damage", [flipped, truncated])
def test_only_a_damaged_record_is_computed_again(cache, damage):
    names, values, asked = [bytes([n]) * 16 for n in range(3)], np.arange(6.0).reshape(3, 2), []

    def read():
        with records("priors", "key", np.float64, (2,)) as known:
            return known.get_all(names, lambda new: asked.append(new) or values[new])

    read()
    (path,) = cache.rglob("*.records")
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        np.testing.assert_array_equal(read(), values)
    assert asked == [[0, 1, 2], [2]]


@pytest.mark.parametrize("width", [1, 30, 300, 3000])
def test_records_read_back_as_they_were_put_in_any_order_of_reads_and_writes(width):
    random, expected = np.random.default_rng(0), {}
    for _ in range(5):
        with records("priors", "key", np.float32, (width,)) as known:
            for name in (bytes([number]) * 16 for number in random.integers(0, 100, 60)):
                if name in expected:
                    np.testing.assert_array_equal(known.get(name), expected[name])
                else:
                    expected[name] = random.normal(size=width).astype(np.float32)
                    known.put(name, expected[name])


def test_a_small_image_that_is_added_to_a_cached_set_changes_no_other_image():
    data = examples(6, 14)
    task_of(data)
    data += [replace(data[0], name="z/copy"), replace(data[0], name="z/new", source=255 - data[0].source)]
    np.testing.assert_array_equal(task_of(data).corpus.pixels[..., 0], [example.source for example in data])


def test_the_files_used_longest_ago_go_first(cache, monkeypatch):
    paths = []
    for number in range(4):
        with space.entry("priors", number, ".rows") as path:
            path.write_bytes(bytes(900))
            path.with_suffix(".json").write_bytes(bytes(100))
        for file in (path, path.with_suffix(".json")):
            os.utime(file, (number, number))
        paths.append(path)
    with space.entry("priors", 0, ".rows"):
        pass
    (cache / "unpacked").mkdir()
    (cache / "unpacked" / "image.png").write_bytes(bytes(5000))
    monkeypatch.setenv("KCNN_CACHE_GB", "2.5e-6")
    space.trim()
    assert [path.exists() for path in paths] == [True, False, False, True]
    assert [path.with_suffix(".json").exists() for path in paths] == [True, False, False, True]
    assert (cache / "unpacked" / "image.png").exists()


def test_a_file_that_is_being_written_stays(monkeypatch):
    monkeypatch.setenv("KCNN_CACHE_GB", "0")
    with space.entry("images", "key", ".npy") as path:
        (half := path.with_name(f".kcnn-0123abcd.{path.name}")).write_bytes(b"half")
        space.trim()
        assert half.exists()
    space.trim()
    assert not half.exists()


def test_a_run_clears_what_killed_runs_left_and_keeps_the_limit(cache, tmp_path, monkeypatch):
    left = [
        cache / "priors" / f".kcnn-0123abcd.{32 * 'a'}.tensors",
        tmp_path / "run" / ".kcnn-0123abcd.checkpoint.safetensors",
    ]
    for path in left:
        path.parent.mkdir(parents=True)
        path.write_bytes(b"half")
    monkeypatch.setenv("KCNN_CACHE_GB", "4e-6")
    train(examples(4, 4), tmp_path / "run", steps=1, kernel="rbf", folds=0)
    assert not any(path.exists() for path in left)
    assert 0 < sum(path.stat().st_size for path in cache.rglob("*.*")) <= 4000


@pytest.mark.parametrize("text", ["ten", "-1", "nan"])
def test_a_limit_that_is_no_number_is_refused(monkeypatch, text):
    monkeypatch.setenv("KCNN_CACHE_GB", text)
    with pytest.raises(KcnnError, match="KCNN_CACHE_GB"):
        space.trim()
