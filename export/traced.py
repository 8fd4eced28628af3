"""Trace a network that has a pretrained backbone with PyTorch's exporter."""

import logging
import warnings

import onnx
import torch
from torch import Tensor, nn

from kcnn.export.portable import OPSET, make_portable, tensor_shapes
from kcnn.export.tensors import Graph, NamedTensor
from kcnn.metadata import INPUT_NAME, OUTPUT_NAME
from kcnn.trainer.networks.network import Network

LOGITS, FEATURES = "head/logits", "head/features"


class _WithInnerOutputs(nn.Module):
    """A network that also returns its logits and features, since the exporter can name only inputs and outputs."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.network.features(pixels)
        logits = self.network.beta(features) / self.network.temperature
        return logits.softmax(1), logits, features


def trace(network: Network) -> Graph:
    """Return the graph that PyTorch's exporter writes for `network`, with a batch axis of any size."""
    architecture = network.architecture
    # An example batch of 1 would freeze the axis. With channels last in memory, a global average pool would be
    # traced as a gather by computed indices, which OpenCV cannot load.
    planes = torch.zeros(2, architecture.channels, architecture.height, architecture.width, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # The warnings are about PyTorch's internals, and the parity gate checks the result.
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _WithInnerOutputs(network).eval(),
            (planes.permute(0, 2, 3, 1),),
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME, LOGITS, FEATURES],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    del graph.output[1:]  # The logits and features keep their names, as inner tensors.
    # The exporter's notes hold stack traces, with the paths of the machine that exports.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    shapes = tensor_shapes(graph)
    convolution_inputs = [node.input[0] for node in graph.node if node.op_type == "Conv"]
    maps = tuple(NamedTensor(name, shapes[name][1]) for name in convolution_inputs[1:])
    return Graph(make_portable(model), maps, NamedTensor(FEATURES, network.q), LOGITS, traced=True)
