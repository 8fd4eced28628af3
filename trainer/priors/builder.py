"""Computing a kernel's features and its factor, through the cache.

The factor U has a row of width p for each of the m images, and the dot product of two rows is the images' similarity.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer.augment import Matrices, warp
from kcnn.trainer.data import Corpus
from kcnn.trainer.priors import factors, graph, reduction, similarities
from kcnn.trainer.priors.factors import Factorisation
from kcnn.trainer.priors.kernels.base import Extractor, Given, Kernel
from kcnn.trainer.priors.prior import Viewer
from kcnn.trainer.priors.store import Rows, by_image, cached, cached_rows, scratch_rows

Selection = slice | np.ndarray
GPU_BATCHES = 8
"""An extractor's batch size suits a CPU's cache, and a GPU takes this many such batches at once."""


@dataclass(frozen=True)
class Source(Given):
    """A kernel's features for every image, with the extractor that made them if there is one."""

    extractor: Extractor | None = None


@dataclass(frozen=True)
class Builder:
    """A builder computes the features and factors of kernels for one corpus, and keeps each result."""

    corpus: Corpus
    held_out: Corpus
    factorisation: Factorisation
    device: torch.device
    _sources: dict[Kernel, Source] = field(default_factory=dict)
    _factors: dict[Kernel, Rows] = field(default_factory=dict)
    _regions: dict[str, Rows | None] = field(default_factory=dict)

    def factor(self, kernel: Kernel, deadline: float = math.inf) -> Rows:
        """Return U [m, 1, p], whose rows have unit length.

        Raises OutOfTimeError if the features would not be ready by `deadline`, on the clock of `time.monotonic`.
        """
        if kernel not in self._factors:
            self.source(kernel, deadline)
            self._factors[kernel] = self._factor(kernel)
        return self._factors[kernel]

    def regions(self, kernel: Kernel) -> Rows | None:
        """Return the targets for each region of each image, if the kernel's model gives any."""
        if kernel.model not in self._regions:
            self._regions[kernel.model] = kernel.regions(self.corpus, self.device)
        return self._regions[kernel.model]

    def sees_views(self, kernel: Kernel) -> bool:
        """Return whether the kernel can give a target for an augmented image, which is not in the corpus."""
        return kernel.comparison != "graph" and self.source(kernel).extractor is not None

    def embedder(self, kernel: Kernel) -> Callable[[Selection, Matrices], Tensor]:
        """Return a function from rows of the corpus, and a warp [3, 3] for each, to the rows of U for those views."""
        extractor, embed = self.source(kernel).extractor, cache(lambda: self._embedding(kernel))
        assert extractor is not None
        return torch.no_grad()(lambda rows, warps: embed()(self._extract(extractor, rows, warps)))

    def viewer(self, kernel: Kernel) -> Viewer:
        """Return what a training step needs to compute the kernel's targets for the views that it draws."""
        extractor, embedding = self.source(kernel).extractor, self._embedding(kernel)
        assert extractor is not None
        batch = extractor.batch * (GPU_BATCHES if self.device.type != "cpu" else 1)

        def embed(images: Tensor) -> Tensor:
            return embedding(torch.cat([extractor.function(part) for part in images.split(batch)]))

        return Viewer(self.corpus.resized(*extractor.shape), embed)

    def factor_of_views(self, kernel: Kernel, warps: Matrices) -> Rows:
        """Return U [m, views, p] for the images under `warps` [m, views, 3, 3]. View 0 is the image itself."""
        u, embed, views = self.factor(kernel), self.embedder(kernel), warps.shape[1]

        def compute(rows: slice) -> Tensor:
            others = (embed(rows, warps[rows, view]) for view in range(1, views))
            return torch.stack([torch.tensor(u[rows, 0], device=self.device), *others], 1)

        key = (self._key(kernel), hashlib.sha256(warps.tobytes()).hexdigest())
        return cached_rows(key, len(u), 256, compute, f"Views for {kernel.name}")

    def factor_of_means(self, kernel: Kernel, rows: np.ndarray, warps: Matrices) -> Rows:
        """Return a copy of the kernel's factor, in which each image in `rows` has its mean over the transforms `warps`.

        A classifier that is fitted on these rows gives nearly the same answer for each view of any image.
        """
        u, embed = np.array(self.factor(kernel)), self.embedder(kernel)

        def compute() -> dict[str, Tensor]:
            return {"means": torch.stack([embed(rows, np.tile(view, (len(rows), 1, 1))) for view in warps]).mean(0)}

        key = (self._key(kernel), "means", hashlib.sha256(rows.tobytes() + warps.tobytes()).hexdigest())
        u[rows, 0] = cached(key, compute, torch.device("cpu"))["means"].numpy()
        return u

    @torch.no_grad()
    def source(self, kernel: Kernel, deadline: float = math.inf) -> Source:
        """Return the kernel's features for every image, before they are factorised."""
        if kernel not in self._sources:
            features = kernel.features(self.corpus, self.held_out, self.device)
            if isinstance(features, Given):
                self._sources[kernel] = Source(**vars(features))
            else:
                self._sources[kernel] = self._extracted(kernel, features, deadline)
        return self._sources[kernel]

    def _extracted(self, kernel: Kernel, extractor: Extractor, deadline: float) -> Source:
        """Run the extractor over the corpus, and reduce the features to their leading directions if it asks."""
        m, key = len(self.corpus), (self.corpus.at(*extractor.shape).digest, extractor.key, extractor.shape)
        name, chunk, extract = kernel.name, min(4096, 4 * extractor.batch), partial(self._extract, extractor)

        @cache
        def raw() -> Rows:
            if stored := extractor.stored:
                images = self.corpus.resized(*extractor.shape)
                return scratch_rows(m, chunk, lambda rows: stored(images[rows]), name, deadline)
            if kernel.pretrained:
                with by_image(key[1:], self.corpus.at(*extractor.shape).hashes, extract) as features:
                    return scratch_rows(m, chunk, features, name, deadline)
            if extractor.blocks:  # Such features are quick to compute, so only their reduction is cached.
                return scratch_rows(m, chunk, extract, name, deadline)
            return cached_rows(key, m, chunk, extract, name, deadline)

        if not extractor.blocks:
            return Source(key, raw(), extractor=extractor)

        def fit() -> dict[str, Tensor]:
            return reduction.fit_reduction(factors.sample_rows(raw(), reduction.SAMPLED, self.device), extractor.blocks)

        how = cached((key, "reduced"), fit, self.device)
        reduce = partial(reduction.reduce, mean=how["mean"], projection=how["projection"])
        reduced = cached_rows(
            (key, "reduced"), m, factors.CHUNK, lambda part: reduce(torch.tensor(raw()[part], device=self.device)), name
        )
        return Source(key, reduced, extractor=replace(extractor, function=lambda x: reduce(extractor.function(x))))

    def _extract(self, extractor: Extractor, rows: Selection, warps: Matrices | None = None) -> Tensor:
        """Return the extractor's features for these rows of the corpus, after `warps` if there are any."""
        images = torch.tensor(self.corpus.resized(*extractor.shape)[rows], device=self.device).split(extractor.batch)
        if warps is None:
            return torch.cat([extractor.function(part.float()) for part in images])
        maps = torch.tensor(warps, device=self.device).split(extractor.batch)
        return torch.cat([extractor.function(warp(*pair)) for pair in zip(images, maps, strict=True)])

    def _key(self, kernel: Kernel) -> object:
        """Return the cache's key for the kernel's factor."""
        return self.source(kernel).key, kernel.comparison, self.factorisation

    @torch.no_grad()
    def _factor(self, kernel: Kernel) -> Rows:
        source, m = self.source(kernel), len(self.corpus)
        if kernel.comparison == "graph":
            rank = min(self.factorisation.rank, max(4 * len(self.corpus.labels), min(100, m // 30)))

            def whole(_: slice) -> Tensor:
                return F.normalize(graph.graph_factor(source.rows, rank, self.device))[:, None]

            return cached_rows((source.key, "graph", rank), m, m, whole, "Graph")

        embed = cache(lambda: self._embedding(kernel))

        def compute(rows: slice) -> Tensor:
            return embed()(torch.tensor(source.rows[rows], device=self.device))[:, None]

        if source.key is None:
            return torch.cat([compute(slice(i, i + factors.CHUNK)) for i in range(0, m, factors.CHUNK)]).cpu().numpy()
        return cached_rows(self._key(kernel), m, factors.CHUNK, compute, f"Factor of {kernel.name}")

    def _embedding(self, kernel: Kernel) -> Callable[[Tensor], Tensor]:
        """Return the function that maps the kernel's features to rows of U."""
        source, how = self.source(kernel), self.factorisation
        sample = factors.sample_rows(source.rows, 1000, self.device)
        similarity = source.similarity or similarities.named(kernel.comparison, sample)

        def factorise() -> dict[str, Tensor]:
            if how.method == "cholesky":
                factor = factors.cholesky(similarity, source.rows, how.rank, self.device)
            else:
                factor = factors.nystrom(similarity, source.rows, how.rank, how.landmarks, self.device)
            return {"landmarks": factor.landmarks, "projection": factor.projection}

        embed: Callable[[Tensor], Tensor] = torch.nn.Identity()
        if similarity is not similarities.linear or sample.shape[1] > how.rank:
            parts = factorise() if source.key is None else cached(self._key(kernel), factorise, self.device)
            embed = factors.Factor(similarity, **parts)
        centre = embed(sample).mean(0) if source.extractor and source.extractor.centred else 0
        return lambda features: F.normalize(embed(features) - centre)
