"""The SVM(SPM) baselines: one-against-all SVMs on the intersection kernel of spatial pyramids.

`stock` takes SIFT from OpenCV and computes a dense kernel row. `tuned` has its own dense SIFT and a sparse row. Both
decide with one matrix product, which is much quicker than asking scikit-learn's SVC of each class.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from benchmarks.latency import svm_features as spm
from benchmarks.latency.svm_features import Floats, Grey
from kcnn.files import atomic

Kind = Literal["stock", "tuned"]
SIFT = {"stock": spm.opencv_sift, "tuned": spm.dense_sift}


@dataclass(frozen=True)
class Svm:
    kind: Kind
    c: float
    words: Floats
    table: NDArray[Any]
    """The training images' pyramids: float32 [images, bins] for `stock`, and uint16 [bins, images] for `tuned`."""
    dual: Floats
    """[images, classes]"""
    intercept: Floats
    labels: NDArray[np.str_]

    def margins(self, image: bytes | Grey) -> Floats:
        """Each class's margin for a file's bytes, or for its grey pixels."""
        grey = spm.decode(image) if isinstance(image, bytes) else spm.shrunk(image)
        row = spm.dense_row if self.kind == "stock" else spm.sparse_row
        return row(spm.pyramid(SIFT[self.kind](grey), self.words), self.table) @ self.dual + self.intercept

    def predict(self, image: bytes | Grey) -> str:
        return str(self.labels[self.margins(image).argmax()])

    def resized(self, images: int) -> Self:
        """Takes as long as an SVM with this many training images, by dropping or repeating some. For timing only."""
        rows = np.resize(np.random.default_rng(0).permutation(len(self.dual)), images)
        return replace(self, table=self.table.take(rows, axis=int(self.kind == "tuned")), dual=self.dual[rows])

    def save(self, path: Path) -> None:
        with atomic(path) as temporary:
            np.savez(temporary, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**{name: array if array.ndim else array.item() for name, array in arrays.items()})
