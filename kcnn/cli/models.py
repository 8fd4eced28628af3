"""Opening the model that a command names, which may be an ONNX file or a run folder."""

from pathlib import Path

from kcnn.classifier import Classifier
from kcnn.decision import Decision
from kcnn.errors import needs_extra
from kcnn.runtime import LoadedModel
from kcnn.thresholds import Goal


def open_model(path: Path, device: str, threads: int | None, goal: Goal | None) -> tuple[LoadedModel, Decision]:
    """Load an ONNX file into ONNX Runtime, or a run's network into PyTorch, and apply `goal` to its rules."""
    model: LoadedModel
    if path.is_dir():
        with needs_extra("train"):
            from kcnn.trainer.review.predictor import Predictor

        model = Predictor(path, device, threads)
    else:
        model = Classifier(path, device, threads).session
    return model, Decision(model.metadata, model.output_widths, goal)
