"""An exported model, loaded into ONNX Runtime on the CPU or a GPU."""

import ctypes
import hashlib
import logging
import os
import timeit
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from kcnn import cuda
from kcnn.checksum import checksum_of
from kcnn.errors import KcnnError
from kcnn.hardware import check_device, driver_is_inherited, gpu_count, usable_cores
from kcnn.metadata import DEFECT_MAP, EMBEDDING, INPUT_NAME, OUTPUT_NAME, UNFAMILIARITY, Metadata
from kcnn.recipe import batch_limit
from kcnn.text import without_secrets

CPU_PROVIDER = "CPUExecutionProvider"
MAX_DEFAULT_THREADS = 8
"""The layers of kcnn's networks are too small to gain from more threads."""
_SATURATED_SCORE = 0.99
_TYPICAL_BATCH = 16
_TIMING_REPEATS = 4
HANDOVER_SECONDS = 3e-4
"""The approximate time to send a batch to another process and get its outputs back."""
_FORK_WARNING = (
    "%s runs on the CPU in this process, since CUDA does not work after a fork. "
    'To use the GPU, start processes with multiprocessing.get_context("spawn").'
)

Outputs = dict[str, NDArray[np.float32]]
"""A model's outputs by name. The first axis of each is the batch."""

log = logging.getLogger(__name__)


class LoadedModel(Protocol):
    """What predicting needs of a model. Both an ONNX file's `Session` and a run's network provide it."""

    metadata: Metadata
    output_shapes: dict[str, tuple[int, ...]]

    def outputs(self, images: NDArray[np.uint8]) -> Outputs: ...


class Session:
    """A checked and warmed-up model. It may be run from several threads at once.

    If a process has found a GPU, its forked children run every model on the CPU, whatever `device` says.

    Args:
        model: The path of a file from `kcnn export`, or its bytes.
        device: `cpu`; `cuda`, which fails unless every node runs on the GPU; or `auto`, which takes the GPU where that
            works and measures faster, and else the CPU. `cuda:N` and `auto:N` choose among GPUs.
        threads: CPU threads for one run. By default the cores that this process may use, up to 8.
        tf32: Let a GPU round the inputs of fp32 products to 10 bits. Turn it off for parity checks.
        spin: Let CPU threads spin between the layers of a run. Turn it off where other work wants the cores.
        name: What messages call the model. By default its path.
        workers: How many processes share the GPU through this session. `auto` compares the GPU with all their CPUs.
        buckets: The batch sizes that a GPU prepares, each of which takes time. Other batches are padded or split.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        device: str = "auto",
        threads: int | None = None,
        *,
        tf32: bool = True,
        spin: bool = True,
        name: str | None = None,
        workers: int = 1,
        buckets: Sequence[int] = cuda.BUCKETS,
    ) -> None:
        check_device(device, threads)
        name = name or ("The model" if isinstance(model, bytes) else os.fspath(model))
        content = model if isinstance(model, bytes) else read_model(Path(model))
        self.content, self.sha256 = content, hashlib.sha256(content).hexdigest()
        self._load = partial(_cpu_session, content, name, threads or min(usable_cores(), MAX_DEFAULT_THREADS), spin)
        self._cpu: ort.InferenceSession | None = (cpu := self._load())
        """The CPU session. It is None in a forked child until the child first runs the model."""
        self.metadata = _checked_metadata(cpu, content, name)
        recipe = self.metadata.recipe
        self.image_shape = (recipe.height, recipe.width, recipe.channels)
        batch_axis = self._check_signature(cpu, name)
        self.output_shapes = {OUTPUT_NAME: (len(self.metadata.labels),), **_optional_outputs(cpu)}
        """Each output's name, and its shape for one image."""
        self._output_names, self._batch_limit = list(self.output_shapes), batch_limit(recipe.height, recipe.width)

        self._gpu: cuda.CudaRunner | None = None
        kind, _, index = device.partition(":")
        self._name, self._asked_for_gpu = name, kind == "cuda"
        if kind == "cuda" and driver_is_inherited():  # An error while a task is unpickled would hang a whole pool.
            log.warning(_FORK_WARNING, name)
        elif kind == "cuda" or (kind == "auto" and gpu_count()):
            gpu, shapes = int(index or 0), (self.image_shape, self.output_shapes)
            try:
                self._gpu = cuda.CudaRunner(content, batch_axis, *shapes, gpu, tf32, buckets)
            except KcnnError as error:
                if kind == "cuda":
                    raise KcnnError(f"{name} cannot run on {device}: {error}. Or use --device cpu.") from error
                log.warning("%s runs on the CPU: %s.", name, error)
        if self._gpu and kind == "auto" and not self._gpu_is_faster(self._gpu, cpu, workers, name):
            self._gpu = None
        self.provider = cuda.PROVIDER if self._gpu else CPU_PROVIDER
        _sessions.add(self)
        self._warm_up(name)

    def run(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return the class probabilities [batch, classes] of uint8 `images` [batch, H, W, C]."""
        return self.outputs(images)[OUTPUT_NAME]

    def outputs(self, images: NDArray[np.uint8]) -> Outputs:
        """Return the probabilities and any optional outputs by name."""
        if images.dtype != np.uint8 or images.shape[1:] != self.image_shape:
            raise KcnnError(
                f"The model takes uint8 {['batch', *self.image_shape]}, not {images.dtype} {list(images.shape)}."
            )
        if not len(images):
            return {name: np.empty((0, *shape), np.float32) for name, shape in self.output_shapes.items()}
        return self.outputs_unchecked(images)

    def outputs_unchecked(self, images: NDArray[np.uint8]) -> Outputs:
        """Do what `outputs` does without checking the input, for a non-empty batch made by this model's recipe."""
        if self._gpu:
            return self._gpu.outputs(images)
        if len(images) > (most := self._batch_limit):
            parts = [self.outputs_unchecked(images[start : start + most]) for start in range(0, len(images), most)]
            return {name: np.concatenate([part[name] for part in parts]) for name in self._output_names}
        names, values = self._output_names, (self._cpu or self._reload()).run(self._output_names, {INPUT_NAME: images})
        return {OUTPUT_NAME: values[0]} if len(names) == 1 else dict(zip(names, values, strict=True))

    def _reload(self) -> ort.InferenceSession:
        """Load the model again on the CPU, in a forked child that cannot use its parent's session."""
        if self._asked_for_gpu:
            log.warning(_FORK_WARNING, self._name)
        self._cpu = self._load()
        return self._cpu

    def check_weights(self, name: str) -> None:
        """Refuse a model that has no checksum and ignores its input, as a model with a zeroed layer does.

        A sound model may give a score near 1 to one class for all the test images, so such a result is not refused.
        """
        if self.metadata.checksum is not None:
            return
        noise = np.random.default_rng(0).integers(0, 256, (1, *self.image_shape), np.uint8)
        first = self.run(noise)
        others = [np.full_like(noise, level) for level in (0, 128, 255)] + [np.sort(noise, axis) for axis in (1, 2)]
        if (
            first.size > 1
            and first.max() < _SATURATED_SCORE
            and all(np.array_equal(self.run(image), first) for image in others)
        ):
            raise KcnnError(f"{name} is damaged: it gives the same scores for every image. Export it again.")

    def _check_signature(self, cpu: ort.InferenceSession, name: str) -> str:
        """Check that the graph is the one that the metadata describes, and return the name of its batch axis."""
        inputs = cpu.get_inputs()
        found = [(node.name, node.type, node.shape[1:]) for node in inputs]
        if found != [(INPUT_NAME, "tensor(uint8)", list(self.image_shape))] or not isinstance(inputs[0].shape[0], str):
            raise KcnnError(f"{name} does not take the batch of images that its metadata describes. Export it again.")
        return inputs[0].shape[0]

    def _gpu_is_faster(self, gpu: cuda.CudaRunner, cpu: ort.InferenceSession, workers: int, name: str) -> bool:
        """Return whether the GPU beats the CPU on one worker's batch, and all the workers' CPUs on full batches."""
        full = np.zeros((min(cuda.BUCKETS[-1], self._batch_limit), *self.image_shape), np.uint8)
        typical = full[:_TYPICAL_BATCH]
        on_cpu = _seconds(lambda: cpu.run(self._output_names, {INPUT_NAME: typical}))
        on_gpu = _seconds(lambda: gpu.outputs(typical)) + HANDOVER_SECONDS * (workers > 1)
        shared = _seconds(lambda: gpu.outputs(full)) * workers * len(typical) / len(full)
        if (slower := max(on_gpu, shared)) >= on_cpu:
            times = 1000 * on_cpu, 1000 * slower, len(typical)
            log.info("%s runs on the CPU, which is faster: %.2g ms against %.2g for %d images.", name, *times)
        return slower < on_cpu

    def _warm_up(self, name: str) -> None:
        """Run one test image, and refuse a model that fails or gives scores that are not finite."""
        try:
            scores = self.run(np.full((1, *self.image_shape), 128, np.uint8))
        except Exception as error:
            raise KcnnError(f"{name} fails on a test image ({_error_text(error)}). Export it again.") from error
        if scores.shape != (1, len(self.metadata.labels)) or not np.isfinite(scores).all():
            raise KcnnError(f"{name} is damaged: it does not give a finite score for each label. Export it again.")


_sessions = weakref.WeakSet[Session]()


def _abandon_inherited_models() -> None:
    """Keep a forked child from running or freeing what its parent loaded.

    The child has neither the GPU thread nor ONNX Runtime's threads, and their locks may be held. Freeing a model would
    wait for those threads or call CUDA, so each model gets an extra reference that is never released, even at exit.
    """
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((session._cpu, session._gpu)))
        session._cpu, session._gpu, session.provider = None, None, CPU_PROVIDER


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_models)


def _seconds(run: Callable[[], object]) -> float:
    """Return the shortest of a few timings of `run`."""
    return min(timeit.repeat(run, repeat=_TIMING_REPEATS, number=1))


def read_model(path: Path) -> bytes:
    """Return the bytes of a model file, or raise KcnnError with the reason why it cannot be read."""
    if path.is_dir():
        raise KcnnError(f"{path} is a folder, not a model. If it is a run, make a model of it with `kcnn export`.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise KcnnError(f"Cannot read the model {without_secrets(str(path), [str(path)])}: {error.strerror}.") from None


def _cpu_session(content: bytes, name: str, threads: int, spin: bool) -> ort.InferenceSession:
    """Load a model into ONNX Runtime's CPU provider. Raises KcnnError if the bytes are not a valid model."""
    options = ort.SessionOptions()
    options.log_severity_level = 4  # Silence the log: each error is also raised as an exception.
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Between runs, decoding needs the cores.
    try:
        return ort.InferenceSession(content, options, [CPU_PROVIDER], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no other base class.
        raise KcnnError(
            f"{name} is damaged, or is not an ONNX model ({_error_text(error)}). Make one with `kcnn export`."
        ) from error


def _optional_outputs(session: ort.InferenceSession) -> dict[str, tuple[int, ...]]:
    """Return one image's shape in each optional output that export has added. Outputs from other tools are ignored."""
    ranks = {EMBEDDING: 2, UNFAMILIARITY: 2, DEFECT_MAP: 3}
    return {
        node.name: tuple(node.shape[1:])
        for node in session.get_outputs()
        if (node.type, len(node.shape)) == ("tensor(float)", ranks.get(node.name))
        and all(isinstance(side, int) for side in node.shape[1:])
    }


def _checked_metadata(session: ort.InferenceSession, content: bytes, name: str) -> Metadata:
    """Return the model's metadata. Raises KcnnError if the metadata is invalid or the checksum does not match."""
    try:
        props = session.get_modelmeta().custom_metadata_map
    except UnicodeDecodeError as error:
        raise KcnnError(f"{name} has damaged metadata (it is not UTF-8). Export it again.") from error
    metadata = Metadata.from_props(props, name)
    if metadata.checksum is not None and metadata.checksum != checksum_of(content, props):
        raise KcnnError(
            f"{name} is damaged: its graph, weights or metadata do not match its checksum. Copy or export it again. "
            "If you changed them on purpose, delete the metadata key kcnn.checksum."
        )
    return metadata


def _error_text(error: Exception) -> str:
    """Return ONNX Runtime's message on one line, without its leading codes."""
    return " ".join(str(error).split(" : ", 3)[-1].split()).rstrip(".")
