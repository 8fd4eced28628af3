"""A fixed camera's model knows the shape of its frames."""

import json

import numpy as np
import pytest
from fastapi.testclient import TestClient

from kcnn import Classifier, KcnnError
from kcnn.images.shapes import common_size
from kcnn.metadata import Metadata
from kcnn.recipe import Recipe
from kcnn.rejecting import Reject
from kcnn.serve import create_app
from tests.models import COLOURS, picture, write_model

MIDDLE = (0.25, 0.25, 0.75, 0.75)


def model(path, region=None, reject=Reject(("red",), 0.5)):  # noqa: B008
    metadata = Metadata(COLOURS, Recipe(8, 8, region=region), reject=reject, frame_size=(160, 120))
    return write_model(path / "model.onnx", props=metadata.to_props())


@pytest.mark.parametrize(
    ("region", "size", "is_wrong"),
    [
        (MIDDLE, (160, 120), False),
        (MIDDLE, (320, 240), False),
        (MIDDLE, (80, 60), True),
        (MIDDLE, (160, 110), True),
        (MIDDLE, (8, 8), True),
        (None, (160, 110), False),
        (None, (8, 8), False),
        (None, (120, 160), True),
    ],
)
def test_an_image_that_was_cropped_already_or_has_another_shape_is_rejected(tmp_path, region, size, is_wrong):
    classifier = Classifier(model(tmp_path, region), "cpu")
    for image in (picture("lime", size, "JPEG"), np.full((*size[::-1], 3), (0, 255, 0), np.uint8)):
        answer = classifier.predict(image)
        assert answer["wrong_size"] == answer["reject"] == is_wrong == (answer.get("reason") == "wrong_size")


def test_a_model_with_no_reject_rule_checks_the_shape_only_if_it_has_a_region(tmp_path):
    tall = picture("lime", (30, 90))
    assert "wrong_size" not in Classifier(model(tmp_path, None, None), "cpu").predict(tall)
    assert Classifier(model(tmp_path, MIDDLE, None), "cpu").predict(tall)["wrong_size"]


def test_the_server_rejects_a_cropped_image(tmp_path):
    with TestClient(create_app(model(tmp_path, MIDDLE), device="cpu")) as client:
        assert client.post("/predict", content=picture("lime", (80, 60))).json()["reason"] == "wrong_size"
        assert 'flag="wrong_size",model="model"} 1.0' in client.get("/metrics").text


def test_only_images_that_mostly_have_one_shape_give_a_size():
    frames, recipe = [(1920, 1080)] * 7 + [(1280, 720)] * 2, Recipe(8, 8, region=MIDDLE)
    assert common_size(np.array([*frames, (500, 500)]), recipe) == (1920, 1080)
    assert common_size(np.array([*frames, *[(1080, 1920)] * 4]), recipe) is None


@pytest.mark.parametrize("size", [[0, 5], [5], "5x5", [5.5, 5]])
def test_a_damaged_size_is_refused(size):
    props = Metadata(COLOURS, Recipe(8, 8)).to_props() | {"kcnn.frame_size": json.dumps(size)}
    with pytest.raises(KcnnError, match="frame_size"):
        Metadata.from_props(props, "model.onnx")
