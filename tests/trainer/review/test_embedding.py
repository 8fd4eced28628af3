"""Reading images and computing their features, with no run."""

import numpy as np
import pytest
import torch

from kcnn.datasets import DataSettings
from kcnn.errors import KcnnError
from kcnn.trainer.review import embedding
from kcnn.trainer.review.embedding import Embedder, read_images, unit_vectors
from tests.trainer.review.spots import each_class, write_spots

SETTINGS = DataSettings()


def test_a_tables_labels_count_and_a_folders_subfolders_do_not(tmp_path):
    root = write_spots(tmp_path / "pile", {"monday/a.png": "red", "tuesday/b.png": "green"}, 0)
    (tmp_path / "some.csv").write_text("path,label\npile/monday/a.png,red\npile/tuesday/b.png,\n")
    (tmp_path / "none.csv").write_text("path\npile/monday/a.png\n")
    found = [read_images(path, SETTINGS) for path in (root, tmp_path / "some.csv", tmp_path / "none.csv")]
    assert [[example.label for example in examples] for examples in found] == [[None, None], ["red", None], [None]]


def test_without_the_teacher_like_images_are_still_near_and_bad_files_are_named(tmp_path, caplog):
    files = each_class(8, "all")
    (write_spots(tmp_path, files, 0) / "all" / "1-3.png").write_bytes(b"")
    embedder = Embedder(read_images(tmp_path, SETTINGS), SETTINGS, pretrained=True)
    rows, features = embedder.sample()
    assert not embedder.has_teacher and "texture, colour and edges instead" in caplog.text
    assert len(rows) == 23 and "Left out 1 file" in caplog.text and "1-3.png" in caplog.text
    points = unit_vectors(features)
    kinds = np.array([files[f"all/{embedder.examples[row].source.name}"] for row in rows])
    assert (kinds[(points @ points.T).fill_diagonal_(-1).argmax(1)] == kinds).mean() > 0.9


def test_a_sample_has_every_label_and_is_decoded_once(tmp_path, monkeypatch):
    write_spots(tmp_path / "pile", each_class(8, "all"), 0)
    (tmp_path / "labels.csv").write_text("path,label\npile/all/2-7.png,red\n")
    examples = read_images(tmp_path / "pile", DataSettings(more_labels=(tmp_path / "labels.csv",)))
    rows, features = Embedder(examples, SETTINGS, pretrained=False).sample(5)
    assert len(rows) == 6 and examples[rows[-1]].label == "red"
    monkeypatch.setattr(embedding, "load_image", None)
    assert torch.equal(Embedder(examples, SETTINGS, pretrained=False).sample(5)[1], features)


def test_a_pile_with_nothing_readable_is_refused(tmp_path):
    (tmp_path / "a.png").touch()
    with pytest.raises(KcnnError, match="1 of 1 files cannot be read"):
        Embedder(read_images(tmp_path, SETTINGS), SETTINGS, pretrained=False).sample()
