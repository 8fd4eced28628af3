"""Predicting with a run's own network, so that it can be used and measured without an export."""

from pathlib import Path

import numpy as np
import torch

from kcnn.errors import KcnnError
from kcnn.hardware import check_device
from kcnn.metadata import OUTPUT_NAME
from kcnn.trainer import devices
from kcnn.trainer.metadata import metadata_of
from kcnn.trainer.runs.run import Run


class Predictor:
    """A run folder's network, with the interface that an exported model's `Session` has."""

    def __init__(self, folder: Path, device: str = "auto", threads: int | None = None) -> None:
        check_device(device, threads)
        if threads is not None:
            torch.set_num_threads(threads)
        self.run = Run.open(folder)
        self.network = self.run.network().to(_device(device))
        self.metadata = metadata_of(self.run, float(self.network.temperature))
        self.output_shapes: dict[str, tuple[int, ...]] = {OUTPUT_NAME: (len(self.run.labels),)}

    def outputs(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Return the class probabilities of images [batch, H, W, C], under the exported model's output name."""
        return {OUTPUT_NAME: self.network.logits_of(images).softmax(1).numpy()}


def _device(name: str) -> torch.device:
    """Return the device for a --device value, which may number a GPU, as in `cuda:1`."""
    kind, _, index = name.partition(":")
    device = devices.choose_device(kind)
    if not index or device.type == "cpu":
        return device
    if int(index) >= torch.cuda.device_count():
        raise KcnnError(f"--device {name}: the GPUs here are numbered 0 to {torch.cuda.device_count() - 1}.")
    return torch.device("cuda", int(index))
