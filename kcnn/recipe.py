"""How a file becomes a model's input. It travels with the run folder and the exported model."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self


@dataclass(frozen=True)
class Recipe:
    height: int
    width: int
    channels: int = 3
    fit: Literal["stretch", "crop", "pad"] = "stretch"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields)
