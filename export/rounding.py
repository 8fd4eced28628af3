"""Round a network's weights to int8's grid so that its answers change as little as possible.

Each weight's rounding error is passed on to the weights not yet rounded, according to the covariance of their inputs
(Frantar et al. 2022). The mean of the remaining error is subtracted from the layer's output.
"""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kcnn.recipe import batch_limit
from kcnn.trainer.networks.layers import Block, Layers
from kcnn.trainer.networks.network import Network

STEPS = 64
"""ONNX Runtime's quantiser has this many levels on each side of 0 for 7-bit weights."""
DAMPING = 0.02
"""This share of the inputs' mean variance is added to the covariance's diagonal, so that it can be inverted."""
MOST_IMAGES = 64
"""The covariances are measured on at most this many images."""
MOST_INPUTS = 1200
"""A filter with more weights is left to the quantiser, because the work grows with the cube of their number."""


@torch.no_grad()
def rounded(network: Network, images: NDArray[np.uint8]) -> Network:
    """Return a copy of `network` whose weights lie on int8's grid, rounded to suit its activations on `images`.

    The pixels' scale moves into the first layer, so that every form finds that layer's weights on the same grid.
    A first layer that also reads gradient planes, or adds its input, cannot take that scale, and is not rounded.
    """
    network = copy.deepcopy(network).eval()
    assert isinstance(network.body, Layers)
    first, *blocks = network.body.blocks
    if not (network.architecture.gradients or first.layer.residual):
        first.weight.div_(network.pixel_std[:, None, None] / network.pixel_std.mean())
        network.pixel_std.fill_(network.pixel_std.mean())
        blocks.append(first)
    blocks = [b for b in blocks if b.layer.density == 1 and b.weight[0].numel() <= MOST_INPUTS]
    # Each layer is rounded as the images reach it, so its inputs include the earlier layers' errors.
    hooks = [block.register_forward_pre_hook(lambda block, inputs: _round(block, inputs[0])) for block in blocks]
    network.features(torch.from_numpy(images[: min(MOST_IMAGES, batch_limit(*images.shape[1:3]))]))
    for hook in hooks:
        hook.remove()
    return network


def _round(block: Block, x: Tensor) -> None:
    """Round one layer's weights in place for its inputs `x`, and correct its batch norm for the mean error."""
    layer, size = block.layer, block.weight[0].numel()
    groups = len(block.weight) if layer.depthwise else 1
    products, sums, count = torch.zeros(groups, size, size).double(), torch.zeros(groups, size, 1).double(), 0
    for part in (x.mean((2, 3), keepdim=True) if layer.averaged else x).split(8):
        patches = F.unfold(part, block.weight.shape[2:], padding=layer.padding, stride=layer.stride)
        patches = patches.transpose(0, 1).reshape(groups, size, -1)
        products, sums, count = products + patches @ patches.mT, sums + patches.sum(2, True), count + patches.shape[2]
    mean = sums / count
    covariance = products / count - mean @ mean.mT
    damping = covariance.diagonal(0, 1, 2).mean(1) * (DAMPING + size / count) + 1e-9
    inverse = torch.linalg.inv(covariance + damping[:, None, None] * torch.eye(size))
    before = block.weight.reshape(groups, -1, size).clone()
    after = round_to_grid(before, torch.linalg.cholesky(inverse, upper=True).float())
    block.mean.add_(((after - before) @ mean.float()).flatten())
    block.weight.copy_(after.reshape(block.weight.shape))


def round_to_grid(weights: Tensor, factor: Tensor) -> Tensor:
    """Round `weights` [groups, filters, size] one column at a time, and pass each error on to the later columns.

    `factor` is the upper Cholesky factor of the inverse covariance of each group's inputs.
    """
    step = weights.abs().amax(2, keepdim=True).clamp(min=1e-20) / STEPS
    original = (weights / step).mT.contiguous()
    adjusted = original.clone()
    for k in range(weights.shape[2]):
        # The largest weight sets the grid, so it must stay where it is.
        wanted = torch.where(original[:, k].abs() > STEPS - 1e-3, original[:, k], adjusted[:, k])
        whole = wanted.round().clamp(-STEPS, STEPS)
        passed = factor[:, k, k:] / factor[:, k, k, None]
        adjusted[:, k:].baddbmm_(passed[:, :, None], (adjusted[:, k] - whole)[:, None], alpha=-1)
    return adjusted.round().mT * step
