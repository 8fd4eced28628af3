"""Opening the model that a command names, which may be an ONNX file or a run folder."""

import logging
from pathlib import Path

from kcnn.classifier import Classifier
from kcnn.decision import Decision
from kcnn.errors import needs_extra
from kcnn.runtime import LoadedModel
from kcnn.thresholds import Goal

log = logging.getLogger(__name__)


def open_model(path: Path, device: str, threads: int | None, goal: Goal | None) -> tuple[LoadedModel, Decision]:
    """Load an ONNX file into ONNX Runtime, or a run's network into PyTorch, and apply `goal` to its rules."""
    model: LoadedModel
    if path.is_dir():
        with needs_extra("train"):
            from kcnn.trainer.review.predictor import Predictor

        model = Predictor(path, device, threads)
    else:
        model = Classifier(path, device, threads).session
    decision = Decision(model.metadata, model.output_widths, goal)
    if path.is_dir() and decision.reject:
        log.warning("%s is a run, which has no check for unfamiliar images. Export it to reject those too.", path)
    return model, decision
