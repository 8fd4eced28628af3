"""Make the ranges of each layer's channels more alike, because int8 gives all of a layer's channels one scale."""

import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer.networks.inspector import COMPARED_LAYER, Inspector
from kcnn.trainer.networks.layers import Layers
from kcnn.trainer.networks.network import Network

STRENGTH = 0.5
"""A channel that feeds full filters is scaled by this power of its relative range. On MobileNetV4, int8 then moves
log-probabilities by 10% of their variation, against 15% with a power of 1."""
FLOOR = 0.05
"""A channel's range counts as at least this share of its layer's widest, since other images may excite it more."""


@torch.no_grad()
def equalised(network: Network, images: NDArray[np.uint8]) -> Network:
    """Return a copy of `network` that gives the same answers, with more even channel ranges on `images`.

    Each narrow channel is scaled up, and the next layer's weights on it are scaled down (Nagel et al. 2019). This is
    exact because ReLU commutes with a positive scale.
    """
    network = copy.deepcopy(network).eval()
    assert isinstance(network.body, Layers)
    blocks = network.body.blocks
    peaks: list[list[Tensor]] = [[] for _ in blocks]
    hooks = [
        block.register_forward_hook(lambda _, __, y, found=found: found.append(y.abs().amax((0, 2, 3))))
        for block, found in zip(blocks, peaks, strict=True)
    ]
    network.features_of(images)
    for hook in hooks:
        hook.remove()

    # A residual connection adds two layers' outputs, so both layers must be scaled alike.
    # firsts[n] is the earliest layer that such connections tie to layer n.
    firsts: list[int] = []
    for number, block in enumerate(blocks):
        source = number - block.layer.span
        firsts.append(firsts[source] if block.layer.residual and source >= 0 else number)
    for first in set(firsts):
        tied = [number for number, own in enumerate(firsts) if own == first]
        peak = torch.stack([part for number in tied for part in peaks[number]]).amax(0)
        # Layers keep their scale if they feed the head, or if a residual connection adds the image to them.
        fixed = tied[-1] == len(blocks) - 1 or blocks[first].layer.residual
        if fixed or not peak.any() or any(blocks[number].layer.activation == "tanh" for number in tied):
            continue
        # Depthwise filters have an int8 scale for each channel, so they can absorb all of the unevenness.
        depthwise = all(blocks[number + 1].layer.depthwise for number in tied)
        scale = (peak / peak.max()).clamp(min=FLOOR) ** (1.0 if depthwise else STRENGTH)
        for block, following in ((blocks[number], blocks[number + 1]) for number in tied):
            block.log_gain.sub_(scale.log())
            block.bias.div_(scale)
            following.weight.mul_(scale[:, None, None, None] if following.layer.depthwise else scale[:, None, None])
        if isinstance(network, Inspector) and len(blocks) + COMPARED_LAYER in tied:
            network.whitening.mul_(scale)
    return network
