"""What each step trains on. A batch depends only on the seed and the step's number, so a run resumes exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer import devices
from kcnn.trainer.augment import MIRROR, Augmentation, relight, view_warps, warp
from kcnn.trainer.priors.prior import Prior

Indices = NDArray[np.int64]
LEFT_OUT = -2
"""A target that keeps its image out of training. That of an unlabelled image is -1."""


@dataclass(frozen=True)
class Batch:
    """Labelled images come first."""

    original: Tensor
    pixels: Tensor
    """`original`, augmented."""
    targets: Tensor
    """The classes of the labelled images."""
    u: Tensor
    shares: Tensor
    """[batch]: weights under which a sum over the batch estimates a mean over all m images without bias."""


class Table:
    """The rows of an array: held on a GPU if they fit with room to spare, else read from the host when wanted."""

    def __init__(self, array: np.ndarray, device: torch.device) -> None:
        self.array, self.device = np.asarray(array), device
        fits = device.type == "cuda" and array.nbytes < torch.cuda.mem_get_info(device)[0] / 3
        self.resident = torch.tensor(self.array, device=device) if fits else None

    def take(self, *indices: Indices) -> Tensor:
        if self.resident is None:
            return devices.upload(self.array[indices], self.device)
        return self.resident[tuple(devices.upload(index, self.device) for index in indices)]


class Stream:
    """`rows` over and over, in a new order each time round."""

    def __init__(self, rows: Indices, seed: Sequence[int]) -> None:
        self.rows = rows
        self._order = lru_cache(2)(lambda epoch: np.random.default_rng([*seed, epoch]).permutation(rows))

    def take(self, start: int, count: int) -> Indices:
        places = (divmod(position, len(self.rows)) for position in range(start, start + count))
        return np.array([self._order(epoch)[place] for epoch, place in places], dtype=np.int64)


class Batches:
    def __init__(
        self,
        pixels: NDArray[np.uint8],
        targets: Indices,
        prior: Prior,
        augmentation: Augmentation,
        *,
        flip: bool,
        size: int,
        least_labelled: float,
        seed: int,
        device: torch.device,
    ) -> None:
        self.targets, self.augmentation, self.flip, self.seed, self.device = targets, augmentation, flip, seed, device
        self.present = np.flatnonzero(targets != LEFT_OUT)
        self.pixels = Table(pixels, device)
        self.factors = [(Table(part.factor, device), part.weight**0.5) for part in prior.parts]
        self.projection = None if prior.projection is None else torch.tensor(prior.projection, device=device)
        self.warps = view_warps(augmentation, flip, len(targets), prior.views)

        # A class with a hundredth of another's labels is drawn ten times as often an image, so that it is learnt.
        labelled = np.flatnonzero(targets >= 0)
        counts = np.bincount(targets[labelled])
        self.repeats = np.ones(len(targets), np.int64)
        self.repeats[labelled] = np.sqrt(counts.max() / counts[targets[labelled]])
        self.labelled = Stream(np.repeat(labelled, self.repeats[labelled]), [seed, 1])
        self.unlabelled = Stream(np.flatnonzero((targets == -1) & bool(prior.parts)), [seed, 2])

        share = max(least_labelled, len(labelled) / (len(labelled) + len(self.unlabelled.rows)))
        first = min(max(1, round(size * share / 4)) * 4, size - 4) if len(self.unlabelled.rows) else size
        self.counts = [count + -count % devices.processes() for count in (first, size - first)]

    def draw(self, step: int) -> Batch:
        """This process's part of the step's batch: some labelled images and some unlabelled, each drawn apart."""
        streams = list(zip((self.labelled, self.unlabelled), self.counts, strict=True))
        rows = np.concatenate([stream.take(step * count, count) for stream, count in streams])
        chances = np.concatenate([np.full(count, count / max(1, len(stream.rows))) for stream, count in streams])
        shares = devices.processes() / (chances * self.repeats[rows] * len(self.present))
        return self.load(rows, shares, step, slice(devices.rank(), None, devices.processes()))

    def load(self, rows: Indices, shares: NDArray[np.float64], step: int, part: slice = slice(None)) -> Batch:
        """`part` of the images `rows`, augmented, with the prior's targets for them."""
        random = np.random.default_rng([self.seed, 0, step])
        count, views = len(rows), self.warps.shape[1]
        view = random.integers(views, size=count)
        warps = self.warps[rows, view] @ (self.augmentation.halved() if views > 2 else self.augmentation).warps(
            random, count
        )
        if self.flip and views == 1:
            warps = np.where(random.random((count, 1, 1)) < 0.5, MIRROR @ warps, warps)
        lights = self.augmentation.lights(random, count)

        rows, view, warps, lights, shares = rows[part], view[part], warps[part], lights[part], shares[part]
        original = self.pixels.take(rows)
        targets = self.targets[rows]
        return Batch(
            original,
            relight(warp(original, devices.upload(warps, self.device)), devices.upload(lights, self.device)),
            devices.upload(targets[targets >= 0], self.device),
            self._u(rows, view),
            devices.upload(shares.astype(np.float32), self.device),
        )

    def _u(self, rows: Indices, view: Indices) -> Tensor:
        if not self.factors:
            return torch.zeros(len(rows), 0, device=self.device)
        # A kernel that has one target an image gives it to all the image's views.
        u = torch.cat([weight * table.take(rows, view % table.array.shape[1]) for table, weight in self.factors], 1)
        return u if self.projection is None else F.normalize(u @ self.projection)
