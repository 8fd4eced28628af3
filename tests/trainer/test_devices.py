"""Choosing a GPU, with PyTorch's answers about it made up."""

import warnings
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from kcnn.errors import KcnnError
from kcnn.trainer import devices

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device\nCompile with TORCH_USE_CUDA_DSA"


@pytest.fixture
def gpus(monkeypatch):
    """Two V100s. With an `error`, they fail at their first kernel."""
    state = SimpleNamespace(current=None, error=None)

    def ones(size, device):
        if state.error:
            warnings.warn("Found GPU0, which is of an old compute capability", stacklevel=1)
            raise torch.AcceleratorError(state.error)
        return torch.zeros(size) + 1

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: setattr(state, "current", device))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))
    return state


def as_process(monkeypatch, rank, of):
    for name, value in {"LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": of, "WORLD_SIZE": of}.items():
        monkeypatch.setenv(name, str(value))


def test_each_process_takes_a_gpu_of_its_own(gpus, monkeypatch):
    as_process(monkeypatch, 1, of=2)
    assert devices.choose_device("auto") == gpus.current == torch.device("cuda", 1)


@pytest.mark.parametrize("rank", [0, 2])
def test_with_more_processes_than_gpus_every_process_refuses(gpus, monkeypatch, rank):
    as_process(monkeypatch, rank, of=3)
    with pytest.raises(KcnnError, match=r"3 processes .* has 2. Give --nproc-per-node 2"):
        devices.choose_device("auto")
    assert devices.choose_device("cpu").type == "cpu"


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (NO_KERNELS, "no kernels for the Tesla V100. Install a build for compute capability 7.0."),
        ("CUDA error: out of memory\nSearch for it", "GPU 0 cannot be used (CUDA error: out of memory). Choose"),
    ],
)
def test_a_gpu_that_cannot_compute_gets_one_line_and_auto_takes_the_cpu(gpus, caplog, monkeypatch, error, line):
    gpus.error = error
    assert devices.choose_device("auto").type == "cpu"
    with pytest.raises(KcnnError, match="--device cpu") as raised:
        devices.choose_device("cuda")
    for message in (*caplog.messages, str(raised.value)):
        assert line in message
        assert "\n" not in message
    assert len(caplog.messages) == 1

    as_process(monkeypatch, 0, of=2)
    with pytest.raises(KcnnError):
        devices.choose_device("auto")


@pytest.mark.parametrize(("major", "native"), [(7, False), (8, True)], ids=["T4", "A100"])
def test_emulated_bf16_does_not_count(monkeypatch, major, native):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(major=major))
    monkeypatch.setattr(torch.cuda, "_check_bf16_tensor_supported", lambda device: True)
    assert torch.cuda.is_bf16_supported()
    assert devices.has_bf16(torch.device("cuda")) == native


def test_a_failed_process_does_not_wait_to_leave_the_group_with_the_others(monkeypatch):
    calls = []
    as_process(monkeypatch, 0, of=2)
    monkeypatch.setattr(dist, "init_process_group", lambda backend, timeout: calls.append(backend))
    monkeypatch.setattr(dist, "destroy_process_group", lambda: calls.append("leave"))
    with pytest.raises(MemoryError), devices.process_group(torch.device("cuda")):
        raise MemoryError
    assert calls == ["nccl"]
    with devices.process_group(torch.device("cpu")):
        pass
    assert calls == ["nccl", "gloo", "leave"]


@pytest.mark.parametrize("gpus_here", [0, 1])
def test_auto_says_so_if_pytorch_was_built_without_cuda_and_there_is_a_gpu(monkeypatch, caplog, gpus_here):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(devices, "gpu_count", lambda: gpus_here)
    assert devices.choose_device("auto").type == "cpu"
    assert ("built without CUDA" in caplog.text) == bool(gpus_here)
