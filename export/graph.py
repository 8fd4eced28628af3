"""Build the forms of a network: ONNX graphs that give the same answers at different speeds."""

from typing import Literal, get_args

import numpy as np

from kcnn.errors import KcnnError
from kcnn.export import packing, transforms
from kcnn.export.builder import Builder, add_output, empty_model
from kcnn.export.chain import Chain, Convolution
from kcnn.export.inspecting import inspection_head
from kcnn.export.tensors import Graph, NamedTensor
from kcnn.export.traced import trace
from kcnn.metadata import DEFECT_MAP, INPUT_NAME, OUTPUT_NAME
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.inspector import COMPARED_LAYER, Inspector
from kcnn.trainer.networks.network import Network

Form = Literal["plain", "folded", "interleaved", "packed", "fourier", "winograd", "fourier-winograd"]
FORMS: tuple[Form, ...] = get_args(Form)
"""The simplest form comes first. Every form after `folded` also has the rewrites of `folded`."""


def graphs_of(network: Network, form: Form | Literal["auto"]) -> dict[Form, Graph]:
    """Return the graph in the named form, or for `auto` in every form that differs from all simpler ones."""
    available = FORMS if network.body.fused() else FORMS[:1]
    if form not in ("auto", *available):
        raise KcnnError(f"A pretrained backbone has only the plain form, not {form}. Leave out --form.")
    graphs: dict[Form, Graph] = {}
    for name in available if form == "auto" else (form,):
        if (graph := build(network, name)) not in graphs.values():
            graphs[name] = graph
    return graphs


def build(network: Network, form: Form) -> Graph:
    """Return the network's graph in `form`. A form rewrites only the layers that it suits, and none of a backbone's."""
    if not network.body.fused():
        return trace(network)
    architecture, chain, g = network.architecture, Chain.of(network), Builder()
    if form != "plain":
        chain = chain.with_input_folded().with_blocked_channels()
    elif architecture.gradients and architecture.layers[0].padding:
        chain = chain.with_input_folded()  # The gradients reach into the padding, and separate planes would not.
    interleaved = form == "interleaved" and architecture.channels > 1 and not architecture.layers[0].residual
    packed = form == "packed" and packing.can_pack(chain.layers[0])

    x = _normalised_pixels(g, architecture, chain, interleaved)
    if not (interleaved or packed):
        x = g.op("Transpose", x, perm=[0, 3, 1, 2])
    if chain.gradients is not None:
        x = g.op("Concat", x, g.op("Conv", x, chain.gradients, pads=[1] * 4), axis=1)

    inputs, maps, float_nodes = [], [], []
    for number, conv in enumerate(chain.layers, 1):
        g.scope, first_node = f"layer{number}", len(g.nodes)
        inputs.append(x)
        skipped = inputs[-conv.layer.span]
        x = g.op("GlobalAveragePool", x) if conv.layer.averaged else x
        if packed and number == 1:
            x = packing.packed_first_layer(g, x, conv)
        elif transform := transforms.transform_for(conv, form):
            x = _activation(g, transforms.pooled_convolution(g, x, conv, transform), skipped, conv)
            float_nodes += [node.name for node in g.nodes[first_node:]]
        else:
            x = _direct_layer(g, x, skipped, conv, form, interleaved and number == 1)
        maps.append(NamedTensor(x, len(conv.bias)))

    g.scope = "head"
    weight = chain.head.reshape(len(chain.head), -1)
    features = NamedTensor(g.op("Flatten", _pooled(g, x, architecture)), weight.shape[1])
    first_node, defect_map = len(g.nodes), None
    if isinstance(network, Inspector):
        logits, defect_map = inspection_head(g, network, chain, maps[COMPARED_LAYER], maps[-1], features.name)
        float_nodes += [node.name for node in g.nodes[first_node:]]
    else:
        logits = g.op("Gemm", features.name, weight, chain.head_bias, transB=1)
    probabilities = NamedTensor(g.op("Softmax", logits), len(weight))
    model = g.extend(empty_model(architecture.input_shape), OUTPUT_NAME, probabilities)
    if defect_map:
        add_output(model, DEFECT_MAP, defect_map, *architecture.shapes()[-1][1:])
    return Graph(model, tuple(maps), features, logits, tuple(float_nodes))


def _normalised_pixels(g: Builder, architecture: Architecture, chain: Chain, interleaved: bool) -> str:
    """Add the nodes that centre and scale the input. Return [batch, H, W, C], or [batch, 1, H, W * C] interleaved."""
    x = g.to_float(INPUT_NAME)
    if interleaved:
        x = g.reshape(x, 1, architecture.height, architecture.width * architecture.channels)
    # The constants span a row: broadcasting over three channels at a time is over 20 times slower.
    repeats = (architecture.width,) if interleaved else (architecture.width, 1)
    x = g.op("Sub", x, np.tile(chain.mean, repeats))
    return x if chain.std is None else g.op("Div", x, np.tile(chain.std, repeats))


def _direct_layer(g: Builder, x: str, skipped: str, conv: Convolution, form: Form, interleaved: bool) -> str:
    """Add a layer as an ordinary Conv. An `interleaved` x is one plane, whose rows hold each pixel's channels."""
    layer, weight, step = conv.layer, conv.weight, 1
    if interleaved:
        outputs, step, rows, _ = weight.shape
        weight = weight.transpose(0, 2, 3, 1).reshape(outputs, 1, rows, -1)
    strides, pads = [layer.stride, layer.stride * step], [layer.padding, layer.padding * step] * 2
    groups = {"group": len(weight)} if layer.depthwise else {}
    y = g.op("Conv", x, weight, conv.bias, strides=strides, pads=pads, **groups)
    if form != "plain" and layer.activation == "relu" and not layer.residual:
        # ReLU commutes with the pool. ONNX Runtime fuses a ReLU that directly follows a convolution, in int8 too.
        return g.max_pool(g.op("Relu", y), layer.pool)
    return _activation(g, g.max_pool(y, layer.pool), skipped, conv)


def _activation(g: Builder, y: str, skipped: str, conv: Convolution) -> str:
    """Add the end of a layer: the sum with `skipped` if the layer is residual, then the activation function."""
    y = g.op("Add", y, skipped) if conv.layer.residual else y
    return y if conv.layer.activation == "none" else g.op(conv.layer.activation.title(), y)


def _pooled(g: Builder, x: str, architecture: Architecture) -> str:
    """Add the architecture's pooling over the positions of the last layer's output `x`."""
    if architecture.pooling == "quarters":
        window, strides = architecture.quarters()
        return g.op("MaxPool", x, kernel_shape=window, strides=strides)
    if architecture.pooling == "strongest":
        return g.op("GlobalMaxPool", g.op("AveragePool", x, kernel_shape=architecture.neighbours(), strides=[1, 1]))
    if architecture.pooling == "grid" or architecture.layers[-1].averaged:
        return x
    return g.op(f"Global{architecture.pooling.title()}Pool", x)
