import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kcnn import KcnnError
from kcnn.datasets import Layout, read_dataset
from tests.core.datasets.exports import entries, write
from tests.models import picture

RED, BLUE = picture("red"), picture("blue", format="JPEG")


def save(path, /, features=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), path)
    return path


def shard(path, images, labels):
    """As Hugging Face writes one."""
    return save(
        path,
        {"img": {"_type": "Image"}, "animal": {"names": ["dog", "cat"], "_type": "ClassLabel"}},
        path=["/elsewhere/a.jpg"] * len(images),
        img=[{"bytes": image, "path": "a.jpg"} for image in images],
        animal=labels,
        taken=pa.array([1] * len(images), pa.timestamp("ns")),
        embedding=[[0.5]] * len(images),
    )


def contents(path, **options):
    return [(e.source.read_bytes(), e.label, e.split) for e in read_dataset(path, **options)]


@pytest.mark.parametrize("name", ["data/{}-00000-of-00001.parquet", "default/{}/0000.parquet", "pets-{}.parquet"])
def test_shards_with_the_images_inside(name, tmp_path):
    shard(tmp_path / name.format("train"), [RED, BLUE, RED], [1, 0, -1])
    test = shard(tmp_path / name.format("test"), [BLUE], [1])
    write(tmp_path, files={"README.md": "Pets"})
    train = [(RED, "cat", "train"), (BLUE, "dog", "train"), (RED, None, "train")]
    assert contents(tmp_path) == [(BLUE, "cat", "test"), *train]
    assert contents(test) == [(BLUE, "cat", "train")]
    assert [label for _, label, _ in contents(tmp_path, labelled=False)] == [None] * 4


def test_plain_bytes_and_a_list_of_one_label(tmp_path):
    path = save(tmp_path / "x.pq", jpg=[RED, BLUE], kinds=[["cat"], []])
    assert contents(path, layout=Layout(label_column="kinds")) == [(RED, "cat", "train"), (BLUE, None, "train")]


def test_metadata_with_paths(tmp_path):
    write(tmp_path, "batch0/a.jpg", "batch1/b.jpg")
    save(tmp_path / "metadata.parquet", file_name=["batch0/a.jpg", "batch1/b.jpg"], label=[7, 0])
    assert entries(tmp_path) == [("batch0/a.jpg", "7", "train"), ("batch1/b.jpg", "0", "train")]


def test_class_folders_win_over_a_parquet_file_beside_them(tmp_path):
    write(tmp_path, "cat/a.jpg", "dog/b.jpg")
    save(tmp_path / "features.parquet", x=[1])
    assert [label for _, label, _ in entries(tmp_path)] == ["cat", "dog"]


def test_unpacked_images_are_kept_and_mended(tmp_path):
    path = shard(tmp_path / "x.parquet", [RED, BLUE], [0, 1])
    first, second = (example.source for example in read_dataset(path))
    written = first.stat().st_mtime_ns
    second.write_bytes(bytes(len(BLUE)))
    assert [example.source for example in read_dataset(path)] == [first, second]
    assert (first.stat().st_mtime_ns, second.read_bytes()) == (written, BLUE)


def test_refusals_name_the_cause(tmp_path, monkeypatch):
    with pytest.raises(KcnnError, match="row 2: the label is number 2, but the file names only 2"):
        read_dataset(shard(tmp_path / "a/train.parquet", [RED, RED], [0, 2]))
    with pytest.raises(KcnnError, match="row 1: the path is empty"):
        read_dataset(save(tmp_path / "a/train.parquet", image=[None, RED], label=[0, 1]))
    path = shard(tmp_path / "b/train.parquet", [RED], [0])
    with pytest.raises(KcnnError, match="several folders"):
        read_dataset(tmp_path)
    whole = path.read_bytes()
    for damaged in (whole[:-20], whole[:4] + bytes(50) + whole[54:]):
        path.write_bytes(damaged)
        with pytest.raises(KcnnError, match=r"train.parquet is cut off or damaged"):
            read_dataset(path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "kcnn.datasets.parquet")
    with pytest.raises(KcnnError, match=r"\[parquet\] extra"):
        read_dataset(path)
