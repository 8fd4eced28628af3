"""Kernels on a pretrained model's features."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kcnn.errors import KcnnError
from kcnn.trainer import devices, hub
from kcnn.trainer.data import Corpus
from kcnn.trainer.encoder import Encoder, preprocessing
from kcnn.trainer.priors.describing import Describer, side_for
from kcnn.trainer.priors.kernels.base import Extractor, Kernel
from kcnn.trainer.priors.regions import region_targets
from kcnn.trainer.priors.store import Rows

SIDE_OF_STAGES = 128
"""A convolutional network halves the image five times, so its stages need an input of this side."""
_DESCRIBERS = WeakKeyDictionary[Corpus, dict[tuple[str, torch.device], Describer]]()
"""The kernels of one model share one copy of it, for as long as their corpus is in use."""


@dataclass(frozen=True, kw_only=True)
class Pretrained(Kernel):
    part: str
    """`hf` is the model's embedding. `stages` are the means of a convolutional network's last four stages, of which the
    early ones capture textures. `strongest` is each feature's maximum over DINOv2's patches, which keeps a defect."""

    @property
    def favour(self) -> float:
        """With 30 labels, these values gained 6 points on `ballscrew`'s pool and lost 1 on `aitex`'s."""
        return {"hf": 6.0, "strongest": 4.0}.get(self.part, 1.0)

    def extractor(self, corpus: Corpus, device: torch.device) -> Extractor:
        if self.part != "stages" and (describer := self._describer(corpus, device)):
            row = int(self.part == "strongest")
            return Extractor(
                (describer.key, row),
                describer.shape,
                lambda images: describer.compute(images)[:, row],
                batch=16,
                centred=True,
                stored=lambda pixels: describer.describe(pixels)[:, row],
            )
        if self.part == "strongest":
            raise KcnnError(f"{self.name} needs a DINOv2 model. Give this one as hf:{self.model}.")
        stages, encoder = self.part == "stages", Encoder.pretrained(self.model).eval()
        side = encoder.usable_side(SIDE_OF_STAGES if stages else side_for(corpus.native_size))
        key, shape = (self.part, encoder.fingerprint()), (side, side, 3)
        mean, std = (values.to(device).repeat(side, 1) for values in preprocessing(self.model)[:2])
        encoder.to(device)

        def parts(images: Tensor) -> list[Tensor]:
            x = ((images - mean) / std).permute(0, 3, 1, 2)
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type != "cpu" and devices.has_bf16(device)):
                return [part.float() for part in (encoder.stages(x) if stages else [encoder(x)])]

        blocks = tuple(part.shape[1] for part in parts(torch.zeros(1, *shape, device=device))) if stages else ()
        return Extractor(key, shape, lambda images: torch.cat(parts(images), 1), 16, not blocks, blocks)

    def regions(self, corpus: Corpus, device: torch.device) -> Rows | None:
        describer = self._describer(corpus, device)
        return region_targets(describer, corpus) if describer else None

    def _describer(self, corpus: Corpus, device: torch.device) -> Describer | None:
        """Return the loaded model if it is a DINOv2, and otherwise None."""
        if (
            hub.description(self.model)["model_type"] != "dinov2"
        ):  # Only DINOv2 is trained to make each patch meaningful.
            return None
        loaded = _DESCRIBERS.setdefault(corpus, {})
        if (self.model, device) not in loaded:
            loaded[self.model, device] = Describer(side_for(corpus.native_size), device, self.model)
        return loaded[self.model, device]
