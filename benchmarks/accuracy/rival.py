"""What a user would do without kcnn: a frozen pretrained network, with logistic regression on its features."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import torch
from numpy.typing import NDArray
from onnxruntime.quantization import quantize_dynamic
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from benchmarks.splits import files
from kcnn.datasets import Example
from kcnn.files import atomic, cache_folder
from kcnn.images import load_image
from kcnn.recipe import Recipe
from kcnn.timing import Stages
from kcnn.trainer.encoder import Encoder, preprocessing
from kcnn.trainer.networks import mobile
from kcnn.trainer.priors.describing import TEACHER, Describer

GRID = {"scale": [StandardScaler(), StandardScaler(with_std=False)], "head__C": [1e-3, 1e-2, 0.1, 1, 10, 100]}


@dataclass(frozen=True)
class Rival:
    model: str
    side: int
    int8: bool = False

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.side, self.side)

    def run(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.asarray(_session(self).run(None, {"image": pixels[None]})[0][0])

    def features(self, examples: Sequence[Example]) -> NDArray[np.float32]:
        paths = files(examples)
        if self.model != TEACHER or self.int8:
            return np.stack([_features(self, path) for path in paths])
        describer = Describer(self.side, torch.device("cpu"))  # Through the cache that training fills.
        parts = (np.stack([load_image(p, self.recipe) for p in paths[i : i + 64]]) for i in range(0, len(paths), 64))
        return np.concatenate([describer.features(pixels)[:, 0].numpy() for pixels in parts])

    def fit_head(self, labelled: Sequence[Example]) -> Any:
        """The scaling and the penalty are those with the least cross-validated log loss."""
        pipeline = Pipeline([("scale", StandardScaler()), ("head", LogisticRegression(max_iter=1000))])
        search = GridSearchCV(pipeline, GRID, scoring="neg_log_loss", cv=StratifiedKFold(5))
        return search.fit(self.features(labelled), [example.label for example in labelled])

    def stages(self, head: Any, bgr: bool = False) -> Stages:
        """From an image to its label, with kcnn's own decoder, and the head as one matrix product."""
        scale, linear = head.best_estimator_["scale"], head.best_estimator_["head"]
        weight = (linear.coef_ / (1 if scale.scale_ is None else scale.scale_)).astype(np.float32)
        bias = linear.intercept_ - weight @ scale.mean_
        if len(weight) == 1:  # Two classes have one margin.
            weight, bias = np.r_[-weight, weight], np.r_[-bias, bias]
        recipe = self.recipe
        return {
            "decode": lambda data: load_image(data, recipe, bgr=bgr),
            "model": self.run,
            "label": lambda x: linear.classes_[(weight @ x + bias).argmax()],
        }


RIVALS = {
    "dinov2": [Rival(TEACHER, 224)],
    "dinov2-int8": [Rival(TEACHER, 224, int8=True)],
    "mobilenet": [Rival(mobile.MODEL, side) for side in (128, 160, 224)],
}
"""Each at the sizes that it may choose from."""


def best_of(name: str, labelled: Sequence[Example]) -> tuple[Rival, Any]:
    """The size and the head with the least cross-validated log loss."""
    return max(((rival, rival.fit_head(labelled)) for rival in RIVALS[name]), key=lambda pair: pair[1].best_score_)


class _Features(torch.nn.Module):
    def __init__(self, rival: Rival) -> None:
        super().__init__()
        self.encoder = Encoder.pretrained(rival.model)
        self.mean, self.std = (row.repeat(rival.side, 1) for row in preprocessing(rival.model)[:2])

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.encoder(((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2))
        return features


@cache
def _session(rival: Rival) -> ort.InferenceSession:
    """As kcnn's own models are run: uint8 input, constants folded, all of ONNX Runtime's rewrites, one thread."""
    path = cache_folder() / "rival" / f"{Path(rival.model).name}-{rival.side}.onnx"
    if not path.exists():
        example, network = torch.zeros(1, rival.side, rival.side, 3, dtype=torch.uint8), _Features(rival).eval()
        with atomic(path) as temporary, warnings.catch_warnings(action="ignore"):
            torch.onnx.export(network, (example,), temporary, input_names=["image"], external_data=False, verbose=False)
    if rival.int8:  # ONNX Runtime's guide advises dynamic quantisation for transformers.
        exact, path = path, path.with_suffix(".int8.onnx")
        if not path.exists():
            with atomic(path) as temporary:
                quantize_dynamic(exact, temporary, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])


@cache
def _features(rival: Rival, path: Path) -> NDArray[np.float32]:
    return rival.run(load_image(path, rival.recipe))
