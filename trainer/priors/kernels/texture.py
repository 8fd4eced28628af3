"""A kernel on how much of each kind of edge and line an image has at each scale, wherever they lie."""

import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.data import Corpus
from kcnn.trainer.geometry import scaled
from kcnn.trainer.priors.kernels.base import Extractor, Kernel, opponents, planes

SCALES = 4
STATISTICS = 4
EDGES = (
    ((0, 0, 0), (-1, 0, 1), (0, 0, 0)),
    ((0, -1, 0), (0, 0, 0), (0, 1, 0)),
    ((-0.7, 0, 0), (0, 0, 0), (0, 0, 0.7)),
    ((0, 0, -0.7), (0, 0, 0), (0.7, 0, 0)),
)
LINES = (
    ((0, 0, 0), (-1, 2, -1), (0, 0, 0)),
    ((0, -1, 0), (0, 2, 0), (0, -1, 0)),
    ((-0.5, 0, 0), (0, 1, 0), (0, 0, -0.5)),
    ((0, 0, -0.5), (0, 1, 0), (-0.5, 0, 0)),
)
FLOOR = 1e-3
"""This quarter of one grey level is added before taking a logarithm."""


class Texture(Kernel):
    def extractor(self, corpus: Corpus, device: torch.device) -> Extractor:
        recipe = corpus.recipe
        shape = (*scaled((recipe.height, recipe.width), 64 * 64, least_side=3 * 2 ** (SCALES - 1)), recipe.channels)
        width = SCALES * recipe.channels * (len(EDGES) + 2 * len(LINES)) * STATISTICS
        filters = torch.tensor(EDGES + LINES, device=device)[:, None]
        return Extractor("texture", shape, lambda x: filter_statistics(planes(x), filters), 16, blocks=(width,))


def filter_statistics(x: Tensor, filters: Tensor) -> Tensor:
    """Return statistics of each filter's response at each scale and in each opponent colour, for planes from 0 to 1.

    The statistics are the logarithms of the mean response, of two measures of its sparsity, and of its share among the
    filters.
    """
    batch, x, features = len(x), opponents(x).flatten(0, 1)[:, None], []
    for scale in range(SCALES):
        x = F.avg_pool2d(x, 2) if scale else x
        edges, lines = F.conv2d(x, filters).flatten(2).split(len(EDGES), 1)
        responses = torch.cat([edges.abs(), lines.relu(), (-lines).relu()], 1)
        mean = (responses.mean(2) + FLOOR).log()
        rms = (responses.square().mean(2).sqrt() + FLOOR).log()
        peak = (responses.amax(2) + 2 * FLOOR).log()
        features.append(torch.cat([mean, rms - mean, peak - rms, mean - mean.mean(1, keepdim=True)], 1).view(batch, -1))
    return torch.cat(features, 1)
