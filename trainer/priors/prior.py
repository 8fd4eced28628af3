"""What training takes from the kernels."""

from dataclasses import dataclass, field

from kcnn.trainer.priors.store import Rows


@dataclass(frozen=True)
class Part:
    name: str
    factor: Rows
    """[m, views, p], with rows of unit length."""
    weight: float = 1.0


@dataclass(frozen=True)
class Prior:
    """Σ is the sum of the parts' kernels, by weights that sum to 1. So U is their factors side by side."""

    parts: tuple[Part, ...] = ()
    accuracy: float | None = None
    """Σ's own accuracy on the labelled images, leaving each out in turn."""
    candidates: dict[str, float] = field(default_factory=dict)
    """The same for each kernel that was tried."""

    @property
    def p(self) -> int:
        return sum(part.factor.shape[2] for part in self.parts)

    @property
    def views(self) -> int:
        return max((part.factor.shape[1] for part in self.parts), default=1)
