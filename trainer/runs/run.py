"""The run folder: all that export, resuming and retraining need, with no pickle.

run.json                format version, labels, recipe, architecture, resolved settings, the plan, metrics
weights.safetensors     `network.*`, and the auxiliary `objective.*` (α and ψ); written when training ends
samples.safetensors     preprocessed, labelled images for export's checks and calibration; hashes of the images seen
checkpoint.safetensors  the weights and the optimiser at some step, for resuming
audit.json              each label, with what the kernel and the network said of its image without having seen it
folds.safetensors       while training: the answers of the cross-validation so far
teacher.safetensors     while training: the groups, and the tuned teacher's answers or the teacher's maps
next/                   while --overwrite trains: the run that will replace this one
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load, save

from kcnn import likeness
from kcnn.errors import KcnnError
from kcnn.files import atomic, regular
from kcnn.recipe import Recipe
from kcnn.trainer.data.exposure import Exposure
from kcnn.trainer.loop.data import EarlierRun
from kcnn.trainer.loop.state import under
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.inspector import network_for
from kcnn.trainer.networks.network import Network
from kcnn.trainer.runs import places

FORMAT_VERSION = 4
NEXT = "next"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn an error from reading a run's file into a KcnnError that names the file."""
    try:
        yield
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).splitlines()[0]
        raise KcnnError(f"{path} is missing or damaged ({cause}). Restore it from a copy, or train again.") from error


class Metrics(TypedDict, total=False):
    """run.json's `metrics`. An unfinished run has only the first two, and earlier format versions lack some others."""

    prior: dict[str, Any]
    """The teacher's `Mix`."""
    race: list[dict[str, Any]]
    """Each network's `RaceScore`."""
    estimate: dict[str, Any]
    """The `Estimate`, if the run was measured."""
    held_out: dict[str, Any]
    """What `kcnn eval --json` would print for the measured images."""
    inspection: dict[str, Any]
    """With --good, the false rejects and misses among the measured images. See `judging.inspecting.Limit`."""
    temperature: float
    frame_size: list[int]
    class_offsets: list[float]
    """What was added to each class's bias after training, if the classes' label counts were uneven."""
    warnings: list[str]
    images: int
    labelled: int
    steps: int
    history: list[dict[str, float]]
    left_open: list[str]
    """The settings that the user left to be chosen from the data."""
    device: str
    seconds: dict[str, float]


def as_json(value: Any) -> dict[str, Any]:
    """Return a dataclass's fields as they will be read back from run.json, with lists in place of tuples."""
    fields: dict[str, Any] = json.loads(json.dumps(asdict(value)))
    return fields


@dataclass(frozen=True)
class Run:
    """A run folder, with the content of its run.json."""

    folder: Path
    labels: tuple[str, ...]
    recipe: Recipe
    architecture: Architecture
    settings: dict[str, Any] = field(default_factory=dict)
    metrics: Metrics = field(default_factory=Metrics)
    threshold: float | None = None
    finished: bool = False
    plan: dict[str, Any] | None = None
    """The plan as it is stored. Format version 1 has no plan, and no hash of the weights."""
    weights_sha256: str | None = None
    version: int = FORMAT_VERSION
    """The format version that the folder had when it was read."""
    trained_in: str | None = None
    """The folder's path when it was trained. Paths are absolute in `settings`, and relative to it in run.json."""

    @property
    def home(self) -> Path:
        """The folder by which the user knows the run, even while the run waits in `NEXT` to replace another."""
        folder = self.folder
        return folder.parent if folder.name == NEXT and (folder.parent / "run.json").exists() else folder

    @property
    def good(self) -> tuple[str, ...]:
        """The classes that --good named."""
        return tuple(self.labels[number] for number in self.architecture.good)

    def find(self, recorded: str) -> Path:
        """Return where a file is now, given the path that the run recorded for it."""
        return places.find(recorded, self.home, self.trained_in)

    @classmethod
    def open(cls, folder: Path | str, *, unfinished: bool = False) -> Self:
        """Read the run in `folder`. A run that has not finished is refused, unless `unfinished` allows it."""
        folder = Path(folder)
        if is_finished(folder / NEXT):  # That run is replacing this one, whose files may be part old and part new.
            folder /= NEXT
        path = folder / "run.json"
        if not path.is_file():
            problem = "is not a run folder: it has no run.json" if folder.exists() else "does not exist"
            raise KcnnError(f"{folder} {problem}. Make a run with `kcnn train`.")
        with reading(path):
            fields = json.loads(path.read_bytes())
            version = fields["format_version"]
            if version > FORMAT_VERSION:
                raise KcnnError(
                    f"{folder} has format version {version}, and this kcnn reads up to {FORMAT_VERSION}. Upgrade kcnn."
                )
            fields = _from_version_1(fields) if version == 1 else fields
            run = cls(
                folder,
                tuple(fields["labels"]),
                Recipe.from_dict(fields["recipe"]),
                Architecture.from_dict(fields["architecture"]),
                *(fields[key] for key in ("settings", "metrics", "threshold", "finished", "plan", "weights_sha256")),
            )
            run = replace(run, version=version, trained_in=fields.get("trained_in"))
            run = replace(run, settings=places.with_paths(run.settings, run.find))
        if not (run.finished or unfinished):
            raise KcnnError(f"Training of {folder} has not finished. Repeat its `kcnn train` command with --resume.")
        return run

    def save(self) -> None:
        """Write run.json."""
        fields = {
            "format_version": FORMAT_VERSION,
            "finished": self.finished,
            "labels": self.labels,
            "recipe": self.recipe.to_dict(),
            "architecture": self.architecture.to_dict(),
            "threshold": self.threshold,
            "trained_in": str(self.home.resolve()) if self.settings.get("data") else None,
            "settings": places.recorded(self.settings, self.home),
            "plan": self.plan,
            "weights_sha256": self.weights_sha256,
            "metrics": self.metrics,
        }
        with atomic(self.folder / "run.json") as path:
            path.write_text(json.dumps(fields, indent=1) + "\n")

    def path(self, name: str) -> Path:
        """Return the path of the run's tensor file of this name, such as `weights`."""
        return self.folder / f"{name}.safetensors"

    def write(self, name: str, tensors: Mapping[str, torch.Tensor]) -> str:
        """Write the tensor file of this name, and return its SHA-256."""
        content = save({key: value.detach().cpu().contiguous() for key, value in tensors.items()})
        with atomic(self.path(name)) as path:
            path.write_bytes(content)  # safetensors' own writer ignores the umask.
        return hashlib.sha256(content).hexdigest()

    def read(self, name: str) -> dict[str, torch.Tensor]:
        """Read the tensor file of this name. The weights are checked against their hash."""
        with reading(self.path(name)):
            content = regular(self.path(name)).read_bytes()  # Windows could not replace a mapped file.
            if name == "weights" and self.weights_sha256 not in (None, hashlib.sha256(content).hexdigest()):
                raise ValueError("these are not the weights that run.json describes")
            return load(content)

    def network(self) -> Network:
        """Return the trained network, on the CPU and in evaluation mode."""
        with reading(self.path("weights")):
            network = network_for(self.architecture, len(self.labels))
            network.load_state_dict(under("network", self.read("weights")))
        return network.eval()

    def samples(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Return sample images [count, H, W, C] and their class numbers [count]. Held-out images come first."""
        with reading(self.path("samples")):
            tensors = self.read("samples")
            return tensors["images"].numpy(), tensors["targets"].numpy()

    def exposure(self) -> Exposure | None:
        """Return the record of the images that the run trained on, or None if it kept none."""
        tensors = self.read("samples")
        if "seen" not in tensors:
            return None
        no_signatures = torch.empty(0, likeness.BYTES + 1, dtype=torch.uint8)
        signatures = tensors.get("signatures", no_signatures)
        targets = tensors.get("signature_targets", torch.arange(0))
        return Exposure(tensors["seen"].numpy(), signatures.numpy(), targets.numpy())

    def as_start(self) -> EarlierRun:
        """Return what a new run takes from this one under --init."""
        metrics = self.metrics
        return EarlierRun(
            self.architecture,
            self.recipe,
            self.labels,
            self._as_trained,
            self.exposure(),
            teacher_accuracy=metrics.get("prior", {}).get("accuracy") or 0.0,
            offsets=dict(zip(self.labels, metrics.get("class_offsets", ()), strict=False)),
            labelled=metrics.get("labelled", 0),
            steps=metrics["steps"],
            seconds=metrics["seconds"]["training"],
            inherited=self.inherits_weights,
        )

    @property
    def inherits_weights(self) -> bool:
        """Whether the run starts from the weights of its --init run."""
        return bool(self.settings.get("init")) and not (self.plan or {}).get("restarted")

    def _as_trained(self) -> Network:
        """Return the network without the offsets for rare classes, since a run that starts from it measures its own."""
        network = self.network()
        network.beta.bias.data -= torch.tensor(self.metrics.get("class_offsets", 0.0))
        return network


def is_finished(folder: Path) -> bool:
    """Return whether `folder` holds a run that has finished."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return bool(json.loads(regular(folder / "run.json").read_bytes())["finished"])
    return False


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a version 1 run.json as later versions have them."""
    architecture = fields["architecture"]
    built_in = "paper" if architecture["name"].startswith("paper") else "compact"
    family = "pretrained" if architecture["backbone"] else built_in
    return {**fields, "architecture": {**architecture, "family": family}, "plan": None, "weights_sha256": None}
