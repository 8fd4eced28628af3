"""A kernel on which colours an image has, wherever they lie."""

import torch
from torch import Tensor

from kcnn.trainer.data import Corpus
from kcnn.trainer.geometry import scaled
from kcnn.trainer.priors.kernels.base import Extractor, Kernel, planes

HUES = 9
LIGHTS = 5
GREYS = 16


class Colour(Kernel):
    def extractor(self, corpus: Corpus, device: torch.device) -> Extractor:
        recipe = corpus.recipe
        shape = (*scaled((recipe.height, recipe.width), 64 * 64), recipe.channels)
        width = GREYS if recipe.channels == 1 else HUES * HUES * LIGHTS
        return Extractor("colour", shape, lambda images: colour_histograms(planes(images)), 32, blocks=(width,))


def colour_histograms(x: Tensor) -> Tensor:
    """Return the square roots of a soft histogram over two hues and lightness, for planes [batch, C, H, W]."""
    x = x.flatten(2)[:, :, ::2]
    light = x.mean(1)
    if x.shape[1] == 1:
        return _soft_bins(light, GREYS).mean(1).sqrt()
    red, green, blue = x.unbind(1)
    # Most pixels are nearly grey, so the root spreads the bins there.
    hues = (((plane / (light + 0.1)).clamp(-1, 1)) for plane in (red - green, (red + green) / 2 - blue))
    first, second = (_soft_bins((hue.sign() * hue.abs().sqrt() + 1) / 2, HUES) for hue in hues)
    rest = (second[..., None] * _soft_bins(light, LIGHTS)[:, :, None]).flatten(2)
    return (first.transpose(1, 2) @ rest / light.shape[1]).flatten(1).sqrt()


def _soft_bins(values: Tensor, count: int) -> Tensor:
    """Share each value from 0 to 1 between its two nearest bins, and return the shares as [..., count]."""
    return (1 - (values[..., None] * (count - 1) - torch.arange(count, device=values.device)).abs()).relu()
