"""Run folder to one self-describing ONNX file."""

from kcnn.export.parity import ParityError
from kcnn.export.pipeline import export

__all__ = ["ParityError", "export"]
