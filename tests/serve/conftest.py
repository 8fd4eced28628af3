import pytest
from fastapi.testclient import TestClient

from benchmarks.load.tools import serving
from kcnn.serve import create_app
from tests.models import write_model


@pytest.fixture(scope="session")
def model_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    other = write_model(folder / "farben.onnx", ["rot", "grün", "<b>blau</b>"], side=4, threshold=0.6)
    return [write_model(folder / "colours.onnx"), other]


@pytest.fixture(scope="module")
def client(model_files):
    """An app in this process. A test that reads its metrics needs an app of its own."""
    with TestClient(create_app(model_files, device="cpu")) as client:
        yield client


@pytest.fixture(scope="session")
def server(model_files):
    """A real server with two workers, for tests that leave it as they found it."""
    with serving(*model_files, "--workers", 2) as server:
        yield server


@pytest.fixture(scope="session")
def proxied(model_files):
    """A real server set up as for the public: with a key, a root path and two sites that may call it."""
    environment = {"KCNN_SERVE_API_KEY": "s3cret", "KCNN_SERVE_CORS_ORIGINS": "https://App.test:443/,http://b.test:81"}
    with serving(model_files[0], "--workers", 1, "--root-path", "/vision", environment=environment) as server:
        yield server
