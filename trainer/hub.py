"""Pretrained image models, from the Hugging Face hub or a folder, as kernels and as backbones."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoImageProcessor, AutoModel

from kcnn.errors import KcnnError

CPU_SIDE = 112
"""The side of the images that a pretrained kernel sees on a CPU: a quarter of the work of the usual 224."""


@contextmanager
def _loading(model: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise KcnnError(
            f"hf:{model} cannot be loaded: {str(error).splitlines()[0]} Give the ID of an image model with safetensors "
            "weights, such as facebook/dinov2-small, or a folder that holds one."
        ) from error


def description(model: str) -> dict[str, Any]:
    """All that is needed to build the model's layers again, with no download."""
    with _loading(model):
        fields: dict[str, Any] = AutoConfig.from_pretrained(model, trust_remote_code=False).to_dict()
    return {k: v for k, v in fields.items() if k not in ("_name_or_path", "id2label", "label2id", "label_names")}


def pixel_statistics(model: str) -> tuple[list[float], list[float]]:
    """The mean and standard deviation of each channel that the model expects, for pixels from 0 to 255."""
    with _loading(model):
        processor = AutoImageProcessor.from_pretrained(model, trust_remote_code=False)
    if timm := getattr(processor, "data_config", None):
        mean, std = timm["mean"], timm["std"]
    else:
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0] * 3, [1] * 3)
    return [255.0 * value for value in mean], [255.0 * value for value in std]


class Encoder(nn.Module):
    """Normalised images [batch, 3, H, W] to one vector each."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        if model.main_input_name != "pixel_values":
            raise KcnnError(f"A {model.config.model_type} model does not take images alone. Give an image model.")
        self.model = model.float()
        # ViT's position table has one size unless asked, and its pooler is left untrained by most checkpoints.
        self.is_vit = model.config.model_type in ("vit", "deit")
        if self.is_vit:
            self.model.pooler = None

    @classmethod
    def pretrained(cls, model: str) -> Self:
        with _loading(model):
            return cls(AutoModel.from_pretrained(model, use_safetensors=True, trust_remote_code=False))

    @classmethod
    def described(cls, fields: dict[str, Any]) -> Self:
        return cls(AutoModel.from_config(AutoConfig.for_model(**fields)))

    def forward(self, x: Tensor) -> Tensor:
        if self.is_vit:
            pooled: Tensor = self.model(x, interpolate_pos_encoding=True).last_hidden_state[:, 0]
        else:
            pooled = self.model(x).pooler_output
        return pooled.flatten(1)

    @torch.no_grad()
    def width(self, height: int, width: int) -> int:
        """The length of the vector for an image of this size."""
        length: int = self.eval()(torch.zeros(1, 3, height, width)).shape[1]
        self.train()
        return length

    def fingerprint(self) -> str:
        """A hash of the weights, so that a cache outlives neither a new revision nor an edited folder."""
        digest = hashlib.sha256()
        for value in self.state_dict().values():
            digest.update(value.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()
