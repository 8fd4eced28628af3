"""The page of `kcnn explain` for a model that was trained with `--good`, which draws the model's own map."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from kcnn.decision import Decision, Prediction
from kcnn.files import relative_path
from kcnn.images import load_flagged
from kcnn.metadata import DEFECT_MAP
from kcnn.reports.maps import RED, with_map
from kcnn.reports.pages import as_image, write_page
from kcnn.runtime import LoadedModel

SIDES = 320, 1024
"""A picture's longer side is at least the first of these, and at most the second."""


@dataclass(frozen=True)
class Inspected:
    path: Path
    prediction: Prediction
    picture: Image.Image
    marked: Image.Image


@dataclass(frozen=True)
class MapExplainer:
    name: str
    model: LoadedModel
    decision: Decision

    def explain(self, path: Path) -> Inspected:
        recipe = self.model.metadata.recipe
        loaded = load_flagged(path, recipe)
        outputs, picture = self.model.outputs(loaded.pixels[None]), as_image(loaded.pixels)
        prediction = self.decision.prediction(outputs, 1, 0, loaded)
        scale = min(max(SIDES[0], *picture.size), SIDES[1]) / max(picture.size)
        picture = picture.resize((max(1, round(scale * picture.width)), max(1, round(scale * picture.height))))
        marked = with_map(picture, outputs[DEFECT_MAP][0], recipe, RED if "where" in prediction else None)
        return Inspected(path, prediction, picture, marked)

    def write(self, out: Path, explanations: Sequence[Inspected]) -> None:
        """Write the explanations as one HTML page."""
        write_page(
            out,
            "kcnn.reports/inspected.html",
            title=f"Where the model “{self.name}” finds defects",
            explanations=explanations,
            near=lambda path: relative_path(path, out.parent),
            recipe=self.model.metadata.recipe,
            rule=self.decision.reject,
            share=self.model.metadata.false_rejects,
        )
