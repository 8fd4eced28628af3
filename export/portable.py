"""Adapt a graph to the older runtimes in docs/runtimes.md, without changing its answers."""

import onnx
from onnx import helper

OPSET = 18
"""CUDA kernels for newer opsets arrive late, and their nodes would fall back to the CPU."""
IR_VERSION = 8
"""This is the lowest version that holds opset 18. ONNX Runtime 1.17 refuses version 10."""


def make_portable(model: onnx.ModelProto) -> onnx.ModelProto:
    """Change `model` in place so that older runtimes load it, and return it."""
    model.ir_version = IR_VERSION
    _add_kernel_shapes(model.graph)
    _reorder_gelu(model.graph)
    return model


def tensor_shapes(graph: onnx.GraphProto) -> dict[str, list[int]]:
    """Return the shapes that the graph records for its constants and inner tensors. An unknown size is 0."""
    shapes = {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in graph.value_info}
    return shapes | {constant.name: list(constant.dims) for constant in graph.initializer}


def _add_kernel_shapes(graph: onnx.GraphProto) -> None:
    """Give each convolution the attribute `kernel_shape`, which is optional in ONNX but which OpenCV 4 needs."""
    shapes = tensor_shapes(graph)
    for node in graph.node:
        if node.op_type == "Conv" and all(attribute.name != "kernel_shape" for attribute in node.attribute):
            node.attribute.append(helper.make_attribute("kernel_shape", shapes[node.input[1]][2:]))


def _reorder_gelu(graph: onnx.GraphProto) -> None:
    """Rewrite PyTorch's GELU, x · (½ · (erf + 1)), which crashes OpenCV on loading, as (x · (erf + 1)) · ½."""
    producers = {node.output[0]: node for node in graph.node}
    constants = {constant.name for constant in graph.initializer}
    for last in graph.node:
        halved = producers.get(last.input[1]) if last.op_type == "Mul" else None
        if halved is None or halved.op_type != "Mul" or halved.input[0] not in constants:
            continue
        plus_one = producers.get(halved.input[1])
        erf = producers.get(plus_one.input[0]) if plus_one and plus_one.op_type == "Add" else None
        if erf and erf.op_type == "Erf":
            x, half = last.input[0], halved.input[0]
            halved.input[0], last.input[:] = x, [halved.output[0], half]
