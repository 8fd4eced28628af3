import gzip
import struct
import unicodedata

import numpy as np
import pytest

from kcnn import KcnnError
from kcnn.datasets import Layout, read_dataset
from tests.models import picture


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(picture("red"))
    return root


def listing(root, field="label", **options):
    return {e.source.relative_to(root).as_posix(): getattr(e, field) for e in read_dataset(root, **options)}


def test_class_folders_as_people_have_them(tmp_path, caplog):
    accented = unicodedata.normalize("NFD", "café")
    wanted = {"a cat/1.JPG": "a cat", "a cat/x/y/no suffix": "a cat", "猫/写真.png": "猫", f"{accented}/1.png": "café"}
    litter = [".DS_Store", "猫/._写真.png", "猫/Thumbs.db", "__MACOSX/猫/1.png", "猫/.ipynb_checkpoints/1.png"]
    tree(tmp_path, *wanted, *litter, "loose.png", "unlabeled/1.png")
    (tmp_path / "猫" / "notes.txt").write_text("a note")
    (tmp_path / "猫" / "empty.jpg").touch()
    assert listing(tmp_path) == wanted | {"猫/empty.jpg": "猫", "loose.png": None, "unlabeled/1.png": None}
    assert "notes.txt" in caplog.text and "loose.png" in caplog.text
    assert "Thumbs" not in caplog.text


def test_links_are_followed_but_not_in_circles(tmp_path, caplog):
    root = tree(tmp_path, "elsewhere/1.png", "data/cat/2.png") / "data"
    (root / "dog").symlink_to(tmp_path / "elsewhere")
    (root / "cat" / "3.png").symlink_to(tmp_path / "elsewhere" / "1.png")
    (root / "cat" / "up").symlink_to(tmp_path)
    (root / "cat" / "self").symlink_to("self")
    assert listing(root) == {"cat/2.png": "cat", "cat/3.png": "cat", "dog/1.png": "dog"}
    assert "links to a folder above itself" in caplog.text


def test_splits(tmp_path):
    tree(tmp_path, "Train/cat/1.png", "valid/cat/2.png", "test/dog/3.png", "test/4.png", "extra/x/5.png")
    assert list(listing(tmp_path, "split").values()) == ["train", "train", "test", "test", "val"]
    assert list(listing(tmp_path).values()) == ["cat", None, None, "dog", "cat"]


@pytest.mark.parametrize("classes", [("bus", "train"), ("invalid", "valid"), ("control", "test")])
def test_a_class_may_have_the_name_of_a_split(classes, tmp_path):
    tree(tmp_path, *(f"{name}/1.png" for name in classes))
    assert [(e.label, e.split) for e in read_dataset(tmp_path)] == [(name, "train") for name in classes]


@pytest.mark.parametrize(
    "splits",
    [
        {"training_set": "train", "test_set": "test"},
        {"training_set/training_set": "train", "test_set/test_set": "test"},
        {"train": "train", "eval": "test"},
        {"train": "train", "eval": "val", "test": "test"},
        {"seg_train": "train", "seg_test": "test"},
        {"TrainImages": "train", "Validation Data": "val", "testset": "test"},
        {"train2017": "train", "val2017": "val"},
        {"test_set": "test"},
    ],
    ids=" ".join,
)
def test_other_names_for_splits(splits, tmp_path, caplog):
    tree(tmp_path, *(f"{name}/{label}/1.png" for name in splits for label in ("cat", "dog")))
    assert listing(tmp_path, "split") == {
        f"{n}/{c}/1.png": split for n, split in splits.items() for c in ("cat", "dog")
    }
    assert set(listing(tmp_path).values()) == {"cat", "dog"}
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize(
    ("folders", "doubt"),
    [
        (("test_tube", "train_station"), True),
        (("bus", "eval", "train"), True),
        (("real/cat", "train/cat"), True),
        (("cat/test", "cat/train", "dog/train"), True),
        (("bullet_train", "freight_train"), False),
        (("test1", "test2"), False),
        (("constraint", "contest"), False),
    ],
    ids=str,
)
def test_classes_that_sound_like_splits(folders, doubt, tmp_path, caplog):
    tree(tmp_path, *(f"{name}/1.png" for name in folders))
    assert [(e.label, e.split) for e in read_dataset(tmp_path)] == [(name.split("/")[0], "train") for name in folders]
    assert ("splits" in caplog.text and "WARNING" in caplog.text) == doubt


@pytest.mark.parametrize("split", ["", "train/"])
def test_no_label_is_unlabelled_unless_the_classes_are_about_labels(split, tmp_path, caplog):
    tree(tmp_path, *(f"{split}{name}/1.png" for name in ("cat", "dog", "no_label")))
    assert list(listing(tmp_path).values()) == ["cat", "dog", None]
    assert "If that is a class, rename it" in caplog.text
    tree(tmp_path, f"{split}torn_label/1.png")
    assert list(listing(tmp_path).values()) == ["cat", "dog", "no_label", "torn_label"]


def test_groups_from_subfolders(tmp_path):
    tree(tmp_path, "ok/lot1/day/1.png", "bad/lot1/2.png", "bad/3.png")
    layout = Layout(group_by_subfolder=True)
    assert listing(tmp_path, "group", layout=layout) == {
        "ok/lot1/day/1.png": "lot1",
        "bad/lot1/2.png": "lot1",
        "bad/3.png": None,
    }
    assert listing(tmp_path / "ok", "group", layout=layout, labelled=False) == {"lot1/day/1.png": "lot1"}
    with pytest.raises(KcnnError, match="CLASS/GROUP/image"):
        read_dataset(tmp_path / "bad", layout)


def test_what_is_no_data_set(tmp_path):
    tree(tmp_path, "one.png")
    (tmp_path / "empty").mkdir()
    for name, cause in {"gone": "does not exist", "empty": "has no images", "one.png": "is one image"}.items():
        with pytest.raises(KcnnError, match=f"{name} {cause}"):
            read_dataset(tmp_path / name)
    with pytest.raises(KcnnError, match="Give the CSV file itself"):
        read_dataset(tmp_path, Layout(label_column="pose"))


def write_idx(path, array):
    data = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


IMAGES = np.arange(5 * 6).reshape(5, 2, 3)


@pytest.fixture
def digits(tmp_path):
    write_idx(tmp_path / "train-images-idx3-ubyte.gz", IMAGES[:3])
    write_idx(tmp_path / "train-labels-idx1-ubyte.gz", np.array([7, 0, 10]))
    write_idx(tmp_path / "t10k-images.idx3-ubyte", IMAGES[3:])
    write_idx(tmp_path / "t10k-labels.idx1-ubyte", np.array([0, 7]))
    return tmp_path


def test_idx(digits):
    write_idx(digits / "train-images-idx3-ubyte", IMAGES[:3])  # Unpacked beside the original.
    examples = read_dataset(digits)
    assert [e.label for e in examples] == ["7", "0", "10", "0", "7"]
    assert [e.split for e in examples] == ["train"] * 3 + ["test"] * 2
    assert np.array_equal([e.source for e in examples], IMAGES)
    assert len({e.name for e in examples}) == 5


def test_idx_without_labels(digits):
    (digits / "train-labels-idx1-ubyte.gz").unlink()
    assert [e.label for e in read_dataset(digits / "train-images-idx3-ubyte.gz", labelled=False)] == [None] * 3
    with pytest.raises(KcnnError, match="train-labels-idx1-ubyte is not beside it"):
        read_dataset(digits)


def test_idx_labels_of_another_set(digits):
    write_idx(digits / "t10k-labels.idx1-ubyte", np.arange(3))
    with pytest.raises(KcnnError, match=r"2 images, but .* 3 labels"):
        read_dataset(digits)


@pytest.mark.parametrize("name", ["train-images-idx3-ubyte.gz", "t10k-images.idx3-ubyte"])
@pytest.mark.parametrize("length", [0, 9, -3])
def test_idx_cut_off(digits, name, length):
    (digits / name).write_bytes((digits / name).read_bytes()[:length])
    with pytest.raises(KcnnError, match=f"{name} is cut off"):
        read_dataset(digits)
