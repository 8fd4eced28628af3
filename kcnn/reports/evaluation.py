"""What `kcnn eval` found out about one model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kcnn.datasets import Example
from kcnn.datasets.example import in_order
from kcnn.images import load_image
from kcnn.metadata import DEFECT_MAP
from kcnn.recipe import Recipe
from kcnn.reports.maps import RED, with_map
from kcnn.reports.pages import thumbnail
from kcnn.runtime import LoadedModel


@dataclass(frozen=True)
class Evaluation:
    """One model's predictions for a list of labelled images, and the figures computed from them."""

    name: str
    labels: tuple[str, ...]
    recipe: Recipe
    examples: list[Example]
    predictions: list[dict[str, Any]]
    """Each prediction also has `chance_of_bad`, the summed probability of the classes that the model rejects."""
    figures: dict[str, Any]
    model: LoadedModel | None = None
    given_labels: tuple[str, ...] = ()
    """Each image's label in the data. In `examples`, a label that the model lacks may be its one class of defect."""
    probabilities: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 0), np.float32))

    @property
    def renamed(self) -> tuple[str, ...]:
        """The labels of the data that count as the model's one class of defect."""
        pairs = zip(self.given_labels, self.examples, strict=False)
        return in_order(label for label, example in pairs if label != example.label)

    @property
    def rejects(self) -> bool:
        """Whether the model has a reject rule."""
        return "reject" in self.figures

    @property
    def inspects(self) -> bool:
        """Whether the model was trained with --good, so that its scores are not chances."""
        return "defect_score" in self.predictions[0]

    @property
    def good(self) -> set[str]:
        """The classes that the model's reject rule passes."""
        return set(self.labels) - set(self.figures["reject"]["classes"])

    def picture(self, example: Example, prediction: Mapping[str, Any]) -> Image.Image:
        """Return a thumbnail of the model's input, with its defect map if it has one."""
        pixels = load_image(example.source, self.recipe)
        if not (self.model and self.inspects):
            return thumbnail(pixels)
        defect_map = self.model.outputs(pixels[None])[DEFECT_MAP][0]
        return with_map(thumbnail(pixels, 256), defect_map, self.recipe, RED if "where" in prediction else None)

    def mistakes(self) -> list[tuple[Example, dict[str, Any]]]:
        """Return each wrongly classified image with its prediction, the most confident first."""
        pairs = zip(self.examples, self.predictions, strict=True)
        return sorted((pair for pair in pairs if pair[0].label != pair[1]["label"]), key=lambda pair: -pair[1]["score"])

    def wrong_decisions(self, rejected: bool) -> list[tuple[Example, dict[str, Any]]]:
        """Return the good images that were `rejected`, or else the bad ones that passed, with their predictions.

        The worst error comes first.
        """
        pairs, good = zip(self.examples, self.predictions, strict=True), self.good
        wrong = (pair for pair in pairs if pair[1]["reject"] == (pair[0].label in good) == rejected)
        return sorted(wrong, key=lambda pair: pair[1].get("defect_score", pair[1]["chance_of_bad"]), reverse=rejected)
