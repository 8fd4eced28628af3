"""Opening the model that a command names, which may be an ONNX file or a run folder."""

from pathlib import Path
from tempfile import TemporaryDirectory

from kcnn.classifier import Classifier
from kcnn.decision import Decision
from kcnn.errors import needs_extra
from kcnn.runtime import LoadedModel
from kcnn.thresholds import Goal


def open_model(path: Path, device: str, threads: int | None, goal: Goal | None) -> tuple[LoadedModel, Decision]:
    """Load an ONNX file into ONNX Runtime, or a run's network into PyTorch, and apply `goal` to its rules."""
    model = _open_run(path, device, threads, goal) if path.is_dir() else Classifier(path, device, threads).session
    return model, Decision(model.metadata, model.output_shapes, goal)


def _open_run(path: Path, device: str, threads: int | None, goal: Goal | None) -> LoadedModel:
    """Load a run's network. A run that rejects is exported first, because only a model checks for unfamiliar images."""
    with needs_extra("train"):
        from kcnn.export import export
        from kcnn.trainer.review.predictor import Predictor

    predictor = Predictor(path, device, threads)
    if not Decision(predictor.metadata, predictor.output_shapes, goal).reject:
        return predictor
    with TemporaryDirectory() as folder:
        export(predictor.run, Path(folder, "model.onnx"), target="cpu", form="plain", force=True)
        return Classifier(Path(folder, "model.onnx"), device, threads).session
