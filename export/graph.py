"""The ONNX graph of a network."""

import onnx
from onnx import TensorProto

from kcnn.export.builder import Builder
from kcnn.metadata import INPUT_NAME
from kcnn.trainer.network import Network, gradient_filters


def build(network: Network) -> onnx.ModelProto:
    architecture, g = network.architecture, Builder()
    x = g.op("Cast", INPUT_NAME, to=TensorProto.FLOAT)
    x = g.op("Transpose", g.op("Div", g.op("Sub", x, network.pixel_mean), network.pixel_std), perm=[0, 3, 1, 2])
    if architecture.gradients:
        x = g.op("Concat", x, g.op("Conv", x, gradient_filters(architecture.channels), pads=[1] * 4), axis=1)
    for block in network.blocks:
        layer = block.layer
        y = g.op("Conv", x, *block.folded(), strides=[layer.stride] * 2, pads=[layer.padding] * 4)
        if layer.pool > 1:
            y = g.op("MaxPool", y, kernel_shape=[layer.pool] * 2, strides=[layer.pool] * 2)
        x = g.op(layer.activation.title(), g.op("Add", y, x) if layer.residual else y)
    weight = network.beta.weight.detach() * network.feature_scale / network.temperature
    bias = network.beta.bias.detach() / network.temperature
    g.op("Softmax", g.op("Gemm", g.op("Flatten", x), weight, bias, transB=1), axis=1)
    return g.model((architecture.height, architecture.width, architecture.channels), len(bias))
