"""A table's paths, URLs and ids lead to the right local file, or to none."""

import unicodedata
from random import Random

import pytest

from kcnn import KcnnError
from kcnn.datasets import Layout, read_dataset
from kcnn.datasets.locating import NameIndex
from tests.core.datasets.exports import entries, write


def located(root, *cells, header="path", **flags):
    write(root, files={"labels.csv": f"{header},label\n" + "".join(f"{cell},cat\n" for cell in cells)})
    return [e.source for e in read_dataset(root / "labels.csv", Layout(**flags))]


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("017", "train/017.jpg"),
        ("17", "train/017.jpg"),
        ("v1.2", "v1.2.png"),
        ("a.jpg", "images/A.JPG"),
        ("café.jpg", unicodedata.normalize("NFD", "café.jpg")),
        ("data/cat/a.jpg", "cat/a.jpg"),
        ("/home/someone/photos/a.jpg", "photos/a.jpg"),
        ("C:\\Users\\someone\\a.jpg", "a.jpg"),
        ("gs://bucket/a.jpg", "img/a.jpg"),
        ("/data/upload/3/a.jpg", "img/a.jpg"),
        ("/data/upload/3/0f3a9c1e-a.jpg", "img/0f3a9c1e-a.jpg"),
        ("/data/upload/3/0f3a9c1e-my_cat_2.jpg", "img/my cat (2).jpg"),
        ("/data/local-files/?d=pets/my%20cat.jpg", "my cat.jpg"),
        ("https://example.invalid/my%20cat.jpg?signature=x/y", "my cat.jpg"),
        ("gs://bucket/100%25.jpg", "100%25.jpg"),
    ],
)
def test_a_cell_is_matched_by_its_end(cell, file, tmp_path):
    write(tmp_path, file, "other.jpg")
    assert located(tmp_path, cell) == [tmp_path / file]


@pytest.mark.parametrize("header", ["id", "Image ID", "url"])
def test_other_names_for_the_path_column(header, tmp_path):
    write(tmp_path, "train/017.jpg")
    assert located(tmp_path, "017", header=header) == [tmp_path / "train/017.jpg"]


def test_the_longest_end_wins(tmp_path):
    write(tmp_path, "x/cat/1.jpg", "x/dog/1.jpg", "1.jpg")
    assert located(tmp_path, "s3://b/dog/1.jpg", "s3://b/cat/1.jpg") == [
        tmp_path / f"x/{n}/1.jpg" for n in ("dog", "cat")
    ]


@pytest.mark.parametrize(
    ("cells", "files"),
    [
        (["cat/2.jpg", "dog/1.jpg"], ["cat/1.jpg", "cat/2.jpg"]),
        (["gs://b/dog/2.jpg", "gs://b/dog/1.jpg"], ["cat/1.jpg", "dog/2.jpg"]),
        (["gs://b/dog/2.jpg", "gs://b/dog/1.jpg"], ["1.jpg", "dog/2.jpg"]),
        (["2.jpg", "/gone/batch1/frame.png"], ["2.jpg", "batch2/frame.png"]),
        (["2.jpg", "C:\\batch1\\frame.png"], ["2.jpg", "batch2/frame.png"]),
        (["2.jpg", "https://host/2024/cat/1.jpg"], ["2.jpg", "2025/cat/1.jpg"]),
        (["2.jpg", "../batch1/frame.png"], ["2.jpg", "frame.png"]),
        (["2.jpg", "1.jpg"], ["2.jpg", "thumbnails/1.jpg"]),
    ],
)
def test_another_image_never_stands_in_for_a_missing_one(cells, files, tmp_path):
    write(tmp_path, *files)
    assert [path.exists() for path in located(tmp_path, *cells)] == [True, False]


def test_an_id_with_two_files_needs_the_folder(tmp_path):
    write(tmp_path, "train/017.jpg", "test/017.jpg")
    with pytest.raises(KcnnError, match=r"line 2: '017' could be any of .*test/017.jpg, .*train/017.jpg.*--images"):
        located(tmp_path, "017")
    assert located(tmp_path, "017", images=tmp_path / "train") == [tmp_path / "train/017.jpg"]
    with pytest.raises(KcnnError, match=r"--images is .*gone, which is not a folder"):
        located(tmp_path, "017", images=tmp_path / "gone")


def test_two_paths_never_share_a_file(tmp_path):
    write(tmp_path, "1.jpg")
    with pytest.raises(KcnnError, match=r"line 3: .* both lead to"):
        located(tmp_path, "gs://b/cat/1.jpg", "gs://b/dog/1.jpg")


def test_urls_with_no_local_files(tmp_path):
    with pytest.raises(KcnnError, match=r"None of the images.*fetches nothing.*--images"):
        located(tmp_path, "gs://b/1.jpg", "gs://b/2.jpg")


def test_a_further_table_looks_beside_itself_first(tmp_path):
    write(tmp_path, "more/a.jpg", "img/a.jpg", "img/b.jpg", files={"more/x.csv": "path,label\na.jpg,1\nb.jpg,2"})
    examples = read_dataset(tmp_path / "more/x.csv", Layout(images=tmp_path / "img"), strict=False)
    assert [e.source for e in examples] == [tmp_path / "more/a.jpg", tmp_path / "img/b.jpg"]


def test_vertex_csv(tmp_path):
    text = "TRAINING,gs://b/a.jpg,cat\nvalidation,gs://b/b.jpg,dog\ngs://b/c.jpg,cat\nUNASSIGNED,gs://b/d.jpg\n"
    write(tmp_path, *(f"img/{name}.jpg" for name in "abcde"), files={"x.csv": text + "TEST,gs://b/e.jpg,dog,,"})
    labels, splits = ["cat", "dog", "cat", None, "dog"], ["train", "val", "train", "train", "test"]
    assert entries(tmp_path, "x.csv") == list(zip((f"img/{name}.jpg" for name in "abcde"), labels, splits, strict=True))


def test_label_studio_csv(tmp_path):
    text = '"annotation_id","annotator","choice","id","image"\n1,1,"cat",7,"/data/upload/3/a.jpg"\n'
    write(tmp_path, "img/a.jpg", "img/7.jpg", files={"x.csv": text})
    assert entries(tmp_path, "x.csv") == [("img/a.jpg", "cat", "train")]


@pytest.mark.parametrize("seed", range(20))
def test_the_index_agrees_with_comparing_every_path(seed, tmp_path):
    random = Random(seed)

    def path():
        return (*random.choices("ab", k=random.randrange(4)), "1.jpg")

    files = {("x",) * random.randrange(2) + path() for _ in range(6)}
    write(tmp_path, *map("/".join, files))
    index = NameIndex(tmp_path, True)
    for cell in (("y",) * random.randrange(2) + path() for _ in range(20)):
        found = {file.relative_to(tmp_path).parts for file in index.matches(cell, None)}
        longer = {file for file in files if file[-len(cell) :] == cell}
        if longer:
            assert found == ({cell} & longer or longer)
        assert all(file in longer or cell[-len(file) :] == file for file in found)
