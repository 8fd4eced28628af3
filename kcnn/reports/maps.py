"""Drawing a defect map on its image."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from kcnn.defect_maps import CELL, where
from kcnn.recipe import Recipe

RED, GREY = "#ff2800", "#5b6572"
OPACITY = 0.4
"""A cell that is surely defective is tinted this much, and one at the threshold half as much."""


def with_map(picture: Image.Image, defect_map: NDArray[np.float32], recipe: Recipe, frame: str | None) -> Image.Image:
    """Return the picture, tinted where the map is high, with a `frame` of that colour round the box that `where` gives.

    The picture shows the model's input, at any scale. A strong defect raises the cells around it too, so the tint then
    begins at half of its log-odds.
    """
    relative = defect_map - max(0, defect_map.max() / 2)
    strength = Image.fromarray((255 * OPACITY * (1 + np.tanh(relative / 2)) / 2).astype(np.uint8))
    covered = (0, 0, recipe.width / CELL, recipe.height / CELL)
    mask = strength.resize(picture.size, Image.Resampling.BILINEAR, covered)
    tinted = Image.composite(Image.new("RGB", picture.size, RED), picture.convert("RGB"), mask)
    if frame:
        scales = (picture.width / recipe.width, picture.height / recipe.height) * 2
        left, top, right, bottom = (edge * scale for edge, scale in zip(where(defect_map, recipe), scales, strict=True))
        # The frame lies 3 pixels round the box, so a box at the picture's edge must give up that much.
        left, top = max(3, min(left, picture.width - 4)), max(3, min(top, picture.height - 4))
        right, bottom = max(left + 1, min(right, picture.width - 3)), max(top + 1, min(bottom, picture.height - 3))
        for margin, colour in ((3, "white"), (2, frame)):
            box = (left - margin, top - margin, right - 1 + margin, bottom - 1 + margin)
            ImageDraw.Draw(tinted).rectangle(box, outline=colour, width=2)
    return tinted
