"""The process that workers share a GPU through. Here it runs its models on the CPU."""

import signal
import threading
from multiprocessing import Pipe

import numpy as np
import pytest

from benchmarks.load.tools import Server
from kcnn import KcnnError
from kcnn.runtime import Session
from kcnn.serve.gpu import Batcher, GpuEndpoint
from tests.models import colour_model, colour_scores, picture, write_model
from tests.serve.clients import until


def connect(batcher, model):
    ours, theirs = Pipe()
    threading.Thread(target=batcher.serve_connection, args=(theirs,), daemon=True).start()
    ours.send((model, "m.onnx"))
    return ours, ours.recv()


def test_the_workers_images_run_as_one_batch_for_each_model_and_go_back_to_their_senders(monkeypatch):
    batcher, models = Batcher(GpuEndpoint("cpu", "", 3)), [colour_model(further=True)] * 3 + [colour_model(gain=0)]
    ends = [connect(batcher, model)[0] for model in models]
    sizes, outputs = [], Session.outputs
    monkeypatch.setattr(Session, "outputs", lambda self, images: sizes.append(len(images)) or outputs(self, images))
    batches = [np.random.default_rng(n).integers(0, 256, (n, 8, 8, 3), np.uint8) for n in (1, 16, 5, 2)]
    for end, batch in zip(ends, batches, strict=True):
        end.send(batch)
    until(lambda: batcher._queue.qsize() == 4)
    batcher.run_queued()
    assert sorted(sizes) == [2, 22]
    for end, batch in zip(ends[:3], batches, strict=False):
        reply = end.recv()
        np.testing.assert_allclose(reply["probabilities"], colour_scores(batch.mean((1, 2))), atol=1e-5)
        np.testing.assert_allclose(reply["embedding"], batch.mean((1, 2)), rtol=1e-5)
    np.testing.assert_allclose(ends[3].recv()["probabilities"], np.full((2, 3), 1 / 3), atol=1e-6)

    for end in ends:
        end.close()
    until(lambda: not batcher._sessions)  # A replaced model gives its memory back.


def test_a_model_that_does_not_load_there_is_refused_with_its_cause():
    _, reply = connect(Batcher(GpuEndpoint("cuda:99", "", 1)), colour_model())
    with pytest.raises(KcnnError, match=r"m\.onnx cannot run on cuda:99"):
        raise reply


def test_a_server_answers_through_it_swaps_models_and_outlives_it(tmp_path):
    path = write_model(tmp_path / "colours.onnx")
    with Server("tests.serve.shared", path) as server:

        def label():
            return server.client.post("/predict", content=picture("red")).raise_for_status().json()["label"]

        gpu, *workers = sorted(server.wait().workers(), key=lambda process: process.pid)
        assert len(workers) == 2
        assert label() == "red"

        gpu.suspend()  # The answers come from there, so now none does.
        answers = []
        asking = threading.Thread(target=lambda: answers.append(label()))
        asking.start()
        asking.join(0.5)
        assert not answers
        gpu.kill()
        asking.join()
        assert answers == ["red"]

        until(lambda: "Starting another" in server.log)
        write_model(tmp_path / "new.onnx", ["rot", "grün", "blau"]).replace(path)
        until(lambda: label() == "rot")
        children = server.workers()
        server.signal_all(signal.SIGTERM)
        assert server.process.wait(30) == 0
        assert not any(child.is_running() for child in children)
