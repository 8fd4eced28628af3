"""A network whose weights already lie on int8's grid, rounded so that its answers change as little as they can.

Each weight's rounding error is passed on to those not yet rounded, by how their inputs vary together (Frantar et al.
2022), and what is left of it on average goes into the bias.
"""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer.networks.layers import Block, Layers
from kcnn.trainer.networks.network import Network

STEPS = 64
"""On each side of 0, as ONNX Runtime's quantiser has them for 7 bits."""
DAMPING = 0.02
MOST_IMAGES = 64
MOST_INPUTS = 1200
"""A filter with more weights is left to the quantiser: the work grows with their cube."""


@torch.no_grad()
def rounded(network: Network, images: NDArray[np.uint8]) -> Network:
    """The pixels' scale moves into the first layer, so that every form finds that layer's weights on the same grid.

    A first layer that also reads gradient planes, or adds its input, cannot take that scale, and is left alone.
    """
    network = copy.deepcopy(network).eval()
    assert isinstance(network.body, Layers)
    first, *blocks = network.body.blocks
    if not (network.architecture.gradients or first.layer.residual):
        first.weight.div_(network.pixel_std[:, None, None] / network.pixel_std.mean())
        network.pixel_std.fill_(network.pixel_std.mean())
        blocks.append(first)
    blocks = [b for b in blocks if b.layer.density == 1 and b.weight[0].numel() <= MOST_INPUTS]
    # Each layer is rounded as the images reach it, so it sees the errors of those before.
    hooks = [block.register_forward_pre_hook(lambda block, inputs: _round(block, inputs[0])) for block in blocks]
    network.features(torch.from_numpy(images[:MOST_IMAGES]))
    for hook in hooks:
        hook.remove()
    return network


def _round(block: Block, x: Tensor) -> None:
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
    after = on_grid(before, torch.linalg.cholesky(inverse, upper=True).float())
    block.mean.add_(((after - before) @ mean.float()).flatten())
    block.weight.copy_(after.reshape(block.weight.shape))


def on_grid(weights: Tensor, factor: Tensor) -> Tensor:
    """Round [groups, filters, size]. `factor` is the upper Cholesky factor of each group's inverse covariance."""
    step = weights.abs().amax(2, keepdim=True).clamp(min=1e-20) / STEPS
    original = (weights / step).mT.contiguous()
    left = original.clone()
    for k in range(weights.shape[2]):
        # The largest weight sets the grid, so it must stay where it is.
        wanted = torch.where(original[:, k].abs() > STEPS - 1e-3, original[:, k], left[:, k])
        whole = wanted.round().clamp(-STEPS, STEPS)
        passed = factor[:, k, k:] / factor[:, k, k, None]
        left[:, k:].baddbmm_(passed[:, :, None], (left[:, k] - whole)[:, None], alpha=-1)
    return left.round().mT * step
