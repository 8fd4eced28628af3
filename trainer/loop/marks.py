"""Drawing made-up defects on images of good parts, from which a network learns what a defect can look like.

The marks are general on purpose: spots, lines, regions with another finish, and regions that are bent or swapped. All
are drawn on the device in fixed shapes, so that a GPU can replay a step. Sizes are in the pixels of the model's input.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.defect_maps import CELL
from kcnn.trainer.loop.randomness import Draws

PATTERN = 4
"""Of each four images, the first stays clean and the others get small marks. One is bent too, and one refinished."""
SMALL_MARKS = 2
WINDOW = 96
"""A small mark lies within a square of this side."""
NUMBERS = 4200
"""Marking one image takes fewer random numbers than this."""
VISIBLE = 150
"""A cell is marked if a small mark changes its pixels by this many grey levels in all."""
MOVED = 25
"""A cell is marked if bending changes its pixels by this many grey levels on average."""


def with_marks(images: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
    """Mark images [batch, C, H, W], of which there must be a multiple of `PATTERN`.

    Return the images, whether each cell [batch, 1, rows, columns] is marked, and whether it is known to be clean. A
    cell that is only touched, or lies beside a touched one, is neither.
    """
    clean, second, third, fourth = images.chunk(PATTERN)
    second, bent, near_bent = _bent(second, draws)
    third, refinished, near_refinished = _refinished(third, clean, draws)
    before = after = torch.cat([second, third, fourth])
    for _ in range(SMALL_MARKS):
        after = _with_small_mark(after, draws)
    change = _cell_means((after - before).abs().amax(1, keepdim=True)) * CELL**2
    none = torch.zeros_like(bent)
    marked = torch.cat([none, torch.cat([bent, refinished, none]) | (change > VISIBLE)])
    touched = torch.cat([none, torch.cat([near_bent, near_refinished, none]) | (change > 0)])
    return torch.cat([clean, after]), marked, F.max_pool2d(touched.float(), 3, 1, 1) == 0


def _with_small_mark(images: Tensor, draws: Draws) -> Tensor:
    """Return the images with one spot or line on each, at a random place."""
    count, channels, height, width = images.shape
    random, steps = draws.for_images(count), torch.arange(WINDOW, device=images.device) - WINDOW // 2
    along, across = _turned(steps + 0.5, steps[:, None] + 0.5, random.uniform(0, 2 * math.pi))
    rows, columns = random.uniform(2, height - 2).long() + steps[:, None], random.uniform(2, width - 2).long() + steps
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    places = (rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)).flatten(2).expand(-1, channels, -1)
    old = images.flatten(2).gather(2, places).view(count, channels, WINDOW, WINDOW)
    piece = _sampled(images.roll(1, 0), random.uniform(0, width) + along, random.uniform(0, height) + across)
    change = (_fill(old, piece, random).clamp(0, 255) - old) * (_outline(along, across, random) * inside)
    return images.flatten(2).scatter_add(2, places, change.flatten(2)).view(images.shape)


def _outline(along: Tensor, across: Tensor, random: Draws) -> Tensor:
    """Return how far each pixel of the window is covered, from 0 to 1, by a wavering line or a ragged ellipse."""
    rough, soft, pace = random.uniform(0, 1), random.log_uniform(0.7, 3), random.log_uniform(0.05, 0.3)
    waves = ((pace, 0.35 / pace), (2.7 * pace, 0.15 / pace), (0.9, 0.4))
    middle = along**2 * random.uniform(-0.008, 0.008)
    for frequency, size in waves:
        middle = middle + rough * size * (along * frequency + random.uniform(0, 2 * math.pi)).sin()
    line = torch.minimum(random.log_uniform(0.4, 2) - (across - middle).abs(), random.log_uniform(6, 46) - along.abs())
    narrow, edge = random.log_uniform(0.35, 1), 1 + 0.3 * rough * random.field(12, WINDOW, WINDOW)
    spot = random.log_uniform(2.5, 36) * narrow * edge - ((along * narrow) ** 2 + across**2).sqrt()
    return (torch.where(random.uniform(0, 1) < 0.45, line / soft.clamp(max=1.2), spot / soft) + 0.5).clamp(0, 1)


def _fill(old: Tensor, piece: Tensor, random: Draws) -> Tensor:
    """Return what fills a mark: a piece of another image, or the old pixels shaded, mottled or tinted."""
    kind, sign, channels = random.uniform(0, 4), random.sign(0.5), old.shape[1]
    tint = random.normal(channels) * (channels > 1)
    shade = random.sign(0.3) * random.log_uniform(0.15, 1)
    mottle = random.log_uniform(0.1, 0.6) * random.field(40, WINDOW, WINDOW) + random.uniform(-0.4, 0.2)
    stain = sign * random.log_uniform(0.1, 0.6) + 0.3 * tint
    gain = torch.where(kind < 1, mottle + random.uniform(0, 0.25) * tint, torch.where(kind < 2, shade, stain)).exp()
    return torch.where(kind < 3, old * gain, old.lerp(piece + sign * random.uniform(15, 80), random.uniform(0.5, 1)))


def _bent(images: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
    """Bend a large region of each image, or swap it for another place. Also return the marked and touched cells."""
    random, (_, _, height, width) = draws.for_images(len(images)), images.shape
    x, y, reach, angle = *_coordinates(images), random.log_uniform(16, 110), random.uniform(0, 2 * math.pi)
    along, across = _around_a_point(images, random)
    distance = (along**2 + across**2).sqrt() / reach
    bulge = (1 - distance**2).clamp(min=0) ** 2 * reach * random.uniform(0.3, 0.6)
    shift = torch.where(random.uniform(0, 1) < 0.5, bulge, random.uniform(0.1, 0.5) * (height * width) ** 0.5)
    moved = _sampled(images, x + shift * angle.cos(), y + shift * angle.sin())
    change = (moved - images) * ((1 - distance) * reach / 4).clamp(0, 1)
    # A fine texture that is moved changes every pixel, and still looks normal. Blurring leaves only changes of shape.
    amount = F.avg_pool2d(change, 4, ceil_mode=True).abs().amax(1, keepdim=True)
    amount = F.avg_pool2d(amount, CELL // 4, ceil_mode=True)
    return images + change, amount > MOVED, amount > 1


def _refinished(images: Tensor, others: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
    """Give a large region of each image another brightness or sharpness, or the texture of one of the `others`.

    Also return the marked cells, which are those on the region's edge, and the touched ones.
    """
    random, (_, _, height, width) = draws.for_images(len(images)), images.shape
    along, across = _around_a_point(images, random)
    distance = torch.maximum(along.abs(), across.abs()).lerp((along**2 + across**2).sqrt(), random.uniform(0, 1))
    distance = distance + random.uniform(0, 5) * random.field(12, height, width)
    cover = ((random.log_uniform(24, 128) - distance) / random.log_uniform(1, 8) + 0.5).clamp(0, 1)

    kind, sign = random.uniform(0, 3), random.sign(0.5)
    blurred = F.interpolate(F.avg_pool2d(images, 8, ceil_mode=True), (height, width), mode="bilinear")
    shaded = images * (sign * random.log_uniform(0.08, 0.5)).exp()
    sharpened = blurred.lerp(images, (sign * random.uniform(0.6, 1.3)).exp()) * random.uniform(-0.1, 0.1).exp()
    matched = (images.mean((2, 3), keepdim=True) + 1) / (others.mean((2, 3), keepdim=True) + 1)
    swapped = others * (matched * (sign * random.uniform(0.05, 0.2)).exp())
    change = (torch.where(kind < 1, shaded, torch.where(kind < 2, sharpened, swapped)).clamp(0, 255) - images) * cover
    amount, covered = _cell_means(change.abs().amax(1, keepdim=True)), _cell_means(cover)
    return images + change, (covered > 0.2) & (covered < 0.95) & (amount > 1.5 * covered), covered > 0


def _coordinates(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the x [W] and the y [H, 1] of the pixels' middles."""
    y, x = (torch.arange(side, device=images.device) + 0.5 for side in images.shape[2:])
    return x, y[:, None]


def _around_a_point(images: Tensor, random: Draws) -> tuple[Tensor, Tensor]:
    """Return each pixel's coordinates [batch, 1, H, W] from a random point, on turned and stretched axes."""
    (x, y), (height, width), stretch = _coordinates(images), images.shape[2:], random.log_uniform(0.6, 1.6)
    x, y = x - random.uniform(0.1, 0.9) * width, y - random.uniform(0.1, 0.9) * height
    along, across = _turned(x, y, random.uniform(0, 2 * math.pi))
    return along * stretch, across / stretch


def _turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()


def _sampled(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return the images' values at the points `x` and `y` [batch, 1, h, w]. Beyond its edges an image is mirrored."""
    grid = torch.stack([2 * x[:, 0] / images.shape[3] - 1, 2 * y[:, 0] / images.shape[2] - 1], 3)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _cell_means(values: Tensor) -> Tensor:
    return F.avg_pool2d(values, CELL, ceil_mode=True)
