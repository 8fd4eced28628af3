"""The size of a fixed camera's frames, and the images that cannot have come from that camera as they are."""

import math

import numpy as np
from numpy.typing import NDArray

from kcnn.images.geometry import region_box
from kcnn.recipe import Recipe

Size = tuple[int, int]
"""A width and a height in pixels."""

SAME_SHAPE = 1.02
"""Two images whose ratios of width to height differ by under this factor may be scaled copies of each other."""
_LOOSELY_SAME_SHAPE = 1.2
"""Parts that are cut out of frames differ a little in shape, and a model without a region allows this factor."""
_MOST = 0.8
"""Images have a common size if this share of them has one shape."""


def common_size(sizes: NDArray[np.int64], recipe: Recipe) -> Size | None:
    """Return the typical one of `sizes` [count, 2], if most images have its shape, and otherwise None."""
    width, height = np.sort(sizes, 0)[len(sizes) // 2].tolist()
    factors = np.exp(np.abs(np.log(sizes[:, 0] / sizes[:, 1] * height / width)))
    allowed = SAME_SHAPE if recipe.region else math.sqrt(_LOOSELY_SAME_SHAPE)
    return (width, height) if (factors <= allowed).mean() >= _MOST else None


def shape_factor(one: Size, other: Size) -> float:
    """Return the factor, of 1 or more, by which two sizes' ratios of width to height differ."""
    ratio = one[0] * other[1] / (one[1] * other[0])
    return max(ratio, 1 / ratio)


def is_wrong_size(size: Size, frame_size: Size, recipe: Recipe) -> bool:
    """Return whether an image has another shape than the training images, or has been cut to the region already."""
    if size == frame_size:
        return False
    if not recipe.region:
        return shape_factor(size, frame_size) > _LOOSELY_SAME_SHAPE and size != (recipe.width, recipe.height)
    left, top, right, bottom = region_box(recipe.region, *frame_size)
    is_cut = abs(size[0] - (right - left)) <= 2 and abs(size[1] - (bottom - top)) <= 2
    return is_cut or shape_factor(size, frame_size) > SAME_SHAPE
