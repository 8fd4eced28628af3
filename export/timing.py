"""How long networks would take once exported, before they are trained."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from kcnn.export.graph import build
from kcnn.export.traced import trace
from kcnn.export.unfamiliar import with_mock_check
from kcnn.images import load_image
from kcnn.images.sources import Source, in_memory
from kcnn.metadata import Metadata
from kcnn.recipe import Recipe
from kcnn.runtime import Session
from kcnn.timing import OWN_CLOCK, interleave, stages
from kcnn.trainer import devices
from kcnn.trainer.networks.architecture import Architecture
from kcnn.trainer.networks.network import Network


def milliseconds(
    networks: Sequence[Architecture], recipe: Recipe, labels: tuple[str, ...], sources: Sequence[Source]
) -> dict[str, float]:
    """The median time of each on one thread, from a file's bytes or a decoded frame to its prediction.

    It includes the check for unfamiliar images, which export adds by default. Export may find a slightly faster form.
    """
    contenders, inputs = {}, [in_memory(source) for source in sources]
    for each in networks:
        with devices.seeded(0):
            network = Network(each, len(labels)).eval()
        model = build(network, "folded") if network.body.fused() else trace(network)
        own = replace(recipe, height=each.height, width=each.width, channels=each.channels)
        model = with_mock_check(model, network, np.array([load_image(inputs[0], own)]))
        onnx.helper.set_model_props(model, Metadata(labels, own, None).to_props())
        contenders[str(each)] = stages(Session(model.SerializeToString(), "cpu", threads=1))
    timings = interleave(contenders, inputs, OWN_CLOCK)
    return {name: timing["total"]["median_ms"] for name, timing in timings.items()}
