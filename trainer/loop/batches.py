"""Drawing training batches. A batch is made on the device, in fixed shapes, from the seed and the step's number."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer import devices
from kcnn.trainer.augment import AUGMENTATIONS, MIRROR, REFLECTIONS, relight, view_warps, warp, warp_maps
from kcnn.trainer.data.targets import LEFT_OUT, Indices
from kcnn.trainer.loop.data import TrainingSet
from kcnn.trainer.loop.randomness import uniform
from kcnn.trainer.plan import Plan
from kcnn.trainer.priors.prior import Prior

MOST_REPEATS = 8
"""An unlabelled image is drawn at most this often in one pass, since a rarely guessed class may be absent."""
SHUFFLED = 2**18
"""Each pass over the images has a new order until this many images have been drawn. Then the orders repeat."""
CPU_BYTES = 2**26
MOST_BLENDED = (0.3, 0.5)
"""The largest share of another image in a labelled image, whose label must still hold, and in an unlabelled one."""
SMALLEST_CROP = 0.4
"""The smallest crop under `--augment mixed`, as a fraction of the image's side."""
MIXED_SHARE = 0.5
"""`--augment mixed` crops and blends this share of the unlabelled images."""
DRAWS = {"view": 1, "warp": 7, "light": 2, "reflection": 3, "crop": 3, "mixed": 1, "blend": 1, "partner": 1}
"""How many random numbers each image takes for each purpose."""


@dataclass(frozen=True)
class Batch:
    """The images and targets of one step. The labelled images come first."""

    original: Tensor
    pixels: Tensor
    """The images of `original` after augmentation."""
    targets: Tensor
    """The classes of the labelled images."""
    u: Tensor
    shares: Tensor
    """Under these weights [batch], a sum over the batch is an unbiased estimate of a mean over all m images."""
    probabilities: Tensor | None = None
    """Each image's label, or the teacher's guess, as [batch, classes]. It is None if the teacher does not guess."""
    regions: Tensor | None = None
    """The prior's targets [batch, directions, rows, columns] for the regions of `pixels`, if it has any."""


class Table:
    """An array whose rows are read by index. It stays on the device if it fits easily, and otherwise in its file."""

    def __init__(self, array: np.ndarray, device: torch.device) -> None:
        self.array, self.device = np.asarray(array), device
        fits = array.nbytes < (CPU_BYTES if device.type == "cpu" else devices.free_memory(device) / 3)
        self.resident = torch.tensor(self.array, device=device) if fits else None

    def take(self, *indices: Tensor) -> Tensor:
        if self.resident is None:
            return devices.upload(self.array[tuple(index.cpu().numpy() for index in indices)], self.device)
        return self.resident[indices]


def _oversampling(classes: Indices) -> Indices:
    """Return how often to draw each image in a pass. Rare classes repeat by the square root of the imbalance."""
    counts = np.bincount(classes, minlength=1)
    return np.asarray(np.sqrt(counts.max() / counts[classes]), np.int64)


class Batches:
    """The source of one fit's batches. Where a kernel can see views, its targets are for the augmented images."""

    def __init__(
        self, plan: Plan, data: TrainingSet, prior: Prior, probabilities: NDArray[np.float32] | None = None
    ) -> None:
        self.plan, self.prior, self.targets, self.device = plan, prior, data.targets, data.device
        self.training, self.augmentation = plan.training, AUGMENTATIONS[plan.training.augment]
        self.aspect = plan.architecture.width / plan.architecture.height
        self.present = np.flatnonzero(data.targets != LEFT_OUT)

        self.pixels = Table(data.pixels(plan.architecture), data.device)
        self.factors = [Table(part.viewer.images if part.viewer else part.factor, data.device) for part in prior.parts]
        self.probabilities = None if probabilities is None else Table(probabilities, data.device)
        self.regions = None if prior.regions is None else Table(prior.regions, data.device)
        self.projection = None if prior.projection is None else self._held(prior.projection)
        sees_views = plan.training.fresh_views and probabilities is not None
        self.teacher = (
            prior.view_classifier(data.targets, len(data.corpus.labels)).to(data.device) if sees_views else None
        )

        self.views = self._held(
            view_warps(self.augmentation, plan.training.flip, len(data.targets), prior.views)
        ).float()
        # Under `flip`, a kernel with views has its own targets for the mirror images.
        reflections = [REFLECTIONS[name] for name in plan.training.symmetries] or [MIRROR] * (
            plan.training.flip and prior.views == 1
        )
        self.reflections = self._held(np.array(reflections, np.float32))
        self.classes = self._held(data.targets)
        self._lay_out(probabilities)

    def _held(self, array: np.ndarray) -> Tensor:
        """Copy an array to the training device."""
        return torch.tensor(array, device=self.device)

    def _lay_out(self, probabilities: NDArray[np.float32] | None) -> None:
        """Fix how many labelled and unlabelled images a batch has, and the order in which each kind is drawn."""
        targets, size, processes = self.targets, self.training.batch_size, devices.processes()
        labelled, pool = np.flatnonzero(targets >= 0), np.flatnonzero((targets == -1) & bool(self.prior.parts))
        repeats = np.ones(len(targets), np.int64)
        repeats[labelled] = _oversampling(targets[labelled])
        if probabilities is not None:
            repeats[pool] = _oversampling(probabilities[pool].argmax(1)).clip(max=MOST_REPEATS)
        self.repeats, self.passes = repeats, [np.repeat(rows, repeats[rows]) for rows in (labelled, pool)]

        first = size if len(labelled) else 0
        if len(labelled) and len(pool):
            share = max(self.training.labelled_share, len(labelled) / (len(labelled) + len(pool)))
            first = min(max(1, round(size * share / 4)) * 4, size - 4)
        self.counts = counts = [count + -count % processes for count in (first, size - first)]

        random = np.random.default_rng([self.plan.seed, 1])
        orders = [
            random.permuted(np.tile(rows, (-(-SHUFFLED // max(1, len(rows))), 1)), axis=1).ravel()
            for rows in self.passes
        ]
        self.order = self._held(np.concatenate(orders))
        self.mine = slice(devices.rank(), None, processes)
        places = [np.repeat(each, counts) for each in ([0, len(orders[0])], [len(o) for o in orders], counts)]
        places.append(np.concatenate([np.arange(count) for count in counts]))
        self.places = self._held(np.stack(places)[:, self.mine])
        # An image's weight is the inverse of how often a step draws it, allowing for the mean over the processes.
        chances = np.repeat(
            [count / max(1, len(rows)) for count, rows in zip(counts, self.passes, strict=True)], counts
        )
        self.scales = self._held((processes / (chances * len(self.present)))[self.mine].astype(np.float32))
        self.held_repeats = self._held(repeats)

    @torch.no_grad()
    def draw(self, step: Tensor) -> Batch:
        """Return this process's part of the step's batch."""
        start, length, count, place = self.places
        rows = self.order[start + (step * count + place) % length]
        numbers = self._numbers(step, sum(self.counts))[:, self.mine]
        return self._load(rows, self.counts[0] // devices.processes(), self.scales / self.held_repeats[rows], numbers)

    @torch.no_grad()
    def single(self, row: int, step: int) -> Batch:
        """Return a batch of one image, for the paper's Algorithm 1."""
        rows, numbers = self._held(np.array([row])), self._numbers(self._held(np.array(step)), 1)
        return self._load(rows, int(self.targets[row] >= 0), torch.ones(1, device=self.device), numbers)

    def _numbers(self, step: Tensor, size: int) -> Tensor:
        """Return the random numbers [sum of DRAWS, size] for one step."""
        return uniform(self.plan.seed, step, sum(DRAWS.values()) * size).view(-1, size)

    def _load(self, rows: Tensor, labelled: int, shares: Tensor, numbers: Tensor) -> Batch:
        """Read and augment these rows, of which the first `labelled` have labels, and gather their targets."""
        view = (numbers[0] * self.views.shape[1]).long()
        drawn = dict(zip(DRAWS, numbers.float().split([*DRAWS.values()]), strict=True))
        unlabelled, mixes = torch.arange(len(rows), device=self.device) >= labelled, self.training.augment == "mixed"
        mixed = unlabelled & (drawn["mixed"][0] < MIXED_SHARE * mixes)
        warps, partners = self._warps(rows, view, drawn, mixed), drawn["partner"][0].argsort()
        amounts = drawn["blend"][0] * torch.where(unlabelled, *MOST_BLENDED[::-1]) * (mixed | self.training.blends)

        def blend(x: Tensor) -> Tensor:
            return x.lerp(x[partners], amounts.view(-1, *[1] * (x.ndim - 1))) if mixes or self.training.blends else x

        def shown(images: Tensor) -> Tensor:
            return blend(warp_maps(images.permute(0, 3, 1, 2).float(), warps, self.aspect)).permute(0, 2, 3, 1)

        # A kernel that has one target an image gives it to all the image's views.
        factors = [
            part.viewer.embed(shown(table.take(rows)))
            if part.viewer
            else blend(table.take(rows, view % part.factor.shape[1]))
            for table, part in zip(self.factors, self.prior.parts, strict=True)
        ]
        probabilities = blend(self.probabilities.take(rows)) if self.probabilities else None
        if self.teacher and probabilities is not None:
            tuned_answers = None if self.teacher.tuned_answers is None else blend(self.teacher.tuned_answers[rows])
            probabilities = torch.where(unlabelled[:, None], self.teacher.label(factors, tuned_answers), probabilities)
        original = self.pixels.take(rows)
        return Batch(
            original,
            relight(blend(warp(original, warps)), self.augmentation.lights_from(2 * drawn["light"] - 1)),
            self.classes[rows[:labelled]],
            self._joined(factors, len(rows)),
            shares,
            probabilities,
            blend(warp_maps(self.regions.take(rows), warps, self.aspect)) if self.regions else None,
        )

    def _warps(self, rows: Tensor, view: Tensor, drawn: dict[str, Tensor], cropped: Tensor) -> Tensor:
        """Return each image's affine map: its view, a random warp, a crop where `cropped`, and random reflections."""
        augmentation = self.augmentation.halved() if self.views.shape[1] > 2 else self.augmentation
        warps = self.views[rows, view] @ augmentation.warps_from(2 * drawn["warp"] - 1)
        if self.training.augment == "mixed":
            side, across, down = drawn["crop"]
            side = torch.where(cropped, SMALLEST_CROP**side, 1)
            shift = torch.stack([(2 * across - 1) * self.aspect, 2 * down - 1], 1) * (1 - side)[:, None]
            warps = torch.cat([side[:, None, None] * warps[:, :2] + F.pad(shift[..., None], [2, 0]), warps[:, 2:]], 1)
        for reflection, coin in zip(self.reflections, drawn["reflection"], strict=False):
            warps = torch.where(coin[:, None, None] < 0.5, reflection @ warps, warps)
        return warps

    def _joined(self, factors: list[Tensor], count: int) -> Tensor:
        """Return the targets u [count, p], from each kernel's rows of its factor."""
        if not factors:
            return torch.zeros(count, 0, device=self.device)
        u = torch.cat([part.weight**0.5 * rows for part, rows in zip(self.prior.parts, factors, strict=True)], 1)
        return u if self.projection is None else F.normalize(u @ self.projection)
