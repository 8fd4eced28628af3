"""The CUDA path. Without a GPU, its buckets and bindings run on the CPU provider behind a thin disguise."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from fastapi.testclient import TestClient

from kcnn import KcnnError, cuda, runtime
from kcnn.runtime import Session
from kcnn.serve import create_app
from tests.models import colour_model, colour_scores, picture, write_model
from tests.serve import empty_cuda


def pretend_gpus(monkeypatch, count):
    monkeypatch.setattr(cuda, "gpu_count", lambda: count)
    monkeypatch.setattr(runtime, "gpu_count", lambda: count)
    monkeypatch.setattr(cuda, "_load_libraries", lambda: None)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [cuda.PROVIDER, runtime.CPU_PROVIDER])


@pytest.fixture
def disguised(monkeypatch):
    """Gives the class that stands in for CUDA sessions, which records what it is asked."""
    pretend_gpus(monkeypatch, 2)
    monkeypatch.setattr(cuda, "_failure", None)
    real, allocate = ort.InferenceSession, ort.OrtValue.ortvalue_from_shape_and_type

    class Disguised(real):
        asked, threads, provider = [], set(), cuda.PROVIDER

        def __init__(self, model, options, providers, **keywords):
            if isinstance(providers[0], tuple):
                self.asked.append((options.get_session_config_entry("session.disable_cpu_ep_fallback"), *providers[0]))
                options.add_session_config_entry("session.disable_cpu_ep_fallback", "0")
            super().__init__(model, options, [runtime.CPU_PROVIDER], **keywords)

        def get_providers(self):
            return [self.provider]

        def run_with_iobinding(self, binding):
            self.threads.add(threading.get_ident())
            super().run_with_iobinding(binding)

    monkeypatch.setattr(ort, "InferenceSession", Disguised)
    monkeypatch.setattr(ort.OrtValue, "ortvalue_from_shape_and_type", lambda shape, kind, *_: allocate(shape, kind))
    numpy = ort.OrtValue.numpy
    monkeypatch.setattr(ort.OrtValue, "numpy", lambda value: numpy(value).copy())  # From a device it is a copy.
    return Disguised


def check_every_bucket(session):
    def check(batch):
        images = np.random.default_rng(batch).integers(0, 256, (batch, 8, 8, 3), np.uint8)
        np.testing.assert_allclose(session.run(images), colour_scores(images.mean((1, 2))), atol=1e-5)

    assert session.provider == cuda.PROVIDER
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [1, 2, 4, 5, 16, 17, 64, 65, 128, 150] * 2))


@pytest.mark.gpu
def test_a_real_gpu_matches_numpy():
    check_every_bucket(Session(colour_model(work=1), "cuda", tf32=False))


def test_batches_are_padded_and_split_on_one_thread(disguised):
    check_every_bucket(Session(colour_model(), "cuda:1", tf32=False))
    settings = {"device_id": 1, "enable_cuda_graph": 1, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    assert disguised.asked == [("1", cuda.PROVIDER, settings)] * len(cuda.BUCKETS)
    assert len(disguised.threads) == 1


def test_only_the_buckets_that_are_asked_for_are_built(disguised):
    check_every_bucket(Session(colour_model(), "cuda", tf32=False, buckets=[16]))
    assert len(disguised.asked) == 1


def test_further_outputs_are_bound_too(disguised):
    images = np.random.default_rng(0).integers(0, 256, (70, 8, 8, 3), np.uint8)
    found, expected = (Session(colour_model(further=True), device).outputs(images) for device in ("cuda", "cpu"))
    assert list(found) == ["probabilities", "unfamiliarity", "embedding"]
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-5)


def test_a_silent_fallback_is_an_error_for_cuda_and_a_warning_for_auto(disguised, caplog):
    disguised.provider = runtime.CPU_PROVIDER
    with pytest.raises(KcnnError, match="provider did not start"):
        Session(colour_model(), "cuda")
    assert Session(colour_model(), "auto").provider == runtime.CPU_PROVIDER
    assert "runs on the CPU" in caplog.text


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("CUDA failure 2: out of memory ; GPU=0 ; file=/src/cuda_call.cc", r"out of memory \(CUDA failure 2: [^;]*\)"),
        ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED", "out of memory"),
        ("CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version", "driver is too old"),
        ("CUDA failure 209: no kernel image is available for execution on the device", "no code for this GPU"),
        ("CUDA failure 46: CUDA-capable device(s) is/are busy or unavailable", "another program"),
        ("CUDA failure 719: unspecified launch failure", "only a new process"),
        ("something new", r"failed \(something new\)"),
    ],
)
def test_each_failure_gets_its_own_advice(disguised, monkeypatch, error, advice):
    def fail(self, binding):
        raise RuntimeError(error)

    monkeypatch.setattr(disguised, "run_with_iobinding", fail)
    with pytest.raises(KcnnError, match=advice) as refusal:
        Session(colour_model(), "cuda")
    assert "extra" not in str(refusal.value) and bool(cuda.failure()) == ("719" in error)


def test_an_app_that_has_lost_its_gpu_asks_to_be_restarted(disguised, monkeypatch, tmp_path):
    with TestClient(create_app(write_model(tmp_path / "m.onnx"), device="cuda")) as client:

        def statuses():
            reply = client.post("/predict", content=picture("red"))
            return {each.status_code for each in (reply, client.get("/health"), client.get("/health/live"))}

        assert statuses() == {200}
        monkeypatch.setattr(disguised, "run_with_iobinding", lambda self, binding: 1 / 0)
        assert statuses() == {503}


def test_without_a_gpu_cuda_fails_and_auto_is_silent(monkeypatch, capfd, caplog):
    pretend_gpus(monkeypatch, 0)
    with pytest.raises(KcnnError, match="no NVIDIA GPU"):
        Session(colour_model(), "cuda")
    assert Session(colour_model(), "auto").provider == runtime.CPU_PROVIDER
    assert capfd.readouterr() == ("", "") and not caplog.text


def test_faults_of_the_setup_are_named(monkeypatch):
    pretend_gpus(monkeypatch, 2)
    with pytest.raises(KcnnError, match="shows 2 GPUs"):
        Session(colour_model(), "cuda:2")
    monkeypatch.setattr(ort, "get_available_providers", lambda: [runtime.CPU_PROVIDER])
    with pytest.raises(KcnnError, match="no CUDA provider"):
        Session(colour_model(), "cuda")
    monkeypatch.setattr(cuda.importlib.metadata, "distributions", lambda name: [name])
    with pytest.raises(KcnnError, match="both installed"):
        Session(colour_model(), "cuda")


@pytest.mark.parametrize(
    ("cpu", "usual", "full", "workers", "on_gpu"),
    [
        (2, 0.2, 0.4, 1, True),
        (2, 3, 4, 1, False),
        (2, 0.2, 0.4, 16, True),
        (2, 0.2, 1, 16, False),
        (0.4, 0.2, 0.2, 2, False),
    ],
)
def test_auto_takes_the_gpu_only_where_it_measures_faster(disguised, monkeypatch, cpu, usual, full, workers, on_gpu):
    """Milliseconds for a usual batch on each device, and for a full one on the GPU."""
    times = iter([cpu, usual, full])
    monkeypatch.setattr(runtime, "_seconds", lambda run: run() and next(times) / 1000)
    assert (Session(colour_model(), "auto", workers=workers).provider == cuda.PROVIDER) == on_gpu
    assert Session(colour_model(), "cuda", workers=workers).provider == cuda.PROVIDER


@pytest.mark.skipif(not (empty_cuda.PROVIDER.exists() and shutil.which("gcc")), reason="needs onnxruntime-gpu and gcc")
def test_with_a_driver_but_no_libraries_there_is_one_message(tmp_path):
    driver = "int cuInit(int flags) { return 0; } int cuDeviceGetCount(int *count) { *count = 1; return 0; }"
    compiler = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiler, input=driver, text=True, check=True)
    (tmp_path / "libcudart.so.13").write_text("not a library, so that none of the machine's is found")
    (image := tmp_path / "red.png").write_bytes(picture("red"))
    script = (  # ONNX Runtime looks for NVIDIA's wheels beside its own folder.
        f"import kcnn.cli, onnxruntime; onnxruntime.__file__ = {str(tmp_path / 'onnxruntime' / '__init__.py')!r}; "
        "kcnn.cli.main()"
    )
    command = [sys.executable, "-c", script, "predict", write_model(tmp_path / "m.onnx"), image]
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    (message,) = ended.stderr.splitlines()
    assert "runs on the CPU" in message and ".so." in message and 'pip install ".[cuda]"' in message
    assert len(ended.stdout.splitlines()) == 1


@pytest.mark.rehearsal
def test_a_full_gpu_gives_one_message_too(tmp_path):
    environment = os.environ | empty_cuda.build(tmp_path) | {"EMPTY_CUDA": str(tmp_path)}
    (tmp_path / "full").touch()
    command = [sys.executable, "-m", "kcnn", "bench", write_model(tmp_path / "m.onnx"), "--device", "cuda"]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    (message,) = ended.stderr.splitlines()
    assert "out of memory" in message and (ended.returncode, ended.stdout) == (1, "")
