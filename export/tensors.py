"""The value that export's steps pass along: an ONNX model with the names of the tensors that later steps read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import onnx


class NamedTensor(NamedTuple):
    """A tensor in a graph, known by its name and the size of its second axis. The first axis is the batch."""

    name: str
    width: int


@dataclass(frozen=True)
class Graph:
    """A network as an ONNX model, whose input is `INPUT_NAME` and whose first output is `OUTPUT_NAME`."""

    model: onnx.ModelProto
    feature_maps: tuple[NamedTensor, ...]
    """Item n - 1 is the tensor [batch, channels, rows, columns] that follows the network's first n convolutions."""
    features: NamedTensor
    """The head multiplies this tensor [batch, width]. A form's added channels of zeros come last in it."""
    logits: str
    """The final softmax turns this tensor into the probabilities."""
    float_nodes: tuple[str, ...] = ()
    """The nodes with these names must not be quantised."""
    traced: bool = False
    """This is true if PyTorch's exporter wrote the graph, and false if it was built layer by layer."""

    def converted(self, model: onnx.ModelProto, new_names: Mapping[str, str]) -> Self:
        """Return the graph of a converted `model`, in which the tensors listed in `new_names` have other names."""
        features, *maps = (
            NamedTensor(new_names.get(name, name), width) for name, width in (self.features, *self.feature_maps)
        )
        return replace(self, model=model, features=features, feature_maps=tuple(maps))
