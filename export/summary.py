"""Summarise what kind of image a graph was given, for the check for unfamiliar images.

The last features keep only what separates the classes, so a foreign image can look ordinary there. The summary holds
two earlier things: how much of each kind of detail the pixels have, and the mean of each channel of an early layer.
"""

import numpy as np
from numpy.typing import NDArray

from kcnn.export.builder import Builder
from kcnn.export.chain import CHANNEL_BLOCK, Array
from kcnn.export.tensors import Graph, NamedTensor
from kcnn.metadata import INPUT_NAME
from kcnn.trainer.networks.network import Network

Images = NDArray[np.uint8]

LAYERS = 2, 7
"""The early layer lies a third of the way into the network, within these bounds."""
BACKBONE_CONVOLUTIONS = 3
"""A pretrained backbone's early layer follows this many convolutions. In a ResNet-18, that is the first block."""
BACKBONE_CHANNELS = 64
"""The summary keeps at most this many of a backbone's channels."""
PATCH = 4
"""The detail filters read square patches with this side, in pixels."""
MOST_VALUES = 128 * 48
"""Patches are spaced out until together they hold no more values than this, which keeps the check cheap."""
FILTERS = CHANNEL_BLOCK
NOISE_FLOOR = 0.02
"""This many pixel levels are added to each filter's response, so that a flat image's is not rounding noise."""
DETAIL_POWER, LAYER_POWER = 0.03, 0.5
"""These powers make the summary more nearly Gaussian. A small power acts as a logarithm that is finite at 0."""


def summarise(g: Builder, graph: Graph, network: Network, images: Images) -> NamedTensor:
    """Add the nodes that summarise an image, with detail filters fitted to `images`. Return the summary's tensor."""
    _, height, width, channels = images.shape
    filters, bias = detail_filters(images)
    down = across = PATCH
    while (height // down) * (width // across) * filters[0].size > MOST_VALUES:
        down, across = (down + PATCH, across) if across > down else (down, across + PATCH)
    # The image is read as one plane of interleaved channels, which saves transposing it. The interleaved form
    # starts with the same two nodes, and ONNX Runtime runs such shared nodes once.
    pixels = g.reshape(g.to_float(INPUT_NAME), 1, height, width * channels)
    responses = g.op("Conv", pixels, filters, bias, strides=[down, across * channels])
    # This is Abs, in a form that ONNX Runtime fuses with the convolution.
    detail = g.op("GlobalAveragePool", g.op("LeakyRelu", responses, alpha=-1.0))

    means, count, power = _backbone_means(g, graph) if graph.traced else _layer_means(g, graph, network)
    joined = g.op("Flatten", g.op("Concat", detail, means, axis=1))
    powers = [DETAIL_POWER] * len(filters) + [power] * count
    return NamedTensor(g.op("Pow", joined, powers), len(powers))


def detail_filters(images: Images) -> tuple[Array, Array]:
    """Return principal axes of the images' patches, coarse to fine, as filters [n, 1, rows, columns * C] and biases."""
    count, height, width, channels = images.shape
    rows, columns = min(PATCH, height), min(PATCH, width)
    tiles = images[:, : height // rows * rows, : width // columns * columns]
    tiles = tiles.reshape(count, height // rows, rows, width // columns, columns * channels)
    patches = tiles.transpose(0, 1, 3, 2, 4).reshape(-1, rows * columns * channels)
    patches = patches[np.random.default_rng(0).permutation(len(patches))[:100_000]]
    mean = patches.mean(0)
    axes = np.linalg.eigh((patches - mean).T @ (patches - mean))[1].T[::-1]
    chosen = axes[np.linspace(0, len(axes) - 1, min(FILTERS, len(axes))).round().astype(int)]
    # A GPU's TF32 keeps as many bits as float16, and its rounding would swamp the finest detail.
    filters = chosen.astype(np.float16).astype(np.float64)
    return filters.reshape(-1, 1, rows, columns * channels), NOISE_FLOOR - filters @ mean


def _layer_means(g: Builder, graph: Graph, network: Network) -> tuple[str, int, float]:
    """Return the channel means [batch, count, 1, 1] of a built graph's early layer, their count and their power."""
    layers = network.architecture.layers
    number = min(len(layers), int(np.clip(len(layers) // 3, *LAYERS)))
    layer, maps = layers[number - 1], graph.feature_maps[number - 1]
    means = g.op("GlobalAveragePool", g.to_float(maps.name))
    if layer.channels % CHANNEL_BLOCK:  # A form may have added channels of zeros.
        means = g.op("Slice", means, [0], [layer.channels], [1])
    return means, layer.channels, LAYER_POWER if layer.activation == "relu" else 1


def _backbone_means(g: Builder, graph: Graph) -> tuple[str, int, float]:
    """Return the channel means [batch, count, 1, 1] of a traced graph's early layer, their count and their power."""
    if len(graph.feature_maps) < BACKBONE_CONVOLUTIONS:  # A transformer has no such layer, so its features stand in.
        count = min(graph.features.width, BACKBONE_CHANNELS)
        return g.reshape(g.op("Slice", g.to_float(graph.features.name), [0], [count], [1]), count, 1, 1), count, 1
    maps = graph.feature_maps[BACKBONE_CONVOLUTIONS - 1]
    means, count = g.op("GlobalAveragePool", g.to_float(maps.name)), min(maps.width, BACKBONE_CHANNELS)
    return g.op("Abs", g.op("Slice", means, [0], [count], [1])), count, LAYER_POWER
