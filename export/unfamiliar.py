"""Add the output `unfamiliarity`, which is over 1 for an image that lies too far from the training images.

The check is fitted to the finished graph, so it allows for whatever int8 or fp16 does to the features.
"""

import copy
import logging
import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import onnx
from scipy.ndimage import gaussian_filter

from kcnn.export.builder import Builder
from kcnn.export.distance import FOLDS, WEIGHTS, Distance, ImageFeatures, Indices, calibrated_weights
from kcnn.export.inspecting import marked_copies
from kcnn.export.summary import Images, summarise
from kcnn.export.tensors import Graph, NamedTensor
from kcnn.metadata import EMBEDDING, OUTPUT_NAME, UNFAMILIARITY
from kcnn.rejecting import FEWEST_FAMILIAR, false_alarms
from kcnn.runtime import Session
from kcnn.text import counted
from kcnn.trainer.augment import AUGMENTATIONS
from kcnn.trainer.networks.network import Network
from kcnn.trainer.runs.run import Run

RANKS = 8, 64
"""The check keeps at least and at most this many directions of the last features."""
WEIGHTS_SHARE = 0.2
"""Within `RANKS`, the kept directions may add this share to the number of the network's weights."""
LIGHT = AUGMENTATIONS["light"].contrast
"""A --good model's check allows as large a change of light as its training does, as the logarithm of the gain."""
NOISE = 2.0
"""A --good model's check allows noise with a standard deviation of up to this many grey levels."""
MANY_FOREIGN = 0.2
"""Export warns if over this share of the unlabelled images is unlike the labelled ones."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReferenceImages:
    """The distinct images that a run keeps, to which the check is fitted. The labelled images come first."""

    images: Images
    targets: Indices
    """These are the classes of the labelled images."""
    groups: Indices

    @classmethod
    def of(cls, run: Run) -> Self:
        """Read the run's labelled and unlabelled sample images, and drop exact copies and a --good run's defects."""
        kept, (labelled, targets) = run.read("samples"), run.samples()
        images = np.concatenate([labelled, kept["unlabelled"].numpy()]) if "unlabelled" in kept else labelled
        groups = kept["units"].numpy() if "units" in kept else np.arange(len(images))
        rows = np.sort(list({image.tobytes(): row for row, image in reversed(list(enumerate(images)))}.values()))
        if good := run.architecture.good:
            rows = np.setdiff1d(rows, np.flatnonzero(~np.isin(targets, good)))
        return cls(images[rows], targets[rows[rows < len(targets)]], groups[rows])

    def shortage(self) -> str | None:
        """Return a message if there are too few images to fit the check to, and otherwise None."""
        if len(self.images) >= FEWEST_FAMILIAR and len(self.targets) >= FOLDS:
            return None
        return (
            f"The check for unfamiliar images needs {FEWEST_FAMILIAR} different ones, and this run keeps "
            f"{len(self.images)}. {FOLDS} need a label, and {len(self.targets)} have one. Train again with more."
        )


def with_unfamiliarity(
    graph: Graph, network: Network, reference: ReferenceImages, false_rejects: float | None = None
) -> tuple[Graph, dict[str, Any]]:
    """Return `graph` with the check fitted to `reference`, and the counts of images that were used and left out.

    A model with a target for its `false_rejects` gives the check a small part of them. Its check also learns parts with
    drawn defects, so that a part with a real one is rejected as a defect, and not as unfamiliar. Those parts are in
    slightly other light, or else a background that is pure white in every training image would have to stay so.
    """
    g = Builder(UNFAMILIARITY)
    early, late = summarise(g, graph, network, reference.images), g.to_float(graph.features.name)
    rank = _rank(graph, network)
    measured, labelled = _measure(g, graph, early, late, reference), len(reference.targets)
    if false_rejects:  # The unlabelled images that the model rejects must not become familiar.
        measured = measured[np.flatnonzero(np.isin(measured.classes, network.architecture.good))]
    used = without_foreign(measured, labelled, rank)
    counts = {"images": len(used), "left_out": len(reference.images) - len(used)}
    if false_rejects:
        copies = _in_other_light(marked_copies(reference.images[:labelled]))
        drawn = replace(reference, images=copies, groups=reference.groups[:labelled])
        used = used.joined(_measure(g, graph, early, late, drawn))
    weights = calibrated_weights(used, rank, false_rejects and false_alarms(false_rejects), labelled)
    score = Distance.fit(used, rank).add_nodes(g, early.name, late, weights)
    return replace(graph, model=g.extend(graph.model, UNFAMILIARITY, score)), counts


def with_mock_check(graph: Graph, network: Network, images: Images) -> onnx.ModelProto:
    """Return the model with a check that is fitted to noise. It has a real check's nodes, so it takes as long."""
    g, random = Builder(UNFAMILIARITY), np.random.default_rng(0)
    early, late = summarise(g, graph, network, images), g.to_float(graph.features.name)
    rank, classes = _rank(graph, network), network.beta.out_features
    rows = np.arange(2 * (classes + rank))
    summaries, degraded, features = (random.normal(size=(len(rows), t.width)) for t in (early, early, graph.features))
    distance = Distance.fit(ImageFeatures(summaries, degraded, features, rows % classes, rows), rank)
    return g.extend(graph.model, UNFAMILIARITY, distance.add_nodes(g, early.name, late, WEIGHTS))


def _measure(g: Builder, graph: Graph, early: NamedTensor, late: str, reference: ReferenceImages) -> ImageFeatures:
    """Run the graph on each reference image and a degraded copy, and collect the tensors `early` and `late`.

    `g` holds the nodes that compute both tensors, and is not changed. An unlabelled image gets its predicted class.
    """
    g, width, random = copy.deepcopy(g), early.width, np.random.default_rng(0)
    both = NamedTensor(g.op("Concat", early.name, late, axis=1), width + graph.features.width)
    probe = Session(g.extend(graph.model, EMBEDDING, both).SerializeToString(), "cpu")
    pairs = [probe.outputs(np.stack([image, _degraded(image, random)])) for image in reference.images]
    original, degraded = np.array([pair[EMBEDDING] for pair in pairs], np.float64).swapaxes(0, 1)
    classes = np.array([pair[OUTPUT_NAME][0].argmax() for pair in pairs])
    classes[: len(reference.targets)] = reference.targets
    return ImageFeatures(original[:, :width], degraded[:, :width], original[:, width:], classes, reference.groups)


def _rank(graph: Graph, network: Network) -> int:
    """Return how many directions of the last features the check keeps."""
    size = sum(weights.numel() for weights in network.parameters())
    return int(np.clip(WEIGHTS_SHARE * size / graph.features.width, *RANKS))


def without_foreign(images: ImageFeatures, labelled: int, rank: int) -> ImageFeatures:
    """Return the first `labelled` images, and those of the others that a check fitted to the labelled ones passes.

    Nobody has vouched for an unlabelled image. Ten foreign ones would be enough to make their whole kind familiar.
    """
    own, pool = images[:labelled], images[labelled:]
    familiar = Distance.fit(own, rank).score(pool, calibrated_weights(own, rank)) <= 1
    if (far := int((~familiar).sum())) > MANY_FOREIGN * len(pool):
        log.warning(
            "%d of the run's %s are unlike the labelled ones, and the model may call such images unfamiliar. "
            "If they belong, label some of them and train again.",
            far,
            counted(len(pool), "unlabelled sample"),
        )
    return images[np.r_[:labelled, labelled + np.flatnonzero(familiar)]]


def _in_other_light(images: Images) -> Images:
    """Return the images, each a little darker or lighter, and with a little noise."""
    random = np.random.default_rng(0)
    gains, noise = np.exp(random.uniform(-LIGHT, LIGHT, len(images))), random.uniform(0, NOISE, len(images))
    changed = (
        image * gain + random.normal(0, spread, (*image.shape[:2], 1))
        for image, gain, spread in zip(images, gains, noise, strict=True)
    )
    return np.stack([image.round().clip(0, 255).astype(np.uint8) for image in changed])


def _degraded(image: Images, random: np.random.Generator) -> Images:
    """Return a copy of `image` with random losses of sharpness, colour and contrast, and a random change of light."""
    x = image.astype(np.float64)
    blurred = gaussian_filter(x, (1.2, 1.2, 0))
    x = blurred + (x - blurred) * max(0, random.uniform(-0.3, 1.3))
    grey = x.mean(2, keepdims=True)
    x = grey + (x - grey) * random.uniform(0, 1.2)
    mean = x.mean((0, 1))
    x = mean + (x - mean) * math.exp(random.uniform(-1.5, 0.3))
    x = x + random.uniform(-50, 50) + random.normal(0, 10, len(mean))
    return np.asarray(x.round().clip(0, 255), np.uint8)
