"""`kcnn explain`: for each image, a map of the evidence and the labelled images that the network finds most like it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from kcnn.classifier import Classifier
from kcnn.decision import Decision, Prediction
from kcnn.errors import KcnnError
from kcnn.files import relative_path
from kcnn.images import load_flagged, load_image
from kcnn.images.geometry import Pixels
from kcnn.images.sources import path_of
from kcnn.metadata import OUTPUT_NAME
from kcnn.recipe import MAX_SIDE
from kcnn.reports.pages import as_image, thumbnail, write_page
from kcnn.runtime import LoadedModel
from kcnn.trainer.data.targets import evenly
from kcnn.trainer.review.evidence import Logits, evidence_map, log_odds
from kcnn.trainer.review.predictor import Predictor
from kcnn.trainer.review.reopening import reopen
from kcnn.trainer.runs.run import Run

log = logging.getLogger(__name__)

NEIGHBOURS = 4
MOST_SEARCHED = 3000
SIDE = 320
FAINT = 1.0
"""A change in log-odds under this is drawn faintly, even if it is the image's largest, so as not to magnify noise."""
HARDLY_VISIBLE = 0.3
"""A change under this is drawn with an opacity of at most an eighth, and moves a score by at most 7.5 points."""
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
    log_odds: float
    """That class's log-odds, which keep their precision where its score rounds to 0 or 1."""
    evidence: NDArray[np.float32]
    neighbours: list[Neighbour]
    picture: Pixels
    """The network's input, enlarged and in colour."""
    prediction: Prediction
    """What `kcnn predict` answers, with its flags."""

    @property
    def score(self) -> float:
        return torch.tensor(self.log_odds).sigmoid().item()

    @property
    def covered_score(self) -> float:
        """The class's score when the area with the strongest evidence, for or against, is covered."""
        return torch.tensor(self.log_odds - self.evidence.item(np.abs(self.evidence).argmax())).sigmoid().item()

    @property
    def is_faint(self) -> bool:
        return bool(np.abs(self.evidence).max() < HARDLY_VISIBLE)


class Gallery:
    """A run's labelled images, which are searched by the network's own features."""

    def __init__(self, predictor: Predictor, data: Path | None) -> None:
        self.network = predictor.network
        self.pixels, self.paths, self.labels = _labelled_images(predictor.run, data)
        self.average = self.pixels.mean(0, dtype=np.float32)
        features = self.network.features_of(self.pixels).cpu()
        self.centre = features.mean(0)
        self.directions = F.normalize(features - self.centre)

    def nearest(self, image: Pixels) -> list[Neighbour]:
        direction = F.normalize(self.network.features_of(image[None]).cpu() - self.centre)[0]
        similarities, rows = (self.directions @ direction).topk(min(NEIGHBOURS, len(self.pixels)))
        return [
            Neighbour(self.pixels[row], self.paths[row], self.labels[row], similarity)
            for row, similarity in zip(rows.tolist(), similarities.tolist(), strict=True)
        ]


class Explainer:
    """Explains a run's or an ONNX file's predictions: the evidence for `label`, or else for each image's top class."""

    def __init__(
        self, model: Path, data: Path | None = None, label: str | None = None, loaded: LoadedModel | None = None
    ) -> None:
        """A caller that has opened `model` already passes it as `loaded`."""
        if data and not model.is_dir():
            raise KcnnError(f"--data is for a run, and {model} is not a folder.")
        self.name, self.label = model.resolve().name, label
        loaded = loaded or (Predictor(model) if model.is_dir() else Classifier(model).session)
        self.model, self.labels, self.recipe = loaded, loaded.metadata.labels, loaded.metadata.recipe
        if label is not None and label not in self.labels:
            raise KcnnError(f"{model} has no class {label!r}. Its classes are: {', '.join(self.labels)}.")
        self.gallery = Gallery(loaded, data) if isinstance(loaded, Predictor) else None
        self.logits_of: Logits = self.gallery.network.logits_of if self.gallery else partial(_logits, loaded)

    def explain(self, path: Path) -> Explanation:
        labels, recipe = self.labels, self.recipe
        loaded = load_flagged(path, recipe)
        image, outputs = loaded.pixels, self.model.outputs(loaded.pixels[None])
        prediction = Decision(self.model.metadata, outputs).prediction(outputs, 1, 0, loaded)
        logits = self.logits_of(image[None])[0]
        scores = logits.softmax(0).tolist()
        top = [(labels[k], scores[k]) for k in logits.topk(min(3, len(labels))).indices.tolist()]
        target = labels.index(top[0][0] if self.label is None else self.label)
        zoom = max(1, min(SIDE // min(image.shape[:2]), MAX_SIDE // max(image.shape[:2])))
        picture = load_image(path, replace(recipe, height=zoom * recipe.height, width=zoom * recipe.width, channels=3))
        average = self.gallery.average if self.gallery else image.mean((0, 1))
        evidence = evidence_map(self.logits_of, image, target, average)
        neighbours = self.gallery.nearest(image) if self.gallery else []
        odds = log_odds(logits[None], target).item()
        return Explanation(path, top, labels[target], odds, evidence, neighbours, picture, prediction)

    def write(self, out: Path, explanations: Sequence[Explanation]) -> None:
        """Write the explanations as one HTML page."""
        write_page(
            out,
            "kcnn.trainer.review/explain.html",
            title=f"Where the model “{self.name}” looks",
            explanations=explanations,
            near=lambda path: relative_path(path, out.parent),
            searched=self.gallery and len(self.gallery.pixels),
            recipe=self.recipe,
            rule=self.model.metadata.reject,
            as_image=as_image,
            thumbnail=thumbnail,
            overlay=overlay,
        )


def _logits(model: LoadedModel, images: Pixels) -> Tensor:
    return torch.from_numpy(model.outputs(images)[OUTPUT_NAME]).clamp(min=torch.finfo().tiny).log()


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
