"""Time exported graphs, and predict how long networks will take before they are trained."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from kcnn.export.graph import build
from kcnn.export.unfamiliar import with_mock_check
from kcnn.images import load_image
from kcnn.images.sources import Source, in_memory
from kcnn.metadata import Metadata
from kcnn.recipe import Recipe
from kcnn.runtime import Session
from kcnn.timing import Stages, clock_for, interleave, stages
from kcnn.trainer import devices
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.inspector import network_for

TIMED_IMAGES = 30


def time_models(
    models: Mapping[str, onnx.ModelProto], images: NDArray[np.uint8], device: str, count: int = TIMED_IMAGES
) -> dict[str, float]:
    """Return each model's median milliseconds for one preprocessed image on one thread, over `count` runs."""
    contenders = {
        name: {"model": Session(model.SerializeToString(), device, threads=1, buckets=[1]).run}
        for name, model in models.items()
    }
    return _median_ms(contenders, [images[None, i % len(images)] for i in range(count)], device)


def milliseconds(
    networks: Sequence[Architecture], recipe: Recipe, labels: tuple[str, ...], sources: Sequence[Source]
) -> dict[str, float]:
    """Return each network's median time on one CPU thread, from a file's bytes or a decoded frame to a prediction.

    The time includes the check for unfamiliar images, which export adds by default. Export may find a faster form.
    """
    contenders, inputs = {}, [in_memory(source) for source in sources]
    for architecture in networks:
        with devices.seeded(0):
            network = network_for(architecture, len(labels)).eval()
        resized = replace(recipe, height=architecture.height, width=architecture.width, channels=architecture.channels)
        model = with_mock_check(build(network, "folded"), network, load_image(inputs[0], resized)[None])
        onnx.helper.set_model_props(model, Metadata(labels, resized).to_props())
        contenders[str(architecture)] = stages(Session(model.SerializeToString(), "cpu", threads=1))
    return _median_ms(contenders, inputs, "cpu")


def _median_ms(contenders: Mapping[str, Stages], inputs: Sequence[Any], device: str) -> dict[str, float]:
    """Time the contenders in turns. A GPU is timed by the wall clock, because a thread's clock omits the wait."""
    timings = interleave(contenders, inputs, clock_for(device))
    return {name: timing["total"]["median_ms"] for name, timing in timings.items()}
