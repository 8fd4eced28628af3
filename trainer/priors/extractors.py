"""What a kernel compares: pixels, gradient histograms, SIFT pyramids or a pretrained model's embeddings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from kcnn.errors import needs_extra
from kcnn.trainer.data import Corpus
from kcnn.trainer.priors import gradients, pyramids
from kcnn.trainer.priors.store import cached

SIFT_AREA = 240 * 240
DESCRIPTORS_A_WORD = 150


@dataclass(frozen=True)
class Extractor:
    key: object
    """With the data's digest, it identifies the features."""
    shape: tuple[int, int, int]
    """The height, width and channels of the images that it takes."""
    function: Callable[[Tensor], Tensor]
    """Float pixels [batch, H, W, C], from 0 to 255, to features [batch, d]."""
    batch: int
    centred: bool = False
    """Whether similarity is measured from the data's mean, since all images share much of the features."""


def scaled(size: tuple[int, int], most_area: int, least_side: int = 1, multiple: int = 1) -> tuple[int, int]:
    """`size` in the same proportions, shrunk to `most_area` pixels if it is larger."""
    shrink = min(1.0, (most_area / (size[0] * size[1])) ** 0.5)
    height, width = (max(least_side, round(side * shrink / multiple) * multiple) for side in size)
    return height, width


def _grey(pixels: Tensor) -> Tensor:
    return pixels[..., 0] / 255


def pixels(corpus: Corpus) -> Extractor:
    recipe = corpus.recipe
    shape = (*scaled((recipe.height, recipe.width), 64 * 64), recipe.channels)
    return Extractor("pixels", shape, lambda images: images.flatten(1) / 255, 1024)


def hog(corpus: Corpus) -> Extractor:
    shape = (*scaled((corpus.recipe.height, corpus.recipe.width), 64 * 64, least_side=8), 1)
    return Extractor("hog", shape, lambda images: gradients.histograms(_grey(images)), 64, centred=True)


def pyramid(name: str, corpus: Corpus, device: torch.device) -> Extractor:
    """`spm` or `codes`, with words learnt on the corpus's own images."""
    shape = (*scaled(corpus.native_size, SIFT_AREA, least_side=64, multiple=8), 1)
    count = pyramids.SPM_WORDS if name == "spm" else pyramids.CODE_WORDS

    def learn() -> dict[str, Tensor]:
        images, random = corpus.resized(*shape), np.random.default_rng(0)
        rows = random.permutation(len(images))[:1000]
        sample = []
        for row in rows:
            descriptors = gradients.dense_sift(_grey(torch.tensor(images[row : row + 1], device=device))).flatten(0, 2)
            sample.append(descriptors[random.permutation(len(descriptors))[: count * DESCRIPTORS_A_WORD // len(rows)]])
        return {"words": pyramids.learn_words(torch.cat(sample), count)}

    words = cache(lambda: cached((corpus.digest_at(*shape), name, shape, "words"), learn, device)["words"])
    pool = pyramids.pyramid_histograms if name == "spm" else pyramids.pyramid_codes
    batch = 4 if device.type == "cpu" else 128  # A few images' descriptors stay in a CPU's cache.
    return Extractor(
        name, shape, lambda images: pool(gradients.dense_sift(_grey(images)), words()), batch, centred=name == "codes"
    )


def pretrained(model: str, device: torch.device) -> Extractor:
    with needs_extra("hub"):
        from kcnn.trainer import hub

    encoder = hub.Encoder.pretrained(model).to(device).eval()
    side = 224 if device.type == "cuda" else hub.CPU_SIDE
    mean, std = (torch.tensor(values, device=device) for values in hub.pixel_statistics(model))

    def embed(images: Tensor) -> Tensor:
        embeddings: Tensor = encoder(((images - mean) / std).permute(0, 3, 1, 2))
        return embeddings

    return Extractor(("hf", encoder.fingerprint()), (side, side, 3), embed, 16, centred=True)
