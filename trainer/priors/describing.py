"""DINOv2's features of an image. One pass gives every kind that training uses, and the cache keeps them by image."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from kcnn.trainer import devices
from kcnn.trainer.cache.records import NAME_BYTES, records
from kcnn.trainer.data.store import pixel_hash
from kcnn.trainer.encoder import Encoder, preprocessing
from kcnn.trainer.priors.store import VERSION

TEACHER = "facebook/dinov2-small"
TOKEN, STRONGEST = f"hf:{TEACHER}", f"strongest:{TEACHER}"
"""The names of the two kernels that this model gives."""
MEGABYTES = 88
SIDE = 224
GRID = 8
BATCH = 8


def side_for(native_size: tuple[int, int]) -> int:
    """Return the side at which DINOv2 sees the images. Small ones get half of `SIDE`, for a quarter of the work."""
    return SIDE if max(native_size) > SIDE // 2 else SIDE // 2


class Describer:
    """A describer computes the features of a model like DINOv2, whose patches are each meaningful on their own."""

    def __init__(self, side: int, device: torch.device, model: str = TEACHER) -> None:
        encoder = Encoder.pretrained(model).eval()
        self.shape, self.key = (side, side, 3), ("described", encoder.fingerprint(), side)
        self.encoder, self.device, self.width = encoder.to(device), device, encoder.model.config.hidden_size
        self.mean, self.std = (values.to(device).repeat(side, 1) for values in preprocessing(model)[:2])

    @torch.no_grad()
    def compute(self, images: Tensor) -> Tensor:
        """Return [batch, 2 + GRID², width]: the class token, the maximum over the patches, and the regions."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=devices.has_bf16(self.device)):
            token, patches = self.encoder.token_and_patches(((images - self.mean) / self.std).permute(0, 3, 1, 2))
        regions = F.adaptive_avg_pool2d(patches.float(), GRID).flatten(2).transpose(1, 2)
        return torch.cat([token[:, None].float(), patches.amax((2, 3))[:, None].float(), regions], 1)

    def describe(self, pixels: NDArray[np.uint8]) -> Tensor:
        """Return what `compute` gives for images [count, *shape], through the cache, on the CPU."""

        def compute(rows: list[int]) -> NDArray[np.float32]:
            batches = torch.tensor(pixels[rows], device=self.device).split(BATCH)
            return torch.cat([self.compute(batch.float()) for batch in batches]).cpu().numpy()

        names = [pixel_hash(image.tobytes()).to_bytes(NAME_BYTES) for image in pixels]
        with records("priors", (VERSION, self.key), np.float16, (2 + GRID**2, self.width)) as known:
            return torch.from_numpy(known.get_all(names, compute)).float()

    def features(self, pixels: NDArray[np.uint8]) -> Tensor:
        """Return the class token and the maximum over the patches, as [count, 2, width], neither centred nor scaled."""
        return self.describe(pixels)[:, :2].clone()
