import io
import multiprocessing
import pickle

import numpy as np
import pytest
from PIL import Image

from kcnn import Classifier, ImageError, KcnnError
from kcnn.decision import ranking
from tests.models import colour_scores, picture, write_model


@pytest.fixture
def classifier(tmp_path):
    return Classifier(write_model(tmp_path / "model.onnx"), "cpu")


def test_every_kind_of_source_gives_the_same_prediction(classifier, tmp_path):
    data = picture((100, 160, 130))
    (tmp_path / "image.png").write_bytes(data)
    image = Image.open(io.BytesIO(data))
    _, green, blue = (pytest.approx(score, abs=1e-5) for score in colour_scores((100, 160, 130)))
    top = [{"label": "green", "score": green}, {"label": "blue", "score": blue}]
    for source in (data, tmp_path / "image.png", str(tmp_path / "image.png"), image, np.asarray(image)):
        assert classifier.predict(source, top=2) == {**top[0], "top": top}


def test_a_list_or_a_4d_array_gives_a_list_in_order(classifier):
    images = np.random.default_rng(0).integers(0, 256, (37, 8, 8, 3), np.uint8)
    expected = [classifier.labels[index] for index in images.mean((1, 2)).argmax(1)]
    for many in (images, list(images)):
        assert [result["label"] for result in classifier.predict(many)] == expected
    assert classifier.predict([]) == []


def test_ties_go_to_the_first_label_and_a_threshold_flags_them(tmp_path):
    classifier = Classifier(write_model(tmp_path / "model.onnx", threshold=0.5), "cpu")
    tied, clear = classifier.predict([picture("grey"), picture("blue")], top=99)
    assert [entry["label"] for entry in tied["top"]] == ["red", "green", "blue"]
    assert (tied["uncertain"], clear["uncertain"]) == (True, False)


def test_bad_input_is_refused(classifier):
    with pytest.raises(ImageError):
        classifier.predict(b"no image")
    with pytest.raises(KcnnError, match="top must be"):
        classifier.predict(picture("red"), top=0)


def test_the_best_classes_are_those_of_a_stable_sort():
    random = np.random.default_rng(0)
    for _ in range(200):
        scores, top = random.integers(0, 4, random.integers(1, 20)).astype(np.float32) / 4, random.integers(1, 12)
        assert ranking(scores, top) == sorted(range(len(scores)), key=lambda index: -scores[index])[:top]


@pytest.mark.parametrize("count", [0, 3, 5, 200])
def test_a_list_on_several_threads_keeps_its_order_and_its_errors(tmp_path, count):
    path, colours = write_model(tmp_path / "model.onnx"), np.random.default_rng(0).integers(0, 256, (count, 3))
    images, shared = [picture(tuple(colour)) for colour in colours.tolist()], Classifier(path, "cpu", threads=3)
    found, expected = shared.predict(images), [shared.predict(image) for image in images]
    assert [each["label"] for each in found] == [each["label"] for each in expected]
    assert [each["score"] for each in found] == pytest.approx([each["score"] for each in expected])
    with pytest.raises(KcnnError, match=r"missing\.png"):
        shared.predict([*images, tmp_path / "missing.png", *images])


def test_bgr_is_the_reversed_array(classifier):
    frames = np.random.default_rng(0).integers(0, 256, (5, 30, 40, 3), np.uint8)
    assert classifier.predict(frames[0], bgr=True) == classifier.predict(frames[0, ..., ::-1])
    assert classifier.predict(frames, bgr=True) == classifier.predict(frames[..., ::-1]) != classifier.predict(frames)


def test_a_generator_that_reuses_its_buffer_and_a_column_of_paths_give_lists(classifier, tmp_path):
    def frames(buffer):
        for colour in np.eye(3) * 255:
            buffer[:] = colour
            yield buffer

    class Column:
        """As a filtered pandas Series is: indexed by its rows' old numbers."""

        def __iter__(self):
            return iter(paths)

        def __getitem__(self, key):
            raise KeyError(key)

    paths = [str(tmp_path / f"{label}.png") for label in classifier.labels]
    for path, label in zip(paths, classifier.labels, strict=True):
        Image.new("RGB", (9, 9), label).save(path)
    for many in (frames(np.empty((8, 8, 3), np.uint8)), Column(), np.array(paths), np.array(paths, object)):
        assert tuple(result["label"] for result in classifier.predict(many)) == classifier.labels


def test_a_pickled_classifier_keeps_its_model_and_its_threshold_in_another_process(tmp_path):
    path, images = write_model(tmp_path / "model.onnx"), [picture("red"), picture("grey")]
    strict, lax = (Classifier(path, "cpu", threshold=threshold) for threshold in (0.9, 0.1))
    path.unlink()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(strict.predict, images) == [*map(strict.predict, images)]
    copies = pickle.loads(pickle.dumps([strict, lax]))
    assert [copy.predict(images[1])["uncertain"] for copy in copies] == [True, False]
