"""Put a `Classifier` behind LitServe's interface. LitServe's workers import this module."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import File
from litserve import LitAPI, LitServer  # type: ignore[import-not-found, import-untyped, unused-ignore]

from kcnn import Classifier

__all__ = ["Api", "LitServer"]


class Api(LitAPI):  # type: ignore[misc, unused-ignore]
    def __init__(self, model: Path, **batching: Any) -> None:
        super().__init__(**batching)
        self.path = model

    def setup(self, device: str) -> None:
        self.classifier = Classifier(self.path, "cpu", threads=1)

    def decode_request(self, request: Annotated[bytes, File(alias="file")]) -> bytes:
        """Return the uploaded file. The annotation makes LitServe send a worker its bytes, not the pickled form."""
        return request

    def predict(self, files: bytes | list[bytes]) -> Any:
        return self.classifier.predict(files)
