"""Model files that load in ONNX Runtime, and yet would give wrong answers or fail later."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from kcnn import Classifier, KcnnError
from kcnn.metadata import Metadata
from kcnn.recipe import Recipe
from kcnn.rejecting import Reject
from kcnn.runtime import Session
from tests.models import COLOURS, colour_model, with_checksum

PROPS = Metadata(COLOURS, Recipe(8, 8)).to_props()
RELEASED = Path(__file__).parents[1] / "released" / "1" / "model.onnx"
BAD = {
    "threshold": ['"0.5"', "true", "NaN", "-0.1", "50", "[0.5]"],
    "labels": ['"rgb"', "[1, 2, 3]", '["a", "a", "b"]', '{"a": 0, "b": 1, "c": 2}', "[]", "null", '[["a"], "b", "c"]'],
    "format_version": ['"1"', "0", "0.5", "true"],
    "recipe": ['[["height", 8], ["width", 8]]'],
    "export": ["null"],
    "checksum": ["7"],
    "calibrated": ["1"],
    "provenance": ["[]"],
    "trained_on": ["[]"],
    "reject": [
        '["red"]',
        '{"classes": ["pink"], "threshold": 0.5}',
        '{"classes": ["red", "red"], "threshold": 0.5}',
        '{"classes": [], "threshold": 0.5}',
        '{"classes": ["red"], "threshold": NaN}',
    ],
    "evidence": [
        "[]",
        '{"right": [[0.5], [], []]}',
        '{"right": [[0.5], []], "wrong": [[], []]}',
        '{"right": [[2], [], []], "wrong": [[], [], []]}',
        '{"right": [[], [], []], "wrong": [[], [], []]}',
        '{"right": [[0.5], [], []], "wrong": [[], [], []], "images": {"classes": [0], "groups": [0]}}',
    ],
}


@pytest.mark.parametrize(("key", "value"), [(key, value) for key, values in BAD.items() for value in values])
def test_a_bad_value_is_named(key, value):
    with pytest.raises(KcnnError, match=rf"damaged metadata \(kcnn\.{key} must be"):
        Metadata.from_props(PROPS | {f"kcnn.{key}": value}, "model.onnx")


def test_metadata_that_cannot_be_read_is_refused():
    without_labels = {key: value for key, value in PROPS.items() if key != "kcnn.labels"}
    for content in (
        colour_model(props=without_labels),
        colour_model(props=PROPS | {"kcnn.export": "[" * 10**5}),
        colour_model().replace(b"green", b"gr\xff\xffn"),
    ):
        with pytest.raises(KcnnError, match="damaged metadata"):
            Session(content, "cpu")


@pytest.mark.parametrize("threshold", [0, 0.5, 1, 1.001])
def test_every_threshold_that_training_writes_is_kept(threshold):
    assert Session(colour_model(threshold=threshold), "cpu").metadata.threshold == threshold


def test_no_changed_bit_of_the_metadata_changes_what_a_model_says():
    content = with_checksum(colour_model(threshold=0.5, reject=Reject(("red",), 0.25), provenance={"run": "a"}))
    sound, passed = Session(content, "cpu").metadata, []
    for at in range(content.index(b"kcnn.format_version"), len(content)):
        with suppress(KcnnError):
            passed.append(Session(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :], "cpu", 1).metadata)
    # Only a change in the name of the checksum's own key passes.
    assert len(passed) <= len("kcnn.checksum") and all(each == replace(sound, checksum=None) for each in passed)


def test_other_tools_may_add_metadata_of_their_own():
    model = onnx.load_from_string(with_checksum(colour_model()))
    model.model_version, model.doc_string = 2**62, "long " * 99
    model.metadata_props.add(key="owner", value="line 3")
    assert Session(model.SerializeToString(), "cpu").metadata.version.startswith("model-")


def test_one_changed_bit_of_a_weight_is_refused():
    content = bytearray(with_checksum(RELEASED.read_bytes()))
    content[content.index(max((c.raw_data for c in onnx.load(RELEASED).graph.initializer), key=len))] ^= 1
    with pytest.raises(KcnnError, match="do not match its checksum"):
        Session(bytes(content), "cpu")


def test_a_released_model_with_its_first_or_last_layer_zeroed_is_refused(tmp_path):
    assert Classifier(RELEASED, "cpu").session.metadata.checksum is None
    layers = [node.input[1] for node in onnx.load(RELEASED).graph.node if node.op_type in ("Conv", "Gemm")]
    for name in (layers[0], layers[-1]):
        model = onnx.load(RELEASED)
        (weights,) = (constant for constant in model.graph.initializer if constant.name == name)
        weights.CopyFrom(numpy_helper.from_array(np.zeros(weights.dims, np.float32), name))
        onnx.save(model, tmp_path / "zeroed.onnx")
        with pytest.raises(KcnnError, match=r"zeroed\.onnx is damaged: it gives the same scores"):
            Classifier(tmp_path / "zeroed.onnx", "cpu")
