"""Writing an ONNX graph one node at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from kcnn.metadata import INPUT_NAME, OUTPUT_NAME

# CUDA kernels for newer opsets arrive late, and their nodes would fall to the CPU.
OPSET = 18
IR_VERSION = 10


class Builder:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Add a node and return its output's name. An input that is not a name becomes a float32 or int64 constant."""
        name = f"{kind.lower()}_{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array.astype("f4" if array.dtype.kind == "f" else "i8"), name))
        return name

    def model(self, image: Sequence[int], classes: int) -> onnx.ModelProto:
        """The model from a batch of uint8 images of shape `image` to the output of the last node."""
        self._nodes[-1].output[0] = OUTPUT_NAME
        graph = helper.make_graph(
            self._nodes,
            "kcnn",
            [helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, ["batch", *image])],
            [helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.FLOAT, ["batch", classes])],
            self._constants,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
