"""Small kcnn models built without torch, whose right answers are plain to see."""

import io
import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from kcnn.checksum import checksum_of
from kcnn.evidence import Evidence, Scored
from kcnn.metadata import EMBEDDING, INPUT_NAME, OUTPUT_NAME, UNFAMILIARITY, Metadata
from kcnn.recipe import Recipe

COLOURS = ("red", "green", "blue")
GAIN = 8 / 255
_SCORES = [[0.9, 0.05, 0.05], [0.1, 0.8, 0.1], [0.2, 0.2, 0.6], [0.25, 0.5, 0.25], [0.15, 0.15, 0.7]]
_COUNTS = [9, 9, 2, 1, 1]
EVIDENCE = Evidence(
    ((0.9,) * 9, (0.8,) * 9, (0.6,) * 2),
    ((0.5,), (0.7,), ()),
    Scored(np.repeat(_SCORES, _COUNTS, 0), np.repeat([0, 1, 2, 0, 1], _COUNTS), np.arange(22)).kept(),
)
"""20 of 22 are right. A threshold of 0.6 flags the one mistake on red, and 0.8 the one on green too.

Green has a probability of 0.15 or more in each of its 10 images, and in 3 of the 12 others.
"""


def colour_model(
    labels=COLOURS,
    *,
    side=8,
    threshold=None,
    gain=GAIN,
    work=0,
    batch="batch",
    props=None,
    evidence=None,
    further=False,
    **fields,
):
    """The bytes of a model that scores an image with the softmax of `gain` times its mean red, green and blue.

    `work` adds that many large matrix products for each image, which slow the model and leave its answers alone.
    `fields` go to the metadata, and `props` stands in place of it.
    `further` adds the mean colour as the embedding, and calls an image
    unfamiliar if that colour's length is over 255, as white's is.
    """
    constants = {"gain": np.float32(gain), "plane": np.array([1, 2])}
    nodes = [
        helper.make_node("Cast", [INPUT_NAME], ["pixels"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["pixels", "plane"], ["mean"], keepdims=0),
    ]
    if work:
        constants |= {"rows": np.array([512, 1, 1]), "first": np.array([0])}
        constants |= {"widen": np.eye(3, 256, dtype=np.float32), "narrow": np.eye(256, 3, dtype=np.float32)}
        constants |= {"same": np.eye(256, dtype=np.float32)}
        factors = ["widen", *["same"] * work, "narrow"]
        nodes.append(helper.make_node("Expand", ["mean", "rows"], ["step0"]))
        nodes += [helper.make_node("MatMul", [f"step{i}", by], [f"step{i + 1}"]) for i, by in enumerate(factors)]
        nodes.append(helper.make_node("ReduceMax", [f"step{len(factors)}", "first"], ["late"], keepdims=0))
    nodes += [
        helper.make_node("Mul", [nodes[-1].output[0], "gain"], ["margins"]),
        helper.make_node("Softmax", ["margins"], [OUTPUT_NAME]),
    ]
    widths = {OUTPUT_NAME: 3}
    if further:
        constants |= {"brightest": np.float32(255), "colour": np.array([1])}
        nodes += [
            helper.make_node("Identity", ["mean"], [EMBEDDING]),
            helper.make_node("ReduceL2", ["mean", "colour"], ["length"]),
            helper.make_node("Div", ["length", "brightest"], [UNFAMILIARITY]),
        ]
        widths |= {UNFAMILIARITY: 1, EMBEDDING: 3}
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, [batch, side, side, 3])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, width]) for name, width in widths.items()],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    metadata = Metadata(tuple(labels), Recipe(side, side, 3), threshold, evidence=evidence, **fields)
    helper.set_model_props(model, metadata.to_props() if props is None else props)
    return model.SerializeToString()


def with_checksum(content, of=None):
    """The model `content`, with the checksum of its own graph or of the model `of`."""
    model = onnx.load_from_string(content)
    props = {entry.key: entry.value for entry in model.metadata_props}
    model.metadata_props.add(key="kcnn.checksum", value=json.dumps(checksum_of(of or content, props)))
    return model.SerializeToString()


def write_model(path, *args, **kwargs):
    path.write_bytes(colour_model(*args, **kwargs))
    return path


def colour_scores(colour):
    """What `colour_model` gives for an image of one colour, or for an array [..., 3] of such colours."""
    odds = np.exp(GAIN * np.asarray(colour, np.float64))
    return odds / odds.sum(-1, keepdims=True)


def picture(colour, size=(20, 12), format="PNG"):
    """The bytes of an image file of one colour."""
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, format)
    return file.getvalue()
