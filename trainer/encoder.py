"""One interface to the hub's ordinary image models: normalised RGB images go in, and features come out."""

import hashlib
import inspect
from contextlib import suppress
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from kcnn.errors import KcnnError
from kcnn.trainer import hub

STAGES = 4
TEST_COLOURS = ((0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (50, 120, 200))
"""A model's processor is run on flat images of these colours. The last one checks what the first four imply."""


def preprocessing(model: str) -> tuple[Tensor, Tensor, bool]:
    """Return the model's RGB mean [3] and deviation [3], for pixels from 0 to 255, and whether it takes BGR order.

    Processors describe their steps in many ways, so these values are worked out by running the processor.
    """
    processor = hub.load("AutoImageProcessor", model)
    try:
        made = [
            processor(Image.new("RGB", (64, 64), colour), return_tensors="pt")["pixel_values"]
            for colour in TEST_COLOURS
        ]
        values = torch.stack([pixels[0, :, pixels.shape[2] // 2, pixels.shape[3] // 2] for pixels in made]).double()
        reverses = bool(values[1, 0] == values[0, 0])
        black, *primaries, other = values.flip(1) if reverses else values
        std = 255 / (torch.stack(primaries).diagonal() - black)
        np.testing.assert_allclose(other, black + torch.tensor(TEST_COLOURS[-1]) / std, rtol=1e-3, atol=1e-3)
    except Exception as error:  # Processors raise errors of many types.
        raise KcnnError(
            f"hf:{model} prepares its images in a way that kcnn cannot follow. Give another model."
        ) from error
    return (-black * std).float(), std.float(), reverses


class Encoder(nn.Module):
    """A Transformers model that maps normalised images [batch, 3, H, W] to one feature vector each."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        config = model.config
        if model.main_input_name != "pixel_values":
            raise KcnnError(f"A {config.model_type} model does not take images alone. Give an image model.")
        self.model, self.arguments = model.float(), set(inspect.signature(model.forward).parameters)
        self.is_vit = config.model_type in ("vit", "deit")  # Most checkpoints leave their pooler untrained.
        if self.is_vit:
            self.model.pooler = None
        if config.model_type == "vit_mae":  # By default this model hides three quarters of each image.
            config.mask_ratio = 0.0

    @classmethod
    def pretrained(cls, model: str) -> Self:
        """Return the encoder with the weights of `model`, which is a hub ID or a folder. It always takes RGB order."""
        options = {"config": hub.configuration(model), "use_safetensors": True, "output_loading_info": True}
        loaded, report = hub.load("AutoModel", model, **options)
        encoder = cls(loaded)
        needed = {name for name, _ in encoder.model.named_parameters() if "mask_token" not in name}
        if missing := sorted(needed & set(report["missing_keys"])):
            raise KcnnError(f"hf:{model} has no weights for {missing[0]}, which would stay random. Give another model.")
        if preprocessing(model)[2]:
            first = next(module for module in loaded.modules() if isinstance(module, nn.Conv2d))
            first.weight.data = first.weight.data.flip(1)
        return encoder

    @classmethod
    def from_description(cls, fields: dict[str, Any]) -> Self:
        """Return an encoder with random weights, built from the result of `hub.description`."""
        with hub.quiet_transformers() as transformers:
            try:
                return cls(transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**fields)))
            except (ValueError, RuntimeError) as error:
                raise KcnnError(f"A {fields['model_type']} model cannot be built: {hub.first_line(error)}") from error

    def forward(self, x: Tensor) -> Tensor:
        outputs = self._outputs(x)
        pooled: Tensor | None = outputs.last_hidden_state[:, 0] if self.is_vit else outputs.get("pooler_output")
        if pooled is None:
            last: Tensor = outputs.last_hidden_state
            pooled = last.mean((2, 3) if last.ndim == 4 else 1)
        return pooled.flatten(1)

    def _outputs(self, x: Tensor, **options: Any) -> Any:
        """Run the model with the options that make it deterministic and let it take any image size."""
        if "interpolate_pos_encoding" in self.arguments:  # Otherwise the model takes only one image size.
            options["interpolate_pos_encoding"] = True
        if "noise" in self.arguments:  # Otherwise the model shuffles the patches at random.
            patches = (x.shape[2] // self.model.config.patch_size) * (x.shape[3] // self.model.config.patch_size)
            options["noise"] = torch.arange(patches, device=x.device).float().expand(x.shape[0], -1)
        return self.model(x, **options)

    def token_and_patches(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return a transformer's class token [batch, d], and its last patch features [batch, d, rows, columns]."""
        rows, columns = (side // self.model.config.patch_size for side in x.shape[2:])
        tokens: Tensor = self._outputs(x).last_hidden_state
        return tokens[:, 0], tokens[:, -rows * columns :].transpose(1, 2).reshape(len(x), -1, rows, columns)

    def stages(self, x: Tensor) -> list[Tensor]:
        """Return the mean over positions [batch, channels] of each of a convolutional network's last stages."""
        maps = None
        with suppress(ValueError):  # Some timm models cannot give their hidden states.
            maps = self._outputs(x, output_hidden_states=True).hidden_states
        if not maps or any(part.ndim != 4 for part in maps):
            raise KcnnError(
                f"A {self.model.config.model_type} model has no convolutional stages. Give it as hf:MODEL_ID."
            )
        return [part.mean((2, 3)) for part in maps[-STAGES:]]

    @torch.no_grad()
    def output_width(self, height: int, width: int) -> int:
        """Return the number of features for an image of this size. Raise an error if the model refuses the size."""
        was_training = self.training
        try:
            return int(self.eval()(torch.zeros(1, 3, height, width)).shape[1])
        except Exception as error:  # Models raise errors of many types.
            own = self._native_side()
            advice = f"Leave out --size, or give its own, {own}." if (height, width) != (own, own) else "Give another."
            raise KcnnError(
                f"A {self.model.config.model_type} model fails on {width} x {height} pixels: "
                f"{hub.first_line(error)} {advice}"
            ) from error
        finally:
            self.train(was_training)

    def usable_side(self, wanted: int) -> int:
        """Return `wanted` if the model takes square images of that side, or else the side that it was made for."""
        with suppress(KcnnError):
            self.output_width(wanted, wanted)
            return wanted
        self.output_width(own := self._native_side(), own)
        return own

    def _native_side(self) -> int:
        config = self.model.config
        side = getattr(config, "image_size", None) or getattr(config, "pretrained_cfg", {}).get("input_size", 224)
        return int(np.ravel(side)[-1])

    def fingerprint(self) -> str:
        """Return a hash of the weights, so that cached features are not reused after the weights change."""
        digest = hashlib.sha256()
        for value in self.state_dict().values():
            digest.update(value.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()
