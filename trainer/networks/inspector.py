"""The network of a run with `--good`. It maps where a part looks defective, and judges the part by its worst place.

Each cell of the map has two measures, of which the higher counts:

1. A learnt score for marks, which training teaches with drawn and real defects.
2. The Mahalanobis distance of the cell's features from those that good parts have in the same cell. This finds a part
   that is missing, bent or turned, where every piece looks normal on its own.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from kcnn.trainer.data.targets import Indices
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.layers import Layers
from kcnn.trainer.networks.network import Network

COMPARED_LAYER = -3
"""The distance is between the outputs of this layer, which is MobileNetV4's last narrow one."""
MARKS_SCALE = 0.3
"""The last layer's output is multiplied by this, so that the head for marks learns at the rate of the other heads."""
SLOPE = 3.0
"""The map's log-odds rise by this much for each unit of the measures. See `Inspector.scales`."""
KIND_CAP = 3.0
"""A defect's kind is named from a weighted mean of the cells' features. Cells whose measure is over both this value and
half of the image's highest all get the same weight, so that the whole defect counts and not just its peak. This value
does not follow the limit, so that another --false-rejects gives the same names."""


class Inspector(Network):
    """A network with a defect map. Its head `beta` only tells good classes apart, and kinds of defect apart."""

    body: Layers
    whitening: Tensor
    usual: Tensor
    """The mean of the good parts' whitened features in each cell, as [width, rows, columns]."""
    centres: Tensor
    scales: Tensor
    """A measure is centred so that a typical cell has 0, and scaled so that most good parts have no cell over 1."""
    limit: Tensor
    """The map's log-odds are 0 where the higher measure has this value."""
    smoothing: Tensor
    order: Tensor

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__(architecture, classes)
        self.good = list(architecture.good)
        self.bad = [column for column in range(classes) if column not in self.good]
        self.marks = nn.Conv2d(self.q, 1, 1)
        nn.init.zeros_(self.marks.weight)
        self.marks.load_state_dict({"bias": torch.tensor([-2.0])}, strict=False)
        shape, taps = architecture.shapes()[COMPARED_LAYER], torch.tensor([1, 4, 1]) / 6
        self.register_buffer("whitening", torch.zeros(shape[0], shape[0]))
        self.register_buffer("usual", torch.zeros(shape))
        self.register_buffer("centres", torch.zeros(2))
        self.register_buffer("scales", torch.ones(2))
        self.register_buffer("limit", torch.ones(()))
        self.register_buffer("smoothing", torch.outer(taps, taps).repeat(2, 1, 1, 1), persistent=False)
        self.register_buffer("order", torch.tensor(self.good + self.bad).argsort(), persistent=False)

    def cells(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs [batch, channels, rows, columns] of `COMPARED_LAYER` and of the last layer."""
        outputs = self.body.outputs(self.normalised(pixels))
        return outputs[COMPARED_LAYER], outputs[-1]

    def mark_logits(self, last: Tensor) -> Tensor:
        """Return the learnt measure [batch, 1, rows, columns], from the last layer's output."""
        logits: Tensor = self.marks(MARKS_SCALE * last.to(self.marks.weight.dtype))
        return logits

    def distances(self, compared: Tensor) -> Tensor:
        """Return the Mahalanobis distances [batch, 1, rows, columns], from the output of `COMPARED_LAYER`."""
        return (F.conv2d(compared, self.whitening[:, :, None, None]) - self.usual).square().sum(1, keepdim=True).sqrt()

    def measures(self, compared: Tensor, last: Tensor) -> Tensor:
        """Return both measures [batch, 2, rows, columns], before they are centred and scaled."""
        return torch.cat([self.mark_logits(last), self.distances(compared)], 1)

    def smoothed(self, measures: Tensor) -> Tensor:
        """Return the measures, centred and blurred a little, so that two strange neighbours count for more than one."""
        return F.conv2d(measures - self.centres[:, None, None], self.smoothing, padding=1, groups=2)

    def defect_map(self, compared: Tensor, last: Tensor) -> Tensor:
        """Return each cell's log-odds of a defect, as [batch, rows, columns]."""
        scaled = self.smoothed(self.measures(compared, last)) * self.scales[:, None, None]
        return SLOPE * (scaled.amax(1) - self.limit)

    def head_features(self, last: Tensor, defect_map: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features [batch, q] of the whole image, and those under the defect."""
        heights = defect_map.flatten(1) + SLOPE * self.limit
        weights = heights.minimum((heights.amax(1, keepdim=True) / 2).clamp(min=SLOPE * KIND_CAP)).softmax(1)
        under = last.flatten(2) @ weights[:, :, None]
        return last.mean((2, 3)) * self.body.feature_scale, under[:, :, 0] * self.body.feature_scale

    def margins(self, pixels: Tensor) -> Tensor:
        """Return logits under which the bad classes together have the log-odds of the map's highest cell."""
        compared, last = self.cells(pixels)
        defect_map = self.defect_map(compared, last)
        whole, under = self.head_features(last, defect_map)
        good = self.beta(whole)[:, self.good].log_softmax(1)
        bad = self.beta(under)[:, self.bad].log_softmax(1) + defect_map.amax((1, 2))[:, None]
        return torch.cat([good, bad], 1)[:, self.order]

    def maps_of(self, pixels: NDArray[np.uint8], rows: Indices | None = None) -> Tensor:
        """Return the defect maps [count, rows, columns] for these `rows` of `pixels`, or for all, on the CPU."""
        return self.in_batches(lambda batch: self.defect_map(*self.cells(batch)), pixels, rows).cpu()


def network_for(architecture: Architecture, classes: int) -> Network:
    """Return a network with random weights: an `Inspector` if the architecture names good classes."""
    return (Inspector if architecture.good else Network)(architecture, classes)
