"""Computing features for images that need not belong to any run, for `kcnn suggest` and `kcnn label`."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from kcnn.datasets import DataSettings, Example, read_dataset
from kcnn.datasets.columns import ColumnError
from kcnn.datasets.settings import parse_bands
from kcnn.errors import ImageError, KcnnError
from kcnn.images import load_image
from kcnn.images.batches import failure_report, try_each
from kcnn.images.sources import Source
from kcnn.recipe import Recipe
from kcnn.text import counted, some
from kcnn.trainer import devices, hub
from kcnn.trainer.data.sources import gather
from kcnn.trainer.data.store import Store, digest_of
from kcnn.trainer.data.survey import Survey
from kcnn.trainer.data.targets import Indices, labelled_first
from kcnn.trainer.priors import describing
from kcnn.trainer.priors.kernels import colour, gradients, texture
from kcnn.trainer.priors.kernels.base import planes
from kcnn.trainer.runs.run import Run

log = logging.getLogger(__name__)


SAMPLE = 3000
"""A random sample of this many images stands in for a larger collection."""
CHUNK = 64


def read_images(path: Path, settings: DataSettings) -> list[Example]:
    """Return the images of `path`, `settings.unlabeled` and `settings.more_labels`, each once.

    A table keeps its labels. A folder gives none, since its subfolders are more often days or cameras than classes.
    """
    if path.is_file():
        with suppress(ColumnError):
            return gather(read_dataset(path, settings), settings)
    return gather(read_dataset(path, settings, labelled=False), settings)


def unit_vectors(features: Tensor, centre: Tensor | None = None) -> Tensor:
    """Centre `features` [n, parts, width] and return them as unit vectors [n, d] in which each part counts the same."""
    centred = features - (features.mean(0) if centre is None else centre)
    return F.normalize(F.normalize(centred, dim=2).flatten(1))


class Embedder:
    """An embedder computes features for a list of images on demand, through the cache that training also reads.

    The features are the pretrained teacher's. Without that teacher they come from `fallback`, or else are hand-made. A
    given `recipe` sets the images' region and levels, which otherwise follow from `settings` and the images.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        settings: DataSettings,
        *,
        pretrained: bool,
        recipe: Recipe | None = None,
        fallback: "RunFeatures | None" = None,
    ) -> None:
        self.examples = list(examples)
        self.shuffled = np.random.default_rng(0).permutation(len(examples))
        self.failures: dict[int, str] = {}
        """The error message for each row that was tried and cannot be read."""
        sample = Store(self._sources(np.sort(self.shuffled[:SAMPLE])))
        survey = Survey(sample, recipe.bands if recipe else parse_bands(settings.bands))
        recipe = recipe or survey.recipe(
            settings, lambda height, width: (_HandmadeFeatures.SIDE, _HandmadeFeatures.SIDE), 3
        )
        self.has_teacher = pretrained and _fetch_teacher(
            "the run's own features" if fallback else "their texture, colour and edges"
        )
        side = describing.side_for(survey.native_size(recipe.region))
        teacher = describing.Describer(side, devices.choose_device("auto")) if self.has_teacher else None
        self._describer = teacher or fallback or _HandmadeFeatures()
        height, width, channels = self._describer.shape
        self.recipe = replace(recipe, height=height, width=width, channels=channels)

    def chunks(self, rows: Indices) -> Iterator[tuple[Indices, Tensor]]:
        """Yield the readable `rows` a few at a time, with their features [count, parts, width]."""
        for start in range(0, len(rows), CHUNK):
            part = rows[start : start + CHUNK]
            features = self._features(self._sources(part))
            readable = ~np.isnan(features[:, 0, 0])
            for row in part[~readable].tolist():
                self.failures[row] = self._read_error(row)
            if readable.any():
                yield part[readable], torch.from_numpy(features[readable]).float()

    def sample(self, most: int = SAMPLE) -> tuple[Indices, Tensor]:
        """Return the labelled rows and up to `most` random others, sorted, and their features [count, parts, width]."""
        targets = np.array([0 if example.label else -1 for example in self.examples])
        wanted = labelled_first(targets)[: most + (targets >= 0).sum()]
        found = []
        with tqdm(desc="Looking at the images", total=len(wanted), unit=" images", leave=False, disable=None) as bar:
            for chunk in self.chunks(wanted):
                found.append(chunk)
                bar.update(len(chunk[0]))
        if not found:
            raise KcnnError(failure_report([*self.failures.values()], len(wanted)))
        self.report_failures()
        rows = np.concatenate([rows for rows, _ in found])
        return np.sort(rows), torch.cat([features for _, features in found])[np.argsort(rows)]

    def report_failures(self) -> None:
        if causes := [*self.failures.values()]:
            log.warning("Left out %s that cannot be read: %s", counted(len(causes), "file"), some(causes))

    def _sources(self, rows: Indices) -> list[Source]:
        return [self.examples[row].source for row in rows.tolist()]

    def _features(self, sources: list[Source]) -> NDArray[np.float16]:
        """Return the features, with NaN for an unreadable image. They are cached by file, to save decoding."""

        def compute() -> NDArray[np.float16]:
            images = list(try_each(lambda source: load_image(source, self.recipe), sources, None))
            readable = [not isinstance(image, ImageError) for image in images]
            if not any(readable):
                return np.full((len(sources), 1, 1), np.nan, np.float16)
            found = self._describer.features(np.stack([image for image in images if isinstance(image, np.ndarray)]))
            features = np.full((len(sources), *found.shape[1:]), np.nan, np.float16)
            features[readable] = found.numpy()
            return features

        name = f"pile-{digest_of(self._describer.key, self.recipe.to_dict())}"
        return Store(sources).cached(name, compute, lambda features: not np.isnan(features[:, 0, 0]).any())

    def _read_error(self, row: int) -> str:
        try:
            load_image(self.examples[row].source, self.recipe)
        except ImageError as error:
            return str(error)
        return f"{self.examples[row].name}: the file could not be read earlier."


class RunFeatures:
    """The features of a run's own network, with the interface of `Describer`."""

    def __init__(self, run: Run) -> None:
        self.shape = run.recipe.height, run.recipe.width, run.recipe.channels
        self.key = "run", hashlib.sha256(run.path("weights").read_bytes()).hexdigest()
        self.network = run.network().to(devices.choose_device("auto"))

    def features(self, pixels: NDArray[np.uint8]) -> Tensor:
        return self.network.features_of(pixels).cpu()[:, None]


class _HandmadeFeatures:
    """Features of texture, colour and the layout of edges, with the interface of `Describer`."""

    SIDE = 64
    shape, key = (SIDE, SIDE, 3), ("handmade", 1)

    def features(self, pixels: NDArray[np.uint8]) -> Tensor:
        x = planes(torch.tensor(pixels))
        parts = [
            texture.filter_statistics(x, torch.tensor(texture.EDGES + texture.LINES)[:, None]),
            colour.colour_histograms(x),
            gradients.histograms(x.mean(1)),
        ]
        width = max(part.shape[1] for part in parts)
        return torch.stack([F.pad(part, [0, width - part.shape[1]]) for part in parts], 1)


def _fetch_teacher(fallback: str) -> bool:
    """Download the teacher if need be, and return whether it is available. If not, warn that `fallback` is used."""
    try:
        hub.fetch(describing.TEACHER, describing.MEGABYTES, "--no-pretrained does without it.")
    except KcnnError as error:
        log.warning("%s\nImages are compared by %s instead, which tell less.", error, fallback)
        return False
    return True
