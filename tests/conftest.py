import gc
import logging
import os
import sys
import tempfile

import pytest

from kcnn.hardware import usable_cores  # Importing kcnn also turns ONNX Runtime's telemetry off, for every test.

MOST_WORKERS = 8
"""Each takes about 2 GB."""


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """The plugin's own count ignores a container's quota."""
    return min(usable_cores(), MOST_WORKERS)


def pytest_configure(config):
    """No test may download a model or use this machine's. The hub's client reads these when it is imported."""
    home = tempfile.TemporaryDirectory()
    config.add_cleanup(home.cleanup)
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=home.name, HF_HUB_CACHE=home.name)
    os.environ.pop("KCNN_MODELS", None)
    if hasattr(config, "workerinput"):  # The other cores have workers of their own.
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["KCNN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def no_stale_log_handler():
    """The command line logs to the standard error of the test that called it, which is closed afterwards."""
    yield
    logging.getLogger("kcnn").handlers.clear()


@pytest.fixture(autouse=True)
def empty_report(request, monkeypatch):
    """Drawing a report takes half of a quick run's time, so only the tests that are marked `report` get one."""
    if "kcnn.trainer" in sys.modules and not request.node.get_closest_marker("report"):
        monkeypatch.setattr("kcnn.trainer.report.page.write", lambda run, *_: (run.folder / "report.html").touch())
        monkeypatch.setattr("kcnn.trainer.pipeline.network_facts", lambda *_: None)


def pytest_collection_finish():
    """Collection imports PyTorch and much else. Each full garbage collection would otherwise walk through it all."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
