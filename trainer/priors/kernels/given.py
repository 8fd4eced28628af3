"""Priors that the user brings: a file of features, or a kernel as a Python function."""

import hashlib
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kcnn.datasets import Example
from kcnn.datasets.example import path_order
from kcnn.datasets.limits import Allowance
from kcnn.errors import KcnnError
from kcnn.files import regular
from kcnn.images.sources import path_of
from kcnn.settings import KernelFunction
from kcnn.trainer.data import Corpus
from kcnn.trainer.priors.kernels.base import Given, Kernel
from kcnn.trainer.priors.store import Rows


@dataclass(frozen=True, kw_only=True)
class File(Kernel):
    path: Path

    def features(self, corpus: Corpus, held_out: Corpus, device: torch.device) -> Given:
        """Read the features from the user's file."""
        rows = read_features(self.path, corpus.examples, held_out.examples)
        return Given((rows.shape, hashlib.sha256(rows.tobytes()).hexdigest()), rows)


@dataclass(frozen=True, kw_only=True)
class Function(Kernel):
    function: KernelFunction

    def features(self, corpus: Corpus, held_out: Corpus, device: torch.device) -> Given:
        """Use each image's row number as its features, with a similarity that passes the images to the function."""

        def similarity(a: Tensor, b: Tensor) -> Tensor:
            images = (np.asarray(corpus.pixels)[rows[:, 0].long().cpu().numpy()] for rows in (a, b))
            block = torch.as_tensor(self.function(*images)).to(a)
            if block.shape != (len(a), len(b)):
                raise KcnnError(
                    f"For {len(a)} and {len(b)} images the kernel must give that shape, not {[*block.shape]}."
                )
            if not block.isfinite().all():
                raise KcnnError("The kernel gave a similarity that is not finite.")
            return block

        return Given(None, np.arange(len(corpus), dtype=np.float32)[:, None], similarity)


def read_features(path: Path, examples: Sequence[Example], held_out: Sequence[Example]) -> Rows:
    """Return the features [m, d] of `examples` from a .npz or .npy file.

    A .npz has one array for each image, under its path or any end of it that tells the images apart, such as cat/1.jpg.
    A .npy has one row for each image, held-out ones included, in the order of their paths.
    """
    try:
        stored = np.load(regular(path), mmap_mode="r")
        if isinstance(stored, np.ndarray):
            features = _by_position(stored, path, examples, held_out)
        else:
            with stored:
                keys = _keys(stored.files, path, examples)
                sizes = {member.filename.removesuffix(".npy"): member.file_size for member in stored.zip.infolist()}
                Allowance(path).check(sum(sizes[key] for key in keys))
                features = np.stack([np.ravel(stored[key]) for key in keys])
        features = features.astype(np.float32)
    except (OSError, ValueError, EOFError, MemoryError, zlib.error, zipfile.BadZipFile) as error:
        raise KcnnError(f"{path} cannot be read as features, all numbers and of one length: {error}") from error
    if not (finite := np.isfinite(features).all(1)).all():
        raise KcnnError(f"{path}: the features of {examples[int(finite.argmin())].name} are not all finite.")
    return features


def _by_position(array: np.ndarray, path: Path, examples: Sequence[Example], held_out: Sequence[Example]) -> np.ndarray:
    """Return the rows for `examples` from an array that holds every image's row, in the order of their paths."""
    names = [path_order(example.name) for example in (*examples, *held_out)]
    if array.ndim != 2 or len(array) != len(names):
        raise KcnnError(
            f"{path} has the shape {array.shape}, but needs one row for each of the {len(names)} images, in the order "
            "of their paths. A .npz keyed by path needs no order."
        )
    positions = np.empty(len(names), int)
    positions[sorted(range(len(names)), key=names.__getitem__)] = np.arange(len(names))
    return array[positions[: len(examples)]]


def _keys(keys: Sequence[str], path: Path, examples: Sequence[Example]) -> list[str]:
    """Return each example's key in a .npz file. A key is the image's path, or an end of that path."""
    by_parts = {Path(key.replace("\\", "/")).parts: key for key in keys}
    longest = max(map(len, by_parts), default=0)
    owners: dict[str, str] = {}
    for example in examples:
        parts = (file.absolute() if (file := path_of(example.source)) else Path(example.name)).parts
        ends = [Path(example.name).parts, *(parts[start:] for start in range(-longest, 0))]
        key = next((by_parts[end] for end in ends if end in by_parts), None)
        if key is None:
            raise KcnnError(f"{path} has no features for {example.name}. Its keys must be the images' paths.")
        if key in owners:
            raise KcnnError(f"{path}: the key {key} fits both {owners[key]} and {example.name}. Use longer paths.")
        owners[key] = example.name
    return list(owners)
