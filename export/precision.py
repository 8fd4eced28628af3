"""Convert an fp32 graph to int8 or fp16."""

import copy
import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from kcnn.export.inspecting import SCOPE
from kcnn.export.tensors import Graph
from kcnn.metadata import INPUT_NAME, OUTPUT_NAME
from kcnn.recipe import batch_limit
from kcnn.runtime import CPU_PROVIDER

Precision = Literal["fp32", "fp16", "int8"]


class _CalibrationImages(CalibrationDataReader):  # type: ignore[misc]
    """Feeds images to ONNX Runtime's quantiser, a few at a time."""

    def __init__(self, images: NDArray[np.uint8]) -> None:
        size = max(1, min(4, batch_limit(*images.shape[1:3]) // 4))
        self._feeds = ({INPUT_NAME: images[start : start + size]} for start in range(0, len(images), size))

    def get_next(self) -> dict[str, NDArray[np.uint8]] | None:
        return next(self._feeds, None)


def calibration_rows(targets: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark the samples that set int8's ranges: the second half, and all of any class that is scarce there.

    Held-out images come first, so the first half gives the parity gate images that nothing was fitted to. The samples
    are drawn from each class in turn, so a rare class lies in the first half. Ranges set without it would clip it.
    """
    later = np.arange(len(targets)) >= len(targets) // 2
    _, classes, sizes = np.unique(targets, return_inverse=True, return_counts=True)  # A drawn mark's target is -1.
    scarce: NDArray[np.bool_] = (np.bincount(classes, later) < sizes / 3)[classes]
    return later | scarce


def to_int8(graph: Graph, images: NDArray[np.uint8]) -> Graph:
    """Quantise `graph` statically, with a scale for each filter and the activation ranges that `images` reach."""
    # A traced backbone's other operators (normalisation, attention, smooth activations) suffer more than they gain.
    # The head's Gemm stays in fp32: with quantised weights, OpenCV 4.10 gets all but a batch's first image wrong.
    kinds = ["Conv", "MatMul"] + ([] if graph.traced else ["Add", "Relu", "MaxPool"])
    # The quantiser gives needless advice through the root logger, and would set up a handler there if it found none.
    silencer = logging.NullHandler()
    logging.root.addHandler(silencer)
    logging.root.addFilter(_is_not_advice)
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "int8.onnx"
            quantize_static(
                copy.deepcopy(graph.model),
                path,
                _CalibrationImages(images),
                op_types_to_quantize=kinds,
                nodes_to_exclude=list(graph.float_nodes),
                per_channel=True,
                activation_type=QuantType.QUInt8,
                reduce_range=True,  # Weights get 7 bits, since 8-bit products saturate on x86 without VNNI.
                extra_options={"TensorQuantOverrides": _range_of_pixels(graph.model, images)},
            )
            model = onnx.load(path)
    finally:
        logging.root.removeHandler(silencer)
        logging.root.removeFilter(_is_not_advice)
    return graph.converted(model, _dequantised_names(model))


def _dequantised_names(model: onnx.ModelProto) -> dict[str, str]:
    """Map the name of each quantised activation to the name of its dequantised value, which the next layer reads.

    The original name no longer holds that value, because the quantiser merges a ReLU into the rounding.
    """
    sources = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    restoring = (node for node in model.graph.node if node.op_type == "DequantizeLinear")
    return {sources[node.input[0]]: node.output[0] for node in restoring if node.input[0] in sources}


def _is_not_advice(record: logging.LogRecord) -> bool:
    """Return False for the quantiser's advice to preprocess the model, which these graphs do not need."""
    return "pre-processing before quantization" not in record.getMessage()


def _range_of_pixels(model: onnx.ModelProto, images: NDArray[np.uint8]) -> dict[str, list[dict[str, Any]]]:
    """Give the first convolution's input a range from black to white, since a defect's pixels are unusual ones."""
    if not (name := next((node.input[0] for node in model.graph.node if node.op_type == "Conv"), None)):
        return {}
    probe = copy.deepcopy(model)
    probe.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(probe.SerializeToString(), options, [CPU_PROVIDER])
    # Real images count too, since a transform may come before the first convolution.
    extremes = np.concatenate([images[:16], np.zeros_like(images[:1]), np.full_like(images[:1], 255)])
    ranges = [(x.min(), x.max()) for image in extremes for x in session.run([name], {INPUT_NAME: image[None]})]
    values = np.array(ranges)
    return {
        name: [{"rmin": np.array(min(values.min(), 0), np.float32), "rmax": np.array(max(values.max(), 0), np.float32)}]
    }


def to_fp16(graph: Graph) -> Graph:
    """Convert `graph` to half precision, except for the final softmax, any defect map, and the outputs."""
    model = copy.deepcopy(graph.model)
    (softmax,) = (node for node in graph.model.graph.node if OUTPUT_NAME in node.output)
    model.graph.node.remove(softmax)
    model.graph.output[0].name = graph.logits
    model.graph.ClearField("value_info")
    kept = [node.name for node in model.graph.node if node.name.startswith(f"{SCOPE}/")]
    half: onnx.ModelProto = convert_float_to_float16(model, keep_io_types=True, node_block_list=kept)
    _skip_casts_after(half.graph, kept)
    half.graph.node.append(softmax)
    half.graph.output[0].name = OUTPUT_NAME
    OnnxModel.graph_topological_sort(half.graph, is_deterministic=True)  # The converter puts its casts last.
    return replace(graph, model=half)


def _skip_casts_after(graph: onnx.GraphProto, kept: list[str]) -> None:
    """Keep the results of the `kept` nodes in float32. The converter passes each through fp16 to the next node."""
    producers = {name: node for node in graph.node for name in node.output}
    casts = [node for node in graph.node if node.op_type == "Cast" and node.input[0] in producers]
    skipped = {node.output[0]: node for node in casts if producers[node.input[0]].name in kept}
    for node in casts:
        if node.input[0] in skipped:
            node.input[0] = skipped[node.input[0]].input[0]
    for node in skipped.values():
        graph.node.remove(node)
