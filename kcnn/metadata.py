"""What an exported model says about itself, in the ONNX file's `metadata_props`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from kcnn.errors import KcnnError
from kcnn.recipe import Recipe

FORMAT_VERSION = 1
INPUT_NAME = "image"
OUTPUT_NAME = "probabilities"


@dataclass(frozen=True)
class Metadata:
    labels: tuple[str, ...]
    recipe: Recipe
    threshold: float | None = None
    """A prediction that scores under this is flagged for review."""
    export: dict[str, Any] = field(default_factory=dict)
    """What export chose and measured. For people to read: predicting never depends on it."""

    def to_props(self) -> dict[str, str]:
        fields = {
            "format_version": FORMAT_VERSION,
            "labels": self.labels,
            "recipe": self.recipe.to_dict(),
            "threshold": self.threshold,
            "export": self.export,
        }
        return {f"kcnn.{key}": json.dumps(value) for key, value in fields.items()}

    @classmethod
    def from_props(cls, props: Mapping[str, str], name: str) -> Self:
        """Read the metadata of the model file `name`, or say why it cannot be used."""
        if "kcnn.format_version" not in props:
            raise KcnnError(f"{name} is an ONNX file, but not a kcnn model. Make one with `kcnn export`.")
        try:
            version = json.loads(props["kcnn.format_version"])
            if version > FORMAT_VERSION:
                raise KcnnError(
                    f"{name} has format version {version}, and this kcnn reads up to {FORMAT_VERSION}. Upgrade kcnn."
                )
            labels, recipe, threshold, export = (
                json.loads(props[f"kcnn.{key}"]) for key in ("labels", "recipe", "threshold", "export")
            )
            return cls(tuple(labels), Recipe.from_dict(recipe), threshold, export)
        except (KeyError, TypeError, ValueError) as error:
            raise KcnnError(f"{name} has damaged metadata ({error}). Export it again.") from error
