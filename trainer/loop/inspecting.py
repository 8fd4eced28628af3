"""The batches and the loss that train an `Inspector`: good parts with drawn marks, and any labelled defects."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from kcnn.defect_maps import CELL
from kcnn.trainer import devices
from kcnn.trainer.augment import AUGMENTATIONS, relight
from kcnn.trainer.data.targets import Indices
from kcnn.trainer.loop import marks
from kcnn.trainer.loop.batches import Table
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.loop.randomness import Draws
from kcnn.trainer.networks.inspecting import SIDE
from kcnn.trainer.networks.inspector import SLOPE, Inspector
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.store import Rows

PILE_QUANTILE = 0.8
"""An unlabelled image is taken for a good part if the teacher finds it less strange than this quantile of them."""
DEFECT_CELLS = 2
"""A labelled defect is taken to lie in this many cells: those that the teacher and the network find strangest."""
DEFECT_WEIGHT = 0.3
DEFECT_SHIFT = CELL // 2 - 1
"""A labelled defect moves by up to this many pixels each way. Otherwise the network only memorises those few images."""
LARGEST_WHOLE = 1.25 * SIDE**2
"""An input with more pixels is trained on in crops of the usual area."""
SHUFFLED = 2**14


class MarkedBatch(NamedTuple):
    pixels: Tensor
    """The good parts come first, with marks drawn on them, and then the labelled defects."""
    marked: Tensor
    clean: Tensor
    """These two masks [good parts, 1, rows, columns] are those of `marks.with_marks`."""
    strangeness: Tensor
    """The teacher's maps [defects, cells]."""


def good_rows(targets: Indices, good: tuple[int, ...], strangeness: Rows | None) -> Indices:
    """Return the rows that are labelled as good, and the unlabelled rows that look as ordinary to the teacher."""
    labelled = np.isin(targets, good)
    if strangeness is None:
        return np.flatnonzero(labelled)
    peaks = strangeness.max((1, 2))
    return np.flatnonzero(labelled | ((targets == -1) & (peaks <= np.quantile(peaks[labelled], PILE_QUANTILE))))


def crop_size(height: int, width: int) -> tuple[int, int]:
    """Return the height and width of the crops that an input of this size is trained on."""
    if height * width <= LARGEST_WHOLE:
        return height, width
    short = min(height, width, SIDE)
    long = SIDE**2 // short // CELL * CELL
    return (short, min(width, long)) if height <= width else (min(height, long), short)


class MarkedBatches:
    """The source of one fit's batches. Like `Batches`, it makes each on the device from the step's number."""

    def __init__(self, plan: Plan, data: TrainingSet, strangeness: Rows | None) -> None:
        architecture, self.training, self.device = plan.architecture, plan.training, data.device
        self.seed, self.size = plan.seed + 2**32 * devices.rank(), (architecture.height, architecture.width)
        self.crop, self.pixels = crop_size(*self.size), Table(data.pixels(architecture), data.device)
        self.good = good_rows(data.targets, architecture.good, strangeness)
        self.bad = np.flatnonzero((data.targets >= 0) & ~np.isin(data.targets, architecture.good))
        patterns = -(-plan.training.batch_size // (marks.PATTERN * devices.processes()))
        self.counts = marks.PATTERN * patterns, patterns * bool(len(self.bad))

        random = np.random.default_rng(self.seed)
        passes = (np.tile(rows, (SHUFFLED // len(rows) + 1, 1)) for rows in (self.good, self.bad) if len(rows))
        self.orders = [torch.tensor(random.permuted(each, axis=1).ravel(), device=self.device) for each in passes]
        maps = np.zeros((1, *architecture.shapes()[-1][1:]), np.float32) if strangeness is None else strangeness
        self.strangeness = torch.tensor(maps, device=self.device)

    @torch.no_grad()
    def draw(self, step: Tensor) -> MarkedBatch:
        good, total = self.counts[0], sum(self.counts)
        draws = Draws.of(self.seed, step, total, marks.NUMBERS)
        rows = torch.cat([
            order[(step * count + torch.arange(count, device=self.device)) % len(order)]
            for order, count in zip(self.orders, self.counts, strict=False)
        ])  # fmt: skip
        pixels, maps = self._cropped(rows, self.strangeness[rows[good:]], draws)
        if total > good:
            pixels = torch.cat([pixels[:good], _shifted(pixels[good:], maps, draws.for_images(total - good))])
        for axis, name in ((1, "upside down"), (2, "left to right")):
            flips = (draws.uniform(0, 1) < 0.5) & (name in self.training.symmetries)
            pixels = torch.where(flips, pixels.flip(axis), pixels)
            maps = torch.where(flips[good:, 0], maps.flip(axis), maps)
        images, marked, clean = marks.with_marks(pixels[:good].permute(0, 3, 1, 2).float().contiguous(), draws)
        numbers = torch.stack([draws.uniform(-1, 1).flatten() for _ in range(2)])
        lights = AUGMENTATIONS[self.training.augment].lights_from(numbers)
        pixels = relight(torch.cat([images.permute(0, 2, 3, 1), pixels[good:].float()]).contiguous(), lights)
        return MarkedBatch(pixels, marked, clean, maps.flatten(1))

    def _cropped(self, rows: Tensor, maps: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """Return crops of these rows, and of the defects' `maps`. A defect's crop holds its map's highest cell."""
        if self.crop == self.size:
            return self.pixels.take(rows), maps
        good, peak = self.counts[0], maps.flatten(1).argmax(1)
        pixels, cells = [], []
        for side, crop, centre in zip(self.size, self.crop, (peak // maps.shape[2], peak % maps.shape[2]), strict=True):
            share, count = draws.uniform(0, 1).flatten(), -(-crop // CELL)
            first = (centre - ((0.2 + 0.6 * share[good:]) * count).long()).clamp(0, -(-side // CELL) - count)
            start = torch.cat([(share[:good] * (side - crop + 1)).long(), CELL * first])
            pixels.append((start[:, None] + torch.arange(crop, device=self.device)).clamp(max=side - 1))
            cells.append(first[:, None] + torch.arange(count, device=self.device))
        each = torch.arange(len(maps), device=self.device)[:, None, None]
        crops = self.pixels.take(rows[:, None, None], pixels[0][:, :, None], pixels[1][:, None])
        return crops, maps[each, cells[0][:, :, None], cells[1][:, None]]


def _shifted(images: Tensor, maps: Tensor, draws: Draws) -> Tensor:
    """Move each image [batch, H, W, C] by up to `DEFECT_SHIFT` pixels each way, and mirror it at its edges.

    If the highest cell of an image's map is at an edge, the image only moves away from it, so the defect stays in view.
    """
    places, peak = [], maps.flatten(1).argmax(1, keepdim=True)
    for side, cell in zip(images.shape[1:3], (peak // maps.shape[2], peak % maps.shape[2]), strict=True):
        shift = draws.uniform(-DEFECT_SHIFT, DEFECT_SHIFT + 1).floor().long().view(-1, 1)
        shift = torch.where(cell == 0, -shift.abs(), shift)
        shift = torch.where((cell + 1) * CELL > side - DEFECT_SHIFT, shift.abs(), shift)
        moved = (torch.arange(side, device=images.device) + shift).abs()
        places.append(torch.minimum(moved, 2 * (side - 1) - moved))
    each = torch.arange(len(images), device=images.device)
    return images[each[:, None, None], places[0][:, :, None], places[1][:, None]]


class MapLearner(nn.Module):
    """An inspector with the loss on its learnt measure."""

    def __init__(self, network: Inspector, bf16: bool) -> None:
        super().__init__()
        self.network, self.bf16 = network, bf16 and network.body.gains_from_bf16
        network.beta.requires_grad_(False)

    def forward(self, batch: MarkedBatch) -> Tensor:
        """Return the values of `learner.TERMS`. The second is the loss on the labelled defects."""
        with torch.autocast(batch.pixels.device.type, torch.bfloat16, enabled=self.bf16):
            last = self.network.cells(batch.pixels)[1]
        drawn, real = self.network.mark_logits(last).split([len(batch.marked), len(batch.strangeness)])
        loss = _mean_where(F.softplus(-drawn), batch.marked) + _mean_where(F.softplus(drawn), batch.clean)
        real = real.flatten(1)
        places = (SLOPE * batch.strangeness + real.detach()).topk(min(DEFECT_CELLS, real.shape[1])).indices
        on_defects = F.softplus(-real.gather(1, places)).sum() / max(1, places.numel())
        spread = last.detach()[:, :, ::2, ::2].float().var(0).mean()
        return torch.stack([loss + DEFECT_WEIGHT * on_defects, on_defects.detach(), spread])


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
