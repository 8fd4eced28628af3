"""The parity gate lets a graph be written only if ONNX Runtime gives PyTorch's answers with it.

The gate compares log-probabilities, relative to how much they vary from image to image. A fixed tolerance on
probabilities would pass a wrong graph wherever the probabilities are nearly 0 and 1, or nearly equal.
"""

import copy
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from kcnn.errors import KcnnError
from kcnn.export.precision import Precision
from kcnn.metadata import DEFECT_MAP, EMBEDDING, OUTPUT_NAME
from kcnn.runtime import Session
from kcnn.trainer.networks.inspector import SLOPE, Inspector
from kcnn.trainer.networks.network import Network

BATCHES = (1, 2, 5, 16)
"""Graphs are checked at these batch sizes."""
PARITY = 1e-4
"""An fp32 log-probability may be off by this share of the log-probabilities' spread between images."""
ROUNDING = 1e-5
"""Rounding in float32 may add this share of the largest logit to the allowed error."""
GPU_SLACK = 10
"""A GPU may be off by this many times as much, since cuDNN's own transforms round more. The CPU is checked too."""
NOISE = {"fp16": 0.02, "TF32": 0.02, "int8": 0.2}
"""The RMS error in log-probabilities may be this share of their standard deviation between images."""
ACCURACY_LOSS = {"fp16": 0.005, "TF32": 0.005, "int8": 0.02}
"""Accuracy on the sample images may fall by this share. The loss of one image is always allowed."""
CERTAIN = 15
"""A defect map's log-odds can run into the hundreds, where int8 clips them. Beyond this value they count as equal."""


class ParityError(KcnnError):
    """An exported graph that does not give the trained network's answers."""


class Gate:
    """The gate checks graphs against `network` on real `images`. An image with the target -1 has no label."""

    def __init__(self, network: Network, images: NDArray[np.uint8], targets: NDArray[np.int64]) -> None:
        self._network, self._images, self._targets = network, images, targets
        # Negatives show a fault where every real image is black, as at the border of a digit.
        self._probes = np.concatenate([255 - images[:2], images[: sum(BATCHES) - 2]])
        self._probe_logits = self._logits(self._probes)

    def constant_answer(self) -> int | None:
        """Return the class that the network gives to all the images although their labels differ, or else None."""
        answers: set[int] = set()
        for start in range(0, len(self._images), BATCHES[-1]):
            answers.update(self._logits(self._images[start : start + BATCHES[-1]]).argmax(1).tolist())
            if len(answers) > 1:
                return None
        return answers.pop() if len(np.unique(self._targets)) > 1 else None

    def check(self, model: onnx.ModelProto, device: str, precision: Precision) -> dict[str, Any]:
        """Raise ParityError unless `model` passes the check for its precision. Return what was measured."""
        return self.check_exact(model, device) if precision == "fp32" else self.check_reduced(model, device, precision)

    def check_exact(self, model: onnx.ModelProto, device: str) -> dict[str, Any]:
        """Raise ParityError unless an fp32 graph matches within rounding. Return what was measured.

        A GPU serves fp32 in TF32, which keeps as many bits as fp16, so on a GPU the graph must also pass fp16's check.
        """
        expected = self._probe_logits.log_softmax(1).numpy()
        limit = PARITY * np.ptp(expected, axis=0).max() + ROUNDING * max(float(self._probe_logits.abs().max()), 0.1)
        worst = 0.0
        for where in sorted({"cpu", device}):
            session, allowed = _with_log_output(model, where, tf32=False), limit * (1 if where == "cpu" else GPU_SLACK)
            for size, end in zip(BATCHES, np.cumsum(BATCHES), strict=True):
                rows = np.arange(end - size, end) % len(self._probes)
                error = float(np.abs(session.run(self._probes[rows]) - expected[rows]).max())
                if not error <= allowed:
                    raise ParityError(
                        f"on {where} at batch size {size}, ONNX Runtime's log-probabilities differ from PyTorch's "
                        f"by {error:.2g}, and {allowed:.2g} is allowed"
                    )
                worst = max(worst, error)
        served = {} if device == "cpu" else {"tf32": self.check_reduced(model, device, "TF32")}
        return {"max_error": float(f"{worst:.2g}"), **served}

    def check_reduced(self, model: onnx.ModelProto, device: str, precision: str) -> dict[str, Any]:
        """Raise ParityError unless a graph keeps the accuracy in fp16, TF32 or int8. Return what was measured."""
        session, count = _with_log_output(model, device, tf32=True), int((self._targets >= 0).sum())
        parts = np.split(self._images, np.cumsum([*BATCHES, *[BATCHES[-1]] * (len(self._images) // BATCHES[-1])]))
        found = np.concatenate([session.run(part) for part in parts])
        expected = self._sample_logits.log_softmax(1).numpy()

        right, right_before = (int((scores.argmax(1) == self._targets).sum()) for scores in (found, expected))
        if right_before - right > max(1, ACCURACY_LOSS[precision] * count):
            raise ParityError(
                f"{precision} gets {right} of the run's {count} sample images right and fp32 {right_before}, "
                f"which loses more than {ACCURACY_LOSS[precision]:.1%}"
            )
        if isinstance(self._network, Inspector):
            found, expected = found.clip(-CERTAIN), expected.clip(-CERTAIN)
        noise = float(np.sqrt(np.mean((found - expected) ** 2) / max(expected.var(0).mean(), 1e-8)))
        if not noise <= NOISE[precision]:
            raise ParityError(
                f"{precision} moves log-probabilities by {noise:.1%} of their variation between images, "
                f"and {NOISE[precision]:.0%} is allowed"
            )
        return {"images": count, "right": right, "right_in_fp32": right_before, "noise": round(noise, 4)}

    def check_embedding(self, model: onnx.ModelProto, device: str, precision: Precision) -> None:
        """Raise ParityError unless the graph's embedding is the network's φ, within the precision's noise."""
        expected = self._network.features_of(self._probes).numpy()
        found = _loaded(model, device, tf32=False).outputs(self._probes)[EMBEDDING]
        error = float(np.linalg.norm(found - expected) / max(float(np.linalg.norm(expected)), 1e-8))
        if not error <= (allowed := NOISE.get(precision, GPU_SLACK * PARITY)):
            raise ParityError(
                f"Nothing was written. The embedding differs from PyTorch's by {error:.3g} of its length, "
                f"and {allowed:.2g} is allowed.{'' if precision == 'fp32' else ' Use fp32, or --no-embedding.'}"
            )

    def check_map(self, model: onnx.ModelProto, device: str, precision: Precision) -> None:
        """Raise ParityError unless the graph's defect map is the network's, within the precision's noise.

        A large frame's map is nearly flat, so its variation counts as at least one unit of the network's measures.
        In int8, rounding lifts the many cells that lie far under any limit, but those cells decide no image. So an
        int8 map is compared only in the cells that reach the lowest of the images' peaks.
        """
        assert isinstance(self._network, Inspector)
        expected = self._network.maps_of(self._probes[2:]).numpy()
        found = _loaded(model, device, tf32=False).outputs(self._probes[2:])[DEFECT_MAP]
        found, expected = found.clip(max=CERTAIN), expected.clip(max=CERTAIN)
        if precision == "int8":
            low = np.maximum(found, expected) < expected.max((1, 2)).min()
            found, expected = found[~low], expected[~low]
        error = float(np.sqrt(np.mean((found - expected) ** 2) / max(expected.var(), SLOPE**2)))
        if not error <= (allowed := NOISE.get(precision, GPU_SLACK * PARITY)):
            raise ParityError(
                f"Nothing was written. The defect map differs from PyTorch's by {error:.3g} of its variation, "
                f"and {allowed:.2g} is allowed.{'' if precision == 'fp32' else ' Use fp32.'}"
            )

    @cached_property
    def _sample_logits(self) -> torch.Tensor:
        return self._logits(self._images)

    def _logits(self, images: NDArray[np.uint8]) -> torch.Tensor:
        """Return PyTorch's logits for `images`. Raise KcnnError if any is not finite."""
        network = self._network
        margins = torch.cat([network.margins_of(part) for part in np.split(images, range(16, len(images), 16))])
        if not margins.isfinite().all():
            raise KcnnError("The run's network gives scores that are not finite. Train it again.")
        return margins / network.temperature


def _with_log_output(model: onnx.ModelProto, device: str, *, tf32: bool) -> Session:
    """Load the model with LogSoftmax in place of its final Softmax, whose output would underflow to 0."""
    probe = copy.deepcopy(model)
    (last,) = (node for node in probe.graph.node if OUTPUT_NAME in node.output)
    if last.op_type != "Softmax":
        raise ParityError(f"the graph ends in {last.op_type}, not in Softmax")
    last.op_type = "LogSoftmax"
    return _loaded(probe, device, tf32=tf32)


def _loaded(model: onnx.ModelProto, device: str, *, tf32: bool) -> Session:
    """Load the model for one check. A GPU pads every batch to the largest, since it is slow to prepare each size."""
    return Session(model.SerializeToString(), device, tf32=tf32, buckets=BATCHES[-1:])
