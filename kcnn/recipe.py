"""How a file becomes a model's input. It travels with the run folder and the exported model."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

Fit = Literal["stretch", "crop", "pad"]
Region = tuple[float, float, float, float]
MAX_SIDE = 4096


@dataclass(frozen=True)
class Recipe:
    height: int
    width: int
    channels: int = 3
    fit: Fit = "stretch"
    region: Region | None = None
    levels: tuple[float, float] | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(**{key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()})
