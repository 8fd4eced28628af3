"""From a `--kernel` specification to its factor U."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.errors import KcnnError
from kcnn.settings import KernelFunction, TrainSettings
from kcnn.trainer.augment import AUGMENTATIONS, view_warps, warp
from kcnn.trainer.data import Corpus
from kcnn.trainer.priors import extractors, factors, given, graph, kernels
from kcnn.trainer.priors.extractors import Extractor
from kcnn.trainer.priors.store import Rows, cached, cached_rows

Spec = str | KernelFunction


def name_of(spec: Spec) -> str:
    return spec if isinstance(spec, str) else f"python:{getattr(spec, '__name__', type(spec).__name__)}"


def parse(spec: str) -> tuple[str, str]:
    """The similarity (rbf, graph, intersection or linear) and the features that it compares."""
    head, _, tail = spec.partition(":")
    if head in ("rbf", "graph"):
        similarity, features = head, tail or "pixels"
    else:
        similarity, features = {"spm": "intersection", "hog": "rbf"}.get(spec, "linear"), spec
    if features.endswith((".npy", ".npz")):
        if not Path(features).is_file():
            raise KcnnError(f"--kernel {spec}: there is no file {features}.")
    elif features not in ("pixels", "hog", "spm", "codes") and not features.startswith("hf:"):
        raise KcnnError(
            f"There is no kernel {spec!r}. Give auto, none, rbf, graph, spm, codes, hog, hf:MODEL_ID, "
            "a .npy or .npz file, or graph: or rbf: before one of the last five."
        )
    return similarity, features


@dataclass(frozen=True)
class Source:
    """Features of every image, with the key that identifies them, and the extractor that made them if there is one."""

    key: object
    rows: Rows
    extractor: Extractor | None = None


@dataclass
class Builder:
    corpus: Corpus
    held_out: Corpus
    settings: TrainSettings
    device: torch.device
    _sources: dict[str, Source] = field(default_factory=dict)
    _images: dict[tuple[int, int, int], np.ndarray] = field(default_factory=dict)

    @torch.no_grad()
    def factor(self, spec: Spec, views: int = 1) -> Rows:
        """U [m, views, p], with rows of unit length; [m, 1, p] for a kernel that cannot look at a new image."""
        if not isinstance(spec, str):  # A function has no content to key a cache by.
            kernel, rows = given.on_rows(spec, self.corpus.pixels)
            embed = self._factorise(kernel, rows)
            parts = torch.tensor(rows, device=self.device).split(factors.CHUNK)
            return F.normalize(torch.cat([embed(part) for part in parts]))[:, None].cpu().numpy()

        similarity, name = parse(spec)
        source, settings, m = self.source(name), self.settings, len(self.corpus)
        if similarity == "graph":
            rank = min(settings.rank, max(4 * len(self.corpus.labels), min(100, m // 30)))
            whole = cache(lambda: F.normalize(graph.graph_factor(source.rows, rank, self.device))[:, None])
            return cached_rows((source.key, similarity, rank), m, m, lambda rows: whole(), "Graph")

        key = (source.key, similarity, settings.factor, settings.rank, settings.landmarks)
        embedding = cache(lambda: self._embedding(key, similarity, source))

        def originals(rows: slice) -> Tensor:
            return embedding()(torch.tensor(source.rows[rows], device=self.device))[:, None]

        u = cached_rows(key, m, factors.CHUNK, originals, f"Factor of {spec}")
        extractor = source.extractor
        if views == 1 or extractor is None:
            return u
        warps = view_warps(AUGMENTATIONS[settings.augment or "none"], settings.flip, m, views)

        def augmented(rows: slice) -> Tensor:
            features = torch.stack([self._extract(extractor, rows, warps[rows, view]) for view in range(1, views)], 1)
            others = embedding()(features.flatten(0, 1)).unflatten(0, features.shape[:2])
            return torch.cat([torch.tensor(u[rows], device=self.device), others], 1)

        views_key = (key, views, hashlib.sha256(warps.tobytes()).hexdigest())
        return cached_rows(views_key, m, max(1, 128 * extractor.batch // views), augmented, f"Views for {spec}")

    @torch.no_grad()
    def source(self, name: str) -> Source:
        if name not in self._sources:
            if name.endswith((".npy", ".npz")):
                rows = given.read_features(Path(name), self.corpus.examples, self.held_out.examples)
                self._sources[name] = Source((rows.shape, hashlib.sha256(rows.tobytes()).hexdigest()), rows)
            else:
                extractor = self._extractor(name)
                key = (self.corpus.digest_at(*extractor.shape), extractor.key, extractor.shape)
                chunk = min(4096, 16 * extractor.batch)
                rows = cached_rows(key, len(self.corpus), chunk, lambda r: self._extract(extractor, r), name)
                self._sources[name] = Source(key, rows, extractor)
        return self._sources[name]

    def _extractor(self, name: str) -> Extractor:
        if name.startswith("hf:"):
            return extractors.pretrained(name.removeprefix("hf:"), self.device)
        if name in ("spm", "codes"):
            return extractors.pyramid(name, self.corpus, self.device)
        return extractors.hog(self.corpus) if name == "hog" else extractors.pixels(self.corpus)

    def _extract(self, extractor: Extractor, rows: slice, warps: np.ndarray | None = None) -> Tensor:
        if extractor.shape not in self._images:
            self._images[extractor.shape] = self.corpus.resized(*extractor.shape)
        images = torch.tensor(self._images[extractor.shape][rows], device=self.device).split(extractor.batch)
        if warps is None:
            return torch.cat([extractor.function(part.float()) for part in images])
        maps = torch.tensor(warps, device=self.device).split(extractor.batch)
        return torch.cat([extractor.function(warp(*pair)) for pair in zip(images, maps, strict=True)])

    def _factorise(self, kernel: kernels.Kernel, rows: Rows) -> factors.Factor:
        if self.settings.factor == "cholesky":
            return factors.cholesky(kernel, rows, self.settings.rank, self.device)
        return factors.nystrom(kernel, rows, self.settings.rank, self.settings.landmarks, self.device)

    def _embedding(self, key: object, similarity: str, source: Source) -> Callable[[Tensor], Tensor]:
        """The map from features to rows of U."""
        sample = factors.sample_rows(source.rows, 1000, self.device)
        kernel: kernels.Kernel = kernels.intersection if similarity == "intersection" else kernels.linear
        if similarity == "rbf":
            kernel = kernels.Gaussian.fitted(sample)

        def factorise() -> dict[str, Tensor]:
            factor = self._factorise(kernel, source.rows)
            return {"landmarks": factor.landmarks, "projection": factor.projection}

        embed: Callable[[Tensor], Tensor] = torch.nn.Identity()
        if similarity != "linear" or sample.shape[1] > self.settings.rank:
            embed = factors.Factor(kernel, **cached(key, factorise, self.device))
        centre = embed(sample).mean(0) if source.extractor and source.extractor.centred else 0
        return lambda features: F.normalize(embed(features) - centre)
