"""A tiny, very fast image classifier from a few labels. `kcnn.trainer`, `.export` and `.serve` load on first use."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from kcnn.errors import ImageError, KcnnError

if TYPE_CHECKING:
    from kcnn.classifier import Classifier

# ONNX Runtime reads this variable only once, when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.4.0"
__all__ = ["Classifier", "ImageError", "KcnnError", "__version__"]


def __getattr__(name: str) -> Any:
    """Import `Classifier` or a stage on first use, so that `import kcnn` stays quick."""
    if name == "Classifier":
        return importlib.import_module("kcnn.classifier").Classifier
    if name in ("trainer", "export", "serve"):
        return importlib.import_module(f"kcnn.{name}")
    raise AttributeError(f"module 'kcnn' has no attribute {name!r}")
