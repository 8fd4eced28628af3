"""Rewrite the first layer to read four neighbouring pixels as one pixel with four times the channels.

ONNX Runtime's fast int8 convolution needs a multiple of four input channels, and an image has one or three.
"""

import numpy as np

from kcnn.export.builder import Builder
from kcnn.export.chain import Convolution

PIXELS = 4
"""This many neighbouring pixels of a row become one."""


def can_pack(conv: Convolution) -> bool:
    """Return whether `packed_first_layer` supports this layer's filters, stride, activation and input width."""
    layer, (_, width) = conv.layer, conv.size
    centred = conv.weight.shape[2:] == (2 * layer.padding + 1,) * 2 and layer.padding <= PIXELS
    fits = width % PIXELS == 0 and PIXELS % layer.stride == 0
    return centred and fits and layer.activation == "relu" and not (layer.residual or layer.depthwise)


def packed_first_layer(g: Builder, pixels: str, conv: Convolution) -> str:
    """Add the layer, from centred pixels [batch, H, W, C] to its usual output [batch, channels, rows, columns]."""
    layer, (height, width), (outputs, channels, side, _) = conv.layer, conv.size, conv.weight.shape
    stride, padding, count = layer.stride, layer.padding, PIXELS // layer.stride
    # Each group of pixels gives `count` columns of output, whose filters may reach into the groups on either side.
    before, after = int(padding > 0), int(padding >= stride)
    weight = np.zeros((count, outputs, channels, side, (before + 1 + after) * PIXELS))
    for column in range(count):
        start = before * PIXELS + column * stride - padding
        weight[column, ..., start : start + side] = conv.weight
    weight = weight.reshape(count * outputs, channels, side, -1, PIXELS).transpose(0, 4, 1, 2, 3)

    x = g.op("Transpose", g.reshape(pixels, height, width // PIXELS, PIXELS * channels), perm=[0, 3, 1, 2])
    filters = weight.reshape(count * outputs, PIXELS * channels, side, -1), np.tile(conv.bias, count)
    y = g.op("Relu", g.op("Conv", x, *filters, strides=[stride, 1], pads=[padding, before, padding, after]))
    # In int8, ONNX Runtime keeps channels last, so these transposes cancel against its own.
    y = g.reshape(g.op("Transpose", y, perm=[0, 2, 3, 1]), -(-height // stride), width // stride, outputs)
    return g.max_pool(g.op("Transpose", y, perm=[0, 3, 1, 2]), layer.pool)
