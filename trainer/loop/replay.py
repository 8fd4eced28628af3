"""Recording a step once as a CUDA graph, so that each later step is one launch and not some thousands."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kcnn.trainer import devices

log = logging.getLogger(__name__)

WARM_UP = 3
"""This many ordinary steps come first, in which the libraries choose algorithms and the optimisers make their state."""
WAITING = {"aten::_local_scalar_dense", "aten::equal", "aten::is_nonzero", "aten::nonzero", "aten::masked_select"}
UPLOADING = {"aten::lift_fresh"}


class HostWatch(TorchDispatchMode):
    """The watch lists operations that wait for the device or take data from the host. A CUDA graph holds neither."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.found: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.name().partition(".")[0]
        masked = name.startswith("aten::index") and _holds_mask(args[1])
        moved = name in ("aten::_to_copy", "aten::copy_") and _crosses([result, *args])
        if masked or moved or name in WAITING | UPLOADING or name.startswith(("aten::unique", "aten::_unique")):
            self.found.add(name)
        return result


def _holds_mask(indices: object) -> bool:
    """Return whether any index is a boolean mask, whose result has a size that only the device knows."""
    return isinstance(indices, list | tuple) and any(
        index is not None and index.dtype == torch.bool for index in indices
    )


def _crosses(values: list[object]) -> bool:
    """Return whether the tensors among `values` are on different devices."""
    return len({value.device for value in values if isinstance(value, Tensor)}) > 1


class Replay:
    """This object runs a training step: as a CUDA graph on a single GPU, and otherwise directly.

    The step must read everything that changes from tensors. A step that needs the host is never recorded. The step is
    passed at each call and not kept, because a reference cycle with its owner would free the graph at some unknown
    time.
    """

    def __init__(self, device: torch.device, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self._optimizers, self._calls = optimizers, 0
        self._recordable = device.type != "cpu" and devices.processes() == 1
        self._stream = torch.cuda.Stream() if self._recordable else None
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, step: Callable[[], Tensor]) -> Tensor:
        if not self._recordable:
            return step()
        self._calls += 1
        if self._calls <= WARM_UP:
            return self._warm_up(step)
        if self.graph is None:
            self.graph = self._record(step)
        self.graph.replay()
        return self._result.clone()

    def _warm_up(self, step: Callable[[], Tensor]) -> Tensor:
        """Run the step on the capture stream, and give up on a graph if the step needs the host."""
        assert self._stream is not None
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), HostWatch() as watch:
            result = step()
        torch.cuda.current_stream().wait_stream(self._stream)
        if self._calls == WARM_UP and watch.found:
            log.info("This step needs the host (%s), so it runs without a CUDA graph.", ", ".join(sorted(watch.found)))
            self._recordable = False
        return result

    def _record(self, step: Callable[[], Tensor]) -> torch.cuda.CUDAGraph:
        """Record the step as a CUDA graph. Recording does not run it."""
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["capturable"] = True  # A capture demands this flag, which changes nothing in a fused optimiser.
        graph = torch.cuda.CUDAGraph()
        with _no_garbage_collection(), torch.cuda.graph(graph, stream=self._stream):
            self._result = step()
        return graph


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector. Any reference cycle may hold an older graph, and freeing one breaks a capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
