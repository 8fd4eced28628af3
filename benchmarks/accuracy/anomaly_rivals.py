"""What a user would do with good parts and no kcnn. Each rival scores test images, and a higher score is stranger."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from kcnn.images import load_image
from kcnn.recipe import Recipe
from kcnn.trainer.encoder import Encoder, preprocessing
from kcnn.trainer.geometry import with_area
from kcnn.trainer.priors.describing import SIDE, TEACHER
from kcnn.trainer.priors.nearest import PATCH

STRANGEST = 3
"""DINOv2's score is the mean of this many patches, which is about the 1% that AnomalyDINO takes."""


@torch.no_grad()
def nearest_patch(good: Sequence[Path], test: Sequence[Path]) -> list[float]:
    """DINOv2's cosine distance to the nearest of all good patches, with the images' usual proportions."""
    width, height = np.median([_size(path) for path in good], 0).round().astype(int).tolist()
    recipe = Recipe(*with_area((height, width), SIDE, PATCH, PATCH))
    bank = torch.cat([_patches(path, recipe) for path in good])
    return [float((1 - (_patches(path, recipe) @ bank.T).amax(1)).topk(STRANGEST).values.mean()) for path in test]


def _size(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size


@cache
def _dino() -> tuple[Encoder, Tensor, Tensor]:
    return Encoder.pretrained(TEACHER).eval(), *preprocessing(TEACHER)[:2]


@cache
def _patches(path: Path, recipe: Recipe) -> Tensor:
    encoder, mean, std = _dino()
    x = (torch.tensor(load_image(path, recipe)) - mean) / std
    return F.normalize(encoder.token_and_patches(x.permute(2, 0, 1)[None])[1][0].flatten(1).T)


@torch.no_grad()
def patchcore(good: Sequence[Path], test: Sequence[Path]) -> list[float]:
    """Score the test images by anomalib's PatchCore, with its own preprocessing and defaults."""
    from anomalib.data.utils import read_image  # type: ignore[import-not-found]
    from anomalib.models import Patchcore  # type: ignore[import-not-found]

    torch.manual_seed(0)
    module = Patchcore()

    def run(path: Path) -> Tensor:
        return module.model(module.pre_processor.transform(read_image(path, as_tensor=True)[None]))  # type: ignore[no-any-return]

    module.model.train()
    for path in good:
        run(path)
    module.fit()
    module.model.eval()
    return [float(run(path)[0]) for path in test]
