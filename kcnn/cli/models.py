"""Opening the model that a command names, which may be an ONNX file or a run folder."""

from pathlib import Path

from kcnn.classifier import Classifier
from kcnn.errors import needs_extra
from kcnn.runtime import LoadedModel


def open_model(path: Path, device: str, threads: int | None) -> LoadedModel:
    """Load an ONNX file into ONNX Runtime, or a run's network into PyTorch."""
    if not path.is_dir():
        return Classifier(path, device, threads).session
    with needs_extra("train"):
        from kcnn.trainer.review.predictor import Predictor

    return Predictor(path, device, threads)
