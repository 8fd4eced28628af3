"""The teacher of a run with `--good`: DINOv2's distance from each patch of an image to the nearest good patch."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from kcnn.trainer import devices
from kcnn.trainer.data import Corpus
from kcnn.trainer.data.targets import Indices, Mask, evenly
from kcnn.trainer.encoder import Encoder, preprocessing
from kcnn.trainer.geometry import with_area
from kcnn.trainer.priors.describing import BATCH, TEACHER, side_for
from kcnn.trainer.priors.store import Rows, by_image, scratch_rows

PATCH = 14
MOST_COMPARED = 64
"""Patches are compared with those of at most this many good images, which are taken from each group in turn."""


class Patches:
    """DINOv2's features of a corpus. Raises OutOfTimeError if they would not be ready by `deadline`."""

    def __init__(self, corpus: Corpus, device: torch.device, deadline: float) -> None:
        height, width = with_area(corpus.native_size, side_for(corpus.native_size), 2 * PATCH, PATCH)
        self.grid, self.device = (height // PATCH, width // PATCH), device
        images, encoder = corpus.at(height, width, 3), Encoder.pretrained(TEACHER).eval()
        key = ("patches", encoder.fingerprint(), height, width)
        mean, std = (values.to(device).repeat(width, 1) for values in preprocessing(TEACHER)[:2])
        encoder.to(device)

        @torch.no_grad()
        def compute(rows: np.ndarray) -> Tensor:
            x = (devices.upload(images.pixels[rows], device) - mean) / std
            with torch.autocast(device.type, torch.bfloat16, enabled=devices.has_bf16(device)):
                token, patches = encoder.token_and_patches(x.permute(0, 3, 1, 2))
            return torch.cat([token[:, None], patches.flatten(2).mT], 1).float()

        with by_image(key, images.hashes, compute, np.float16) as features:
            self.features = scratch_rows(len(corpus), BATCH, features, "DINOv2", deadline)
            """Each image's class token and then its patches, as [m, 1 + patches, width]."""

    def embeddings(self) -> Tensor:
        """Return the class token and the maximum over the patches, as [m, 2, width]."""
        return torch.tensor(np.stack([self.features[:, 0], self.features[:, 1:].max(1)], 1))

    def distances(self, good: Mask, units: Indices) -> Rows:
        """Return each patch's cosine distance [m, rows, columns] to the nearest `good` patch of another group."""
        compared = evenly(np.where(good, units, -1), MOST_COMPARED)
        bank = self._directions(compared)

        def distance(row: int) -> Tensor:
            others = bank[torch.tensor(units[compared] != units[row], device=self.device)].flatten(0, 1)
            return 1 - (self._directions(row) @ others.T).amax(1).view(self.grid)

        def compute(rows: slice) -> Tensor:
            return torch.stack([*map(distance, range(rows.start, rows.stop))])

        return scratch_rows(len(units), BATCH, compute, "nearest good patches")

    def _directions(self, rows: Indices | int) -> Tensor:
        return F.normalize(torch.tensor(self.features[rows, 1:], device=self.device), dim=-1)
