"""The sizes at which networks and kernels look at images."""

from kcnn.recipe import MAX_SIDE


def scaled(size: tuple[int, int], most_area: int, least_side: int = 1, multiple: int = 1) -> tuple[int, int]:
    """Return `size` in the same proportions, shrunk to `most_area` pixels if it is larger.

    The proportions change if a side would otherwise be too short or too long, as in a line-scan camera's strip.
    """
    shrink = min(1.0, (most_area / (size[0] * size[1])) ** 0.5)
    height, width = (
        max(least_side, min(round(side * shrink / multiple), MAX_SIDE // multiple) * multiple) for side in size
    )
    return height, width


def with_area(size: tuple[int, int], side: int, least_side: int, multiple: int) -> tuple[int, int]:
    """Return `size` in the same proportions, shrunk or enlarged to about the area of a square with this `side`."""
    return scaled((size[0] * side**2, size[1] * side**2), side**2, least_side, multiple)
