"""The gate: no graph is written unless ONNX Runtime gives PyTorch's answers with it."""

import copy

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

from kcnn.errors import KcnnError
from kcnn.trainer.network import Network


class ParityError(KcnnError):
    """An exported graph that does not give the trained network's answers."""


def check(model: onnx.ModelProto, network: Network, images: NDArray[np.uint8]) -> float:
    images = np.concatenate([images[:22], 255 - images[:2]])
    with torch.no_grad():
        expected = (
            (network.beta(network.features(torch.from_numpy(images))) / network.temperature).log_softmax(1).numpy()
        )
    probe = copy.deepcopy(model)
    probe.graph.node[-1].op_type = "LogSoftmax"
    session = onnxruntime.InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    found = np.concatenate([session.run(None, {"image": b})[0] for b in np.split(images, [1, 3]) if len(b)])
    error = float(np.abs(found - expected).max())
    if not error <= 1e-3 * np.ptp(expected, axis=0).max() + 1e-6 * np.abs(expected).max():
        raise ParityError(f"ONNX Runtime's log-probabilities differ from PyTorch's by {error:.2g}.")
    return error
