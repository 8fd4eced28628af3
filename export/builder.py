"""Write an ONNX graph one node at a time."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from kcnn.export.portable import OPSET, make_portable
from kcnn.export.tensors import NamedTensor
from kcnn.metadata import INPUT_NAME


def empty_model(image_shape: Sequence[int]) -> onnx.ModelProto:
    """Return a model that takes a batch of uint8 images, and has no nodes or outputs yet."""
    images = helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, ["batch", *image_shape])
    graph = helper.make_graph([], "kcnn", [images], [])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])


class Builder:
    """Collects nodes and constants, which `extend` then appends to a model."""

    def __init__(self, scope: str = "input") -> None:
        self.scope = scope
        """The names of new nodes start with this text, which a profiler or viewer shows."""
        self.nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Add a node and return its output's name. An input that is not a name becomes a constant."""
        name = f"{self.scope}/{kind}_{len(self.nodes)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, value: ArrayLike) -> str:
        """Add a float32 or int64 constant and return its name."""
        array = np.asarray(value)
        name = f"{self.scope}/constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array.astype("f4" if array.dtype.kind == "f" else "i8"), name))
        return name

    def reshape(self, x: str, *shape: int) -> str:
        """Reshape `x` to [-1, *shape]. The batch stays in the first axis, so no arithmetic on shapes is needed."""
        return self.op("Reshape", x, [-1, *shape])

    def max_pool(self, x: str, side: int) -> str:
        """Take the maximum of each square of `side` by `side` positions. A side of 1 adds no node."""
        return self.op("MaxPool", x, kernel_shape=[side] * 2, strides=[side] * 2) if side > 1 else x

    def to_float(self, x: str) -> str:
        """Cast `x` to float32."""
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def extend(self, model: onnx.ModelProto, output_name: str, output: NamedTensor) -> onnx.ModelProto:
        """Return a copy of `model` with the collected nodes, and with the float32 tensor `output` as a new output."""
        model = copy.deepcopy(model)
        model.graph.node.extend(self.nodes)
        model.graph.initializer.extend(self._constants)
        add_output(model, output_name, output.name, output.width)
        return make_portable(model)


def add_output(model: onnx.ModelProto, name: str, tensor: str, *shape: int) -> None:
    """Make a float32 `tensor` [batch, *shape], which no node reads, the model's next output, under this `name`."""
    (producer,) = (node for node in model.graph.node if tensor in node.output)
    producer.output[0] = name
    model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape]))
