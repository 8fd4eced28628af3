"""A kernel on the pixels themselves."""

import torch

from kcnn.trainer.data import Corpus
from kcnn.trainer.geometry import scaled
from kcnn.trainer.priors.kernels.base import Extractor, Kernel


class Pixels(Kernel):
    def extractor(self, corpus: Corpus, device: torch.device) -> Extractor:
        recipe = corpus.recipe
        shape = (*scaled((recipe.height, recipe.width), 64 * 64), recipe.channels)
        return Extractor("pixels", shape, lambda images: images.flatten(1) / 255, 1024)
