"""The run folder: all that export, resuming and retraining need, with no pickle.

run.json                format version, labels, recipe, architecture, resolved settings, metrics
weights.safetensors     `network.*`, and the auxiliary `objective.*` (α and ψ); written when training ends
samples.safetensors     preprocessed, labelled images for export's checks and calibration
checkpoint.safetensors  the weights and the optimiser at some step, for resuming
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from kcnn.errors import KcnnError
from kcnn.files import atomic
from kcnn.recipe import Recipe
from kcnn.trainer.architecture import Architecture
from kcnn.trainer.network import Network

FORMAT_VERSION = 1


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise KcnnError(f"{path} is missing or damaged ({cause}). Restore it from a copy, or train again.") from error


@dataclass
class Run:
    folder: Path
    labels: tuple[str, ...]
    recipe: Recipe
    architecture: Architecture
    settings: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    threshold: float | None = None
    finished: bool = False

    @classmethod
    def open(cls, folder: Path | str, *, unfinished: bool = False) -> Self:
        folder = Path(folder)
        path = folder / "run.json"
        if not path.is_file():
            problem = "is not a run folder: it has no run.json" if folder.exists() else "does not exist"
            raise KcnnError(f"{folder} {problem}. Make a run with `kcnn train`.")
        with _reading(path):
            fields = json.loads(path.read_bytes())
            version = fields["format_version"]
            if version > FORMAT_VERSION:
                raise KcnnError(
                    f"{folder} has format version {version}, and this kcnn reads up to {FORMAT_VERSION}. Upgrade kcnn."
                )
            run = cls(
                folder,
                tuple(fields["labels"]),
                Recipe.from_dict(fields["recipe"]),
                Architecture.from_dict(fields["architecture"]),
                *(fields[key] for key in ("settings", "metrics", "threshold", "finished")),
            )
        if not (run.finished or unfinished):
            raise KcnnError(f"Training of {folder} has not finished. Repeat its `kcnn train` command with --resume.")
        return run

    def save(self) -> None:
        fields = {
            "format_version": FORMAT_VERSION,
            "finished": self.finished,
            "labels": self.labels,
            "recipe": self.recipe.to_dict(),
            "architecture": self.architecture.to_dict(),
            "threshold": self.threshold,
            "settings": self.settings,
            "metrics": self.metrics,
        }
        with atomic(self.folder / "run.json") as path:
            path.write_text(json.dumps(fields, indent=1) + "\n")

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def write(self, name: str, tensors: Mapping[str, torch.Tensor]) -> None:
        with atomic(self.path(name)) as path:
            save_file({key: value.detach().cpu().contiguous() for key, value in tensors.items()}, path)

    def read(self, name: str) -> dict[str, torch.Tensor]:
        with _reading(self.path(name)):
            return load_file(self.path(name))

    def network(self) -> Network:
        """The trained network, on the CPU and in evaluation mode."""
        with _reading(self.path("weights")):
            network = Network(self.architecture, len(self.labels))
            network.load_state_dict(under("network", self.read("weights")))
        return network.eval()

    def samples(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Real images [count, H, W, C] and their class numbers [count]: held-out ones first, where there were any."""
        with _reading(self.path("samples")):
            tensors = self.read("samples")
            return tensors["images"].numpy(), tensors["targets"].numpy()


def under(prefix: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The tensors whose names start with `prefix.`, without it."""
    return {key.removeprefix(f"{prefix}."): value for key, value in tensors.items() if key.startswith(f"{prefix}.")}
