import pytest
from fastapi.testclient import TestClient

from benchmarks.load_tools import serving
from kcnn.serve import create_app
from tests.models import write_model


@pytest.fixture(scope="session")
def model_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    other = write_model(folder / "farben.onnx", ["rot", "grün", "<b>blau</b>"], side=4, threshold=0.6)
    return [write_model(folder / "colours.onnx"), other]


@pytest.fixture
def client(model_files):
    with TestClient(create_app(model_files, device="cpu")) as client:
        yield client


@pytest.fixture(scope="session")
def server(model_files):
    """A real server with two workers, for tests that leave it as they found it."""
    with serving(*model_files, "--workers", 2) as server:
        yield server
