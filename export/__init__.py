"""Turn a run folder into one ONNX file that describes itself."""

from kcnn.export.parity import ParityError
from kcnn.export.pipeline import export

__all__ = ["ParityError", "export"]
