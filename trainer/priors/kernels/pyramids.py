"""Kernels on SIFT descriptors that are coded by k-means words, and pooled on 1 × 1, 2 × 2 and 4 × 4 grids."""

import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits
from torch import Tensor

from kcnn.trainer.data import Corpus
from kcnn.trainer.geometry import scaled
from kcnn.trainer.priors.kernels.base import Extractor, Kernel, grey
from kcnn.trainer.priors.kernels.gradients import dense_sift
from kcnn.trainer.priors.store import cached

SPM_WORDS = 200
CODE_WORDS = 512
SHARPNESS = 10.0
SIFT_AREA = 240 * 240
DESCRIPTORS_A_WORD = 150


class Spm(Kernel):
    def extractor(self, corpus: Corpus, device: torch.device) -> Extractor:
        return _extractor("spm", SPM_WORDS, pyramid_histograms, corpus, device, centred=False)


class Codes(Kernel):
    def extractor(self, corpus: Corpus, device: torch.device) -> Extractor:
        return _extractor("codes", CODE_WORDS, pyramid_codes, corpus, device, centred=True)


def _extractor(
    name: str, count: int, pool: Callable[[Tensor, Tensor], Tensor], corpus: Corpus, device: torch.device, centred: bool
) -> Extractor:
    """Return an extractor that pools SIFT descriptors over `count` words, which it learns from the corpus."""
    shape = (*scaled(corpus.native_size, SIFT_AREA, least_side=64, multiple=8), 1)

    def learn() -> dict[str, Tensor]:
        images, random = corpus.resized(*shape), np.random.default_rng(0)
        rows = random.permutation(len(images))[:1000]
        sample = []
        for row in rows:
            descriptors = dense_sift(grey(torch.tensor(images[row : row + 1], device=device))).flatten(0, 2)
            sample.append(descriptors[random.permutation(len(descriptors))[: count * DESCRIPTORS_A_WORD // len(rows)]])
        return {"words": learn_words(torch.cat(sample), count)}

    words = cache(lambda: cached((corpus.at(*shape).digest, name, shape, "words"), learn, device)["words"])
    batch = 4 if device.type == "cpu" else 128  # A few images' descriptors stay in a CPU's cache.
    return Extractor(name, shape, lambda images: pool(dense_sift(grey(images)), words()), batch, centred)


def learn_words(descriptors: Tensor, count: int) -> Tensor:
    """Return the k-means centres [count, 128] of descriptors [n, 128]."""
    means = KMeans(min(count, len(descriptors)), init="random", n_init=1, max_iter=20, random_state=0)
    # With several threads the order of k-means' sums varies, and so would the model. Flat images repeat descriptors.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return torch.from_numpy(means.fit(descriptors.cpu().numpy()).cluster_centers_)


def _closeness(descriptors: Tensor, words: Tensor) -> Tensor:
    """Return -‖descriptor - word‖² for each pair, less a term that is the same for all words."""
    return F.linear(descriptors, 2 * words, -words.square().sum(1))


def pyramid_histograms(descriptors: Tensor, words: Tensor) -> Tensor:
    """Return the spatial pyramid of Lazebnik et al. 2006, as [batch, 21 × words]. The levels weigh ¼, ¼ and ½."""
    batch, rows, columns, _ = descriptors.shape
    down, across = (((torch.arange(n, device=words.device) + 0.5) * 4 / n).long() for n in (rows, columns))
    bins = ((down[:, None] * 4 + across) * len(words) + _closeness(descriptors, words).argmax(3)).flatten(1)
    fine = words.new_zeros(batch, 16 * len(words)).scatter_add_(1, bins, torch.ones_like(bins, dtype=words.dtype))
    middle = fine.view(batch, 2, 2, 2, 2, -1).sum((2, 4))
    return torch.cat([middle.sum((1, 2)) / 4, middle.flatten(1) / 4, fine / 2], 1) / (rows * columns)


def pyramid_codes(descriptors: Tensor, words: Tensor) -> Tensor:
    """Return [batch, 21 × words] of soft codes, in which each cell of the pyramid keeps each word's largest code."""
    codes = torch.softmax(_closeness(descriptors, words).mul_(SHARPNESS), 3).permute(0, 3, 1, 2)
    fine = F.adaptive_max_pool2d(codes, 4).sqrt()
    return F.normalize(torch.cat([F.max_pool2d(fine, side).flatten(1) for side in (4, 2, 1)], 1))
