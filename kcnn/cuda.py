"""Running a model on a GPU: every node on the device, a few fixed batch sizes, IO binding and CUDA graphs."""

import contextlib
import functools
import importlib.metadata
import io
import queue
import re
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from kcnn.errors import KcnnError
from kcnn.hardware import gpu_count
from kcnn.metadata import INPUT_NAME
from kcnn.recipe import batch_limit

Shapes = Mapping[str, tuple[int, ...]]

PROVIDER = "CUDAExecutionProvider"
BUCKETS = (1, 4, 16, 64)
"""Batches are padded to one of these sizes, since a CUDA graph has one fixed shape and cuDNN plans for each shape."""
_FATAL_ERRORS = r"(?:CUDA failure|error[ :]) *(?:214|70[02]|71[04-9]|90[01]|999)\b|illegal memory access|launch failure"
"""Matches the errors after which CUDA needs a new process, and the errors that leave a graph capture unfinished."""
_NODES_ON_CPU = "assigned to the default CPU EP"
_ADVICE = {
    r"out of memory|ALLOC_FAILED|Failed to allocate memory": (
        "the GPU is out of memory ({}). Stop other programs that use it, or serve fewer or smaller models"
    ),
    rf"{_NODES_ON_CPU}|Could not find an implementation|cannot use the graph capture": (
        "not every node can run on the GPU ({}). Export the model with --target cuda, in fp32 or fp16"
    ),
    r"driver version is insufficient|CUDA failure 35\b": (
        "the NVIDIA driver is too old ({}). Install one that supports CUDA 13"
    ),
    r"no kernel image|ARCH_MISMATCH": "this build of ONNX Runtime has no code for this GPU ({})",
    r"busy or unavailable": "another program has the GPU to itself ({}). Stop it, or choose another with cuda:N",
    r"did not start|Failed to load|cannot open shared object|cuDNN is unavailable": (
        "ONNX Runtime could not load CUDA or cuDNN ({}). They need a driver that supports CUDA 13, and kcnn's [cuda] "
        'extra: run pip install ".[cuda]" in a clone of kcnn'
    ),
}
"""For each pattern in an error from loading a model, the message to show. The cause goes in the braces."""
_LOG_WARNINGS, _LOG_FATAL = 2, 4
"""Two of ONNX Runtime's log levels. Warnings are the default level."""

_failure: str | None = None
_starting = threading.Lock()


class GpuLostError(KcnnError):
    """The GPU has failed, and only a new process can use it."""


def failure() -> str | None:
    """Return the error that ended this process's use of the GPU, or None if the GPU has not failed."""
    return _failure


class CudaRunner:
    """One model, loaded on one GPU. Raises KcnnError with the cause if any part of the model cannot run there.

    `outputs` gives each output's name, and its shape for one image. `sizes` are the batch sizes to prepare.
    """

    def __init__(
        self,
        model: bytes,
        batch_axis: str,
        image_shape: tuple[int, ...],
        outputs: Shapes,
        gpu: int,
        tf32: bool,
        sizes: Sequence[int],
    ) -> None:
        _check_setup(gpu)
        _load_libraries()
        self._buckets: list[_Bucket] = []
        # The GPU thread frees the sessions, whichever thread drops this runner.
        weakref.finalize(self, _gpu_thread().put, self._buckets.clear).atexit = False
        # The buckets are built one at a time, so that other models' batches can run in between.
        for size in sorted({min(size, batch_limit(*image_shape[:2])) for size in sizes}):
            build = partial(_Bucket, model, batch_axis, (size, *image_shape), outputs, gpu, tf32)
            _on_gpu_thread(partial(_add_bucket, self._buckets, build), loading=True)

    def outputs(self, images: NDArray[np.uint8]) -> dict[str, NDArray[np.float32]]:
        """Return the model's outputs by name. Raises GpuLostError if the GPU fails."""
        outputs: dict[str, NDArray[np.float32]] = _on_gpu_thread(
            partial(_run_in_buckets, self._buckets, images), loading=False
        )
        return outputs


def _add_bucket(buckets: list["_Bucket"], build: Callable[[], "_Bucket"]) -> None:
    """Build a bucket with ONNX Runtime's log silenced, since a provider that cannot start writes several errors there.

    ONNX Runtime has no way to read the log's level, so the level is put back to its default.
    """
    ort.set_default_logger_severity(_LOG_FATAL)
    try:
        buckets.append(build())
    finally:
        ort.set_default_logger_severity(_LOG_WARNINGS)


def _run_in_buckets(buckets: list["_Bucket"], images: NDArray[np.uint8]) -> dict[str, NDArray[np.float32]]:
    """Split `images` into batches, run each in the smallest bucket that holds it, and join the outputs."""
    parts = np.split(images, range(buckets[-1].size, len(images), buckets[-1].size))
    results = [next(bucket for bucket in buckets if bucket.size >= len(part)).run(part) for part in parts]
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


class _Bucket:
    """A session for one batch size, with its input and outputs at fixed addresses on the device."""

    def __init__(
        self, model: bytes, batch_axis: str, shape: tuple[int, ...], outputs: Shapes, gpu: int, tf32: bool
    ) -> None:
        self.size = shape[0]
        options = ort.SessionOptions()
        options.log_severity_level = _LOG_FATAL  # Silence the log: each error is also raised as an exception.
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        # With the batch fixed, arithmetic on shapes, which ONNX Runtime would give to the CPU, folds into constants.
        options.add_free_dimension_override_by_name(batch_axis, self.size)
        # cuDNN's default search for convolution algorithms takes five times as long, and finds no faster ones.
        settings = {
            "device_id": gpu,
            "enable_cuda_graph": 1,
            "use_tf32": int(tf32),
            "cudnn_conv_algo_search": "HEURISTIC",
        }
        self._staging = np.zeros(shape, np.uint8)
        providers = [(PROVIDER, settings)]
        try:
            self._session = ort.InferenceSession(model, options, providers, enable_fallback=False)
        except Exception as error:
            if _NODES_ON_CPU in str(error):  # A provider that failed to load gives this error too.
                _check_started(
                    ort.InferenceSession(model, None, [(PROVIDER, {"device_id": gpu})], enable_fallback=False)
                )
            raise
        _check_started(self._session)
        self._input = ort.OrtValue.ortvalue_from_shape_and_type(shape, np.uint8, "cuda", gpu)
        self._outputs = {
            name: ort.OrtValue.ortvalue_from_shape_and_type((self.size, *each), np.float32, "cuda", gpu)
            for name, each in outputs.items()
        }
        self._binding = self._session.io_binding()
        self._binding.bind_ortvalue_input(INPUT_NAME, self._input)
        for name, output in self._outputs.items():
            self._binding.bind_ortvalue_output(name, output)
        self.run(self._staging)  # The first run loads cuDNN and captures the CUDA graph.

    def run(self, images: NDArray[np.uint8]) -> dict[str, NDArray[np.float32]]:
        """Run up to `size` images, and return the outputs without the rows of padding."""
        self._staging[: len(images)] = images
        self._input.update_inplace(self._staging)
        self._binding.synchronize_inputs()  # The copy and the graph are on different streams.
        self._session.run_with_iobinding(self._binding)
        return {name: output.numpy()[: len(images)] for name, output in self._outputs.items()}


@functools.cache
def _start_gpu_thread() -> queue.SimpleQueue[Callable[[], None]]:
    """Start the one thread that does all of the process's GPU work, and return its queue of tasks.

    One thread is needed because ONNX Runtime keeps a captured graph for each thread, a graph must not run twice at
    once, and another thread's CUDA call, even to free memory, can break a capture. A plain queue is used because a
    finaliser cannot safely use an executor.
    """
    tasks = queue.SimpleQueue[Callable[[], None]]()

    def work() -> None:
        while True:
            tasks.get()()

    threading.Thread(target=work, name="kcnn-cuda", daemon=True).start()
    return tasks


def _gpu_thread() -> queue.SimpleQueue[Callable[[], None]]:
    """Return the GPU thread's queue of tasks, starting the thread on first use."""
    with _starting:
        return _start_gpu_thread()


def _on_gpu_thread(work: Callable[[], Any], loading: bool) -> Any:
    """Run `work` on the GPU thread, and return its result or raise its error. `loading` is true while a model loads."""
    outcomes = queue.SimpleQueue[Any]()
    _gpu_thread().put(lambda: outcomes.put(_attempt(work, loading)))
    if isinstance(outcome := outcomes.get(), KcnnError):
        raise type(outcome)(*outcome.args)  # Raising `outcome` itself would make a reference cycle.
    return outcome


def _attempt(work: Callable[[], Any], loading: bool) -> Any:
    """Return the result of `work`, or a KcnnError that describes its failure.

    The original exception never leaves the GPU thread, because its traceback holds a session.
    """
    global _failure
    if _failure is None:
        try:
            return work()
        except Exception as error:  # ONNX Runtime's errors share no other base class.
            cause = " ".join(str(error).split()) or type(error).__name__
        # Replaying a graph allocates no memory, so any error after loading means that the device has failed.
        if loading and not re.search(_FATAL_ERRORS, cause):
            advice = next(
                (text for pattern, text in _ADVICE.items() if re.search(pattern, cause)), "ONNX Runtime failed ({})"
            )
            return KcnnError(advice.format(_short_cause(cause)))
        _failure = _short_cause(cause)
    return GpuLostError(f"the GPU has failed ({_failure}), and only a new process can use it")


def _short_cause(cause: str) -> str:
    """Return ONNX Runtime's message without the C++ signatures and paths around the failed call."""
    call = re.search(r"CU\w+ failure \d+: [^;]*[^; ]|Failed to allocate memory.*", cause)
    return (call[0] if call else cause.split(" : ", 3)[-1])[:300].rstrip(".")


def _check_started(session: ort.InferenceSession) -> None:
    """Raise an error if ONNX Runtime has silently fallen back from the CUDA provider."""
    if session.get_providers()[0] != PROVIDER:
        raise RuntimeError(_load_libraries() or "the CUDA provider did not start")


def _check_setup(gpu: int) -> None:
    """Raise KcnnError if the GPU with that number, or ONNX Runtime's CUDA provider, is not available."""
    if gpu >= gpu_count():
        raise KcnnError(f"the NVIDIA driver shows {gpu_count()} GPUs" if gpu_count() else "no NVIDIA GPU was found")
    if all(any(importlib.metadata.distributions(name=name)) for name in ("onnxruntime", "onnxruntime-gpu")):
        raise KcnnError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other. "
            "Run pip uninstall onnxruntime onnxruntime-gpu, then pip install onnxruntime-gpu"
        )
    if PROVIDER not in ort.get_available_providers():
        raise KcnnError("this build of ONNX Runtime has no CUDA provider. Install onnxruntime-gpu in its place")


@functools.cache
def _load_libraries() -> str | None:
    """Load CUDA and cuDNN. If a library is missing, return the first such failure that ONNX Runtime prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls()
    # A failure that names a full path is not final, since the system's folders are tried next.
    missing = re.search(r"Failed to load [\w.]+: .*", printed.getvalue())
    return missing[0] if missing else None
