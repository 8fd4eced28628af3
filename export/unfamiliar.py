"""The output `unfamiliarity`: how far an image lies from those that the network was trained on. Over 1 is too far.

It is fitted to the finished graph, so it allows for whatever int8 or fp16 does to the features.
"""

import copy
import logging
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
from scipy.ndimage import gaussian_filter
from scipy.stats import betabinom

from kcnn.export.builder import Builder
from kcnn.export.distance import WEIGHTS, Described, Distance, Indices, alarm_rank, unit_weights
from kcnn.export.embedding import head_input
from kcnn.export.summary import Images, summarise
from kcnn.metadata import EMBEDDING, OUTPUT_NAME, UNFAMILIARITY
from kcnn.runtime import Session
from kcnn.text import counted
from kcnn.trainer.networks.network import Network
from kcnn.trainer.runs.run import Run

FEWEST_IMAGES = 20
"""With n images, a new one of their kind is the farthest with a chance of 1 in n + 1."""
RANKS = 8, 64
WEIGHTS_SHARE = 0.2
"""The directions that are kept of the last features may add this share to the network's weights."""
FAR = 1.5
"""A network draws its labelled images closer to their class than any others, so those others get this much room."""
SURPRISE = 0.001
"""Unlabelled images are taken to include foreign ones if a pool of the labelled kind would so rarely look like them."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Familiar:
    """The images that a run keeps, each once, with the labelled ones first."""

    images: Images
    targets: Indices
    """Of the labelled ones."""
    units: Indices

    @classmethod
    def of(cls, run: Run) -> Self:
        kept, (labelled, targets) = run.read("samples"), run.samples()
        images = np.concatenate([labelled, kept["unlabelled"].numpy()]) if "unlabelled" in kept else labelled
        units = kept["units"].numpy() if "units" in kept else np.arange(len(images))
        rows = np.sort(list({image.tobytes(): row for row, image in reversed(list(enumerate(images)))}.values()))
        return cls(images[rows], targets[rows[rows < len(targets)]], units[rows])

    def shortage(self) -> str | None:
        """Why no check can be fitted to them."""
        if len(self.images) >= FEWEST_IMAGES:
            return None
        return (
            f"The check for unfamiliar images needs {FEWEST_IMAGES} different ones, and this run keeps "
            f"{len(self.images)}. Train again with more. They need no labels."
        )


def with_unfamiliarity(
    model: onnx.ModelProto, network: Network, familiar: Familiar
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """`model` with the check, and a record of what it was fitted to."""
    images, labelled, g = familiar.images, len(familiar.targets), Builder(UNFAMILIARITY)
    (early, width), (late, count) = summarise(g, model, network, images), head_input(g, model)
    both = copy.deepcopy(g)
    both.op("Concat", early, late, axis=1)
    probe = Session(both.extend(model, EMBEDDING, width + count).SerializeToString(), "cpu")
    random = np.random.default_rng(0)
    pairs = [probe.outputs(np.stack([image, _dulled(image, random)])) for image in images]
    own, dull = np.array([pair[EMBEDDING] for pair in pairs], np.float64).swapaxes(0, 1)
    classes = np.array([pair[OUTPUT_NAME][0].argmax() for pair in pairs])
    classes[:labelled] = familiar.targets

    rank = _rank(network, count)
    described = Described(own[:, :width], dull[:, :width], own[:, width:], classes, familiar.units)
    described = trusted(described, labelled, rank)
    Distance.fit(described, rank).write(g, early, late, unit_weights(described, rank))
    return g.extend(model, UNFAMILIARITY, 1), {"images": len(described), "left_out": len(images) - len(described)}


def with_mock_check(model: onnx.ModelProto, network: Network, images: Images) -> onnx.ModelProto:
    """`model` with a check that is fitted to noise. It has the nodes and shapes of a real one, so it takes as long."""
    g, random = Builder(UNFAMILIARITY), np.random.default_rng(0)
    (early, width), (late, count) = summarise(g, model, network, images), head_input(g, model)
    rank, classes = _rank(network, count), network.beta.out_features
    rows = np.arange(2 * (classes + rank))
    own, dull, last = (random.normal(size=(len(rows), size)) for size in (width, width, count))
    Distance.fit(Described(own, dull, last, rows % classes, rows), rank).write(g, early, late, WEIGHTS)
    return g.extend(model, UNFAMILIARITY, 1)


def _rank(network: Network, features: int) -> int:
    size = sum(weights.numel() for weights in network.parameters())
    return int(np.clip(WEIGHTS_SHARE * size / features, *RANKS))


def trusted(images: Described, labelled: int, rank: int) -> Described:
    """All the images, or only the first `labelled` if many of the others are unlike those."""
    own, pool = images[:labelled], images[labelled:]
    if labelled < FEWEST_IMAGES or not len(pool):
        return images
    far = int((Distance.fit(own, rank).of(pool, unit_weights(own, rank)) > FAR).sum())
    limit = alarm_rank(labelled, len(np.unique(own.units)))
    # The share of a distribution that lies beyond an order statistic has a beta distribution.
    if betabinom.sf(far - 1, len(pool), labelled + 1 - limit, limit) >= SURPRISE:
        return images
    log.warning(
        "%d of the run's %s are unlike the labelled ones, so only the labelled ones count as familiar. "
        "If the others belong, label some of them and train again.",
        far,
        counted(len(pool), "unlabelled sample"),
    )
    return own  # Any foreign images that stayed would make the rest of their kind familiar.


def _dulled(image: Images, random: np.random.Generator) -> Images:
    """With less sharpness, colour and contrast, by random amounts, and in another light."""
    x = image.astype(np.float64)
    blurred = gaussian_filter(x, (1.2, 1.2, 0))
    x = blurred + (x - blurred) * max(0, random.uniform(-0.3, 1.3))
    grey = x.mean(2, keepdims=True)
    x = grey + (x - grey) * random.uniform(0, 1.2)
    mean = x.mean((0, 1))
    x = (
        mean
        + (x - mean) * math.exp(random.uniform(-1.5, 0.3))
        + random.uniform(-50, 50)
        + random.normal(0, 10, len(mean))
    )
    return np.asarray(x.round().clip(0, 255), np.uint8)
