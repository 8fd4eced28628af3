"""Replacing a model, one poll at a time."""

import pytest

from benchmarks.load.tools import metric
from kcnn import KcnnError
from kcnn.cuda import GpuLostError
from kcnn.rejecting import Reject
from kcnn.serve import Limits, registry
from kcnn.serve.metrics import Metrics
from kcnn.serve.settings import Settings
from tests.models import COLOURS, colour_model, with_checksum, write_model

NEW = ("rouge", "vert", "bleu")


@pytest.fixture
def path(tmp_path):
    return write_model(tmp_path / "model.onnx")


@pytest.fixture
def metrics():
    return Metrics(["model"])


@pytest.fixture
def served(path, metrics):
    return registry.ModelRegistry(Settings({"model": path}, "cpu", 1, 1, None, Limits()), metrics)


def reloads(metrics):
    return [metric(metrics.exposition().decode(), "kcnn_reloads_total", outcome=outcome) for outcome in ("ok", "error")]


def poll(served, times):
    for _ in range(times):
        served.refresh()
    return served.get(None).session.metadata.labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (colour_model(NEW, threshold="0.5"), "kcnn.threshold must be"),
        (colour_model(NEW, gain=0), "same scores for every image"),
        (with_checksum(colour_model(NEW, gain=0.5), of=colour_model()), "do not match its checksum"),
    ],
    ids=["text threshold", "zeroed with no checksum", "changed weights"],
)
def test_a_bad_file_is_reported_once_and_the_old_model_stays(served, path, metrics, caplog, content, message):
    path.write_bytes(content)
    assert poll(served, 20) == COLOURS
    assert caplog.text.count(message) == 1
    assert reloads(metrics) == [0, 1]
    path.write_bytes(with_checksum(colour_model(NEW)))
    assert poll(served, 1) == NEW


@pytest.mark.parametrize(
    ("new", "said"),
    [
        ({"gain": 0.5}, ["Its labels, input, outputs and thresholds are the same."]),
        ({"labels": ("red", "green", "a\x1b[2J\nb")}, [r"adds the labels 'a\x1b[2J\nb'; drops the labels 'blue'"]),
        ({"labels": COLOURS[::-1]}, ["another order"]),
        ({"threshold": 0.6, "side": 4}, ["threshold from none to 0.6", "recipe.height from 8 to 4"]),
        ({"reject": Reject(("red",), 0.2), "further": True}, ['reject.classes from none to ["red"]', "unfamiliarity"]),
        ({"provenance": {"run": "two", "estimate": {"count": 9}}}, ['run from none to "two"', "count from none to 9"]),
        ({"provenance": {"data_hash": "ab" * 32, "interval": [1 / 3, 1]}}, ['to "abababab",', "to [0.333333, 1]"]),
    ],
)
def test_the_log_says_what_a_swap_changed(served, path, caplog, new, said):
    caplog.set_level("INFO", "kcnn")
    old = served.get(None).version
    write_model(path, **new)
    poll(served, 1)
    (line,) = caplog.messages
    assert line.startswith(f"Replaced model ({old}) with {served.get(None).version}.") and line.isprintable()
    assert all(words in line for words in said), line


def test_a_file_that_brings_the_gpu_down_is_given_up(served, path, monkeypatch):
    tries = []

    def crashing(*arguments, **keywords):
        tries.append(arguments)
        raise GpuLostError("The GPU's process has ended.")

    write_model(path, NEW)
    monkeypatch.setattr(registry, "Session", crashing)
    assert poll(served, 200) == COLOURS and len(tries) == registry.MAX_CRASHES


@pytest.mark.parametrize("step", ["read_model", "Session"])
@pytest.mark.parametrize("error", [KcnnError("Too many open files"), MemoryError()], ids=["files", "memory"])
def test_a_passing_failure_is_retried_ever_less_often(served, path, metrics, monkeypatch, step, error):
    tries = []

    def failing(*arguments, **keywords):
        tries.append(arguments)
        raise error

    write_model(path, NEW)
    with monkeypatch.context() as patch:
        patch.setattr(registry, step, failing)
        assert poll(served, 200) == COLOURS
    assert len(tries) == 8  # At polls 1, 3, 7, 15, 31, 63, 123 and 183.
    assert poll(served, registry.MAX_POLLS_BETWEEN_TRIES) == NEW
    assert reloads(metrics) == [1, 1]
    monkeypatch.setattr(registry, step, failing)
    poll(served, 200)
    assert len(tries) == 8
