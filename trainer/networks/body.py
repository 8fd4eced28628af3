"""The interface that training and export need of a network's layers, whichever family built them."""

from typing import NamedTuple

from torch import Tensor, nn

from kcnn.trainer.networks.architecture import Layer


class Fused(NamedTuple):
    """A layer as one convolution, with its batch norm folded in."""

    layer: Layer
    weight: Tensor
    bias: Tensor
    size: tuple[int, int]
    """The height and width of the layer's input."""


class Body(nn.Sequential):
    """The layers before the head. They map normalised images [batch, C, H, W] to features [batch, q]."""

    q: int
    feature_scale: float
    """Multiplying the features by this brings their length near 1."""
    gains_from_bf16: bool = False

    def freeze_for_tuning(self, fixed_layers: int) -> None:
        """Freeze batch norm's statistics in every layer, and all the weights of the first `fixed_layers` layers."""
        raise NotImplementedError

    def with_maps(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the features, and the maps [batch, channels, rows, columns] they are pooled from, if there are any."""
        return self(x), None

    def filters(self) -> list[nn.Parameter]:
        """Return the parameters that the Muon optimiser updates. AdamW updates the rest."""
        return []

    def first_filters(self) -> Tensor:
        """Return the first layer's filters [out, in, kh, kw], which the report draws."""
        raise NotImplementedError

    def fused(self) -> list[Fused]:
        """Return the layers for export to rewrite. If the list is empty, export traces the module instead."""
        return []
