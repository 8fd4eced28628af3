"""`kcnn explain`: for each image, a map of the evidence and the labelled images that the network finds most like it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image

from kcnn.errors import KcnnError
from kcnn.files import relative_path
from kcnn.images import load_image
from kcnn.images.geometry import Pixels
from kcnn.images.sources import path_of
from kcnn.recipe import MAX_SIDE
from kcnn.reports.pages import as_image, thumbnail, write_page
from kcnn.trainer.data.targets import evenly
from kcnn.trainer.review.evidence import evidence_map
from kcnn.trainer.review.predictor import Predictor
from kcnn.trainer.review.reopening import reopen
from kcnn.trainer.runs.run import Run

log = logging.getLogger(__name__)

NEIGHBOURS = 4
MOST_SEARCHED = 3000
SIDE = 320
FAINT = 1.0
"""A change in log-odds under this is drawn faintly, even if it is the image's largest, so as not to magnify noise."""
FOR, AGAINST = (255, 70, 0), (0, 110, 255)


@dataclass(frozen=True)
class Neighbour:
    pixels: Pixels
    path: Path | None
    """The image's file, or None for an array or a sample in the run folder."""
    label: str
    similarity: float


@dataclass(frozen=True)
class Explanation:
    path: Path
    top: list[tuple[str, float]]
    """The best classes, with their scores."""
    label: str
    """The class that `evidence` is for."""
    evidence: NDArray[np.float32]
    neighbours: list[Neighbour]
    picture: Pixels
    """The network's input, enlarged and in colour."""


class Explainer:
    """Explains the predictions of the run in `folder`: the evidence for `label`, or else for each image's top class."""

    def __init__(self, folder: Path, data: Path | None = None, label: str | None = None) -> None:
        predictor = Predictor(folder)
        self.run, self.network, self.label = predictor.run, predictor.network, label
        if label is not None and label not in self.run.labels:
            raise KcnnError(f"{folder} has no class {label!r}. Its classes are: {', '.join(self.run.labels)}.")
        self.pixels, self.paths, self.labels = _labelled_images(self.run, data)
        self.average = self.pixels.mean(0, dtype=np.float32)
        features = self.network.features_of(self.pixels).cpu()
        self.centre = features.mean(0)
        self.directions = F.normalize(features - self.centre)

    def explain(self, path: Path) -> Explanation:
        labels, recipe = self.run.labels, self.run.recipe
        image = load_image(path, recipe)
        scores, classes = self.network.logits_of(image[None])[0].softmax(0).topk(min(3, len(labels)))
        top = [(labels[k], score) for k, score in zip(classes.tolist(), scores.tolist(), strict=True)]
        label = top[0][0] if self.label is None else self.label
        direction = F.normalize(self.network.features_of(image[None]).cpu() - self.centre)[0]
        similarities, rows = (self.directions @ direction).topk(min(NEIGHBOURS, len(self.pixels)))
        neighbours = [
            Neighbour(self.pixels[row], self.paths[row], self.labels[row], similarity)
            for row, similarity in zip(rows.tolist(), similarities.tolist(), strict=True)
        ]
        zoom = max(1, min(SIDE // min(image.shape[:2]), MAX_SIDE // max(image.shape[:2])))
        picture = load_image(path, replace(recipe, height=zoom * recipe.height, width=zoom * recipe.width, channels=3))
        evidence = evidence_map(self.network, image, labels.index(label), self.average)
        return Explanation(path, top, label, evidence, neighbours, picture)

    def write(self, out: Path, explanations: Sequence[Explanation]) -> None:
        """Write the explanations as one HTML page."""
        write_page(
            out,
            "kcnn.trainer.review/explain.html",
            title=f"What {self.run.home.resolve().name} sees",
            explanations=explanations,
            near=lambda path: relative_path(path, out.parent),
            searched=len(self.pixels),
            recipe=self.run.recipe,
            faint=FAINT,
            as_image=as_image,
            thumbnail=thumbnail,
            overlay=overlay,
        )


def overlay(picture: Pixels, evidence: NDArray[np.float32]) -> Image.Image:
    """Return the picture in grey, tinted where there is evidence for the class or against it."""
    grey = as_image(picture).convert("L")
    shares = np.asarray(Image.fromarray(evidence / max(FAINT, np.abs(evidence).max())).resize(grey.size))[..., None]
    opacity = 0.75 * np.abs(shares).clip(max=1) ** 1.5
    tinted = (1 - opacity) * np.asarray(grey)[..., None] + opacity * np.where(shares > 0, FOR, AGAINST)
    return as_image(tinted.astype(np.uint8))


def _labelled_images(run: Run, data: Path | None) -> tuple[Pixels, list[Path | None], list[str]]:
    """Return the pixels, paths and labels of the run's labelled images, or of its samples if the data is gone."""
    try:
        corpus = reopen(run, data)
    except KcnnError as error:
        if data:
            raise
        pixels, targets = run.samples()
        log.warning("%s\nThe nearest images come from the %d samples in the run folder.", error, len(pixels))
        return pixels, [None] * len(pixels), [run.labels[k] for k in targets]
    rows = np.sort(evenly(corpus.targets, MOST_SEARCHED))
    examples = [corpus.examples[row] for row in rows]
    return corpus.pixels[rows], [path_of(each.source) for each in examples], [each.label or "" for each in examples]
