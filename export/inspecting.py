"""Export's steps for a run with `--good`: its limit, the nodes of its map, and images with defects to check on."""

import copy
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import numpy_helper

from kcnn.errors import KcnnError
from kcnn.evidence import fewest_images
from kcnn.export.builder import Builder
from kcnn.export.chain import Array, Chain
from kcnn.export.tensors import Graph, NamedTensor
from kcnn.metadata import DEFECT_MAP, Metadata
from kcnn.runtime import Session
from kcnn.text import counted
from kcnn.trainer.head import calibration
from kcnn.trainer.judging.inspecting import move_limit
from kcnn.trainer.loop import marks
from kcnn.trainer.loop.randomness import Draws
from kcnn.trainer.metadata import answers_of
from kcnn.trainer.networks.inspector import KIND_CAP, MARKS_SCALE, SLOPE, Inspector
from kcnn.trainer.runs.run import Run

SCOPE = "map"
"""The nodes whose names start with this stay in float32. A squared distance would overflow fp16."""
FEWEST_COMPARED = 8


def with_false_rejects(network: Inspector, run: Run, metadata: Metadata, share: float) -> Metadata:
    """Move the network's limit, in place, so that it rejects this `share` of new good parts. Return its metadata."""
    if not 0 < share <= 0.5:
        raise KcnnError(f"--false-rejects is {share}. Give a share over 0 and up to 0.5, such as 0.02 for 2%.")
    answers, suspects = answers_of(run), run.metrics["inspection"]["suspects"]
    assert answers
    if (count := int(np.isin(answers.targets, network.good).sum())) < (needed := fewest_images(1 - share)):
        besides = f" (leaving out {suspects} that may show a defect)" * bool(suspects)
        raise KcnnError(
            f"The run was measured on {counted(count, 'good image')}{besides}, too few to show that only "
            f"{100 * share:.10g}% of good parts are rejected. That takes at least {needed:,}. Train again with more, "
            f"or export with --false-rejects {np.ceil(1000 / (count + 1)) / 1000:g} or more."
        )
    moved = replace(answers, margins=answers.margins + move_limit(network, answers, share))
    return replace(metadata, evidence=calibration.evidence(moved, 1.0), false_rejects=float(share))


def marked_copies(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return a copy of each image, with defects drawn on it as in training."""
    copies = []
    for start in range(0, len(images), marks.PATTERN - 1):  # The first image of each pattern gets no marks.
        batch = torch.tensor(images[np.arange(start - 1, start - 1 + marks.PATTERN) % len(images)])
        draws = Draws.of(0, torch.tensor(start), marks.PATTERN, marks.NUMBERS)
        marked = marks.with_marks(batch.permute(0, 3, 1, 2).float().contiguous(), draws)[0]
        copies.append(marked[1:].permute(0, 2, 3, 1).round().byte().numpy())
    return np.concatenate(copies)[: len(images)]


def with_marked_copies(
    images: NDArray[np.uint8], targets: NDArray[np.int64]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the samples with a marked copy after each third one. A copy has the target -1.

    Good parts alone would give int8 ranges that clip a defect's features, and would test no graph on a defect.
    """
    places = np.arange(0, len(images), 3) + 1
    return np.insert(images, places, marked_copies(images[::3]), 0), np.insert(targets, places, -1)


def recentred(graph: Graph, network: Inspector, good: NDArray[np.uint8]) -> Graph:
    """Return an int8 graph with its map lowered by as much as rounding raises it, on the strangest `good` images.

    Rounding is noise, and a map's highest cell only gains from noise. On `aitex` the gain was a third of the good
    parts' deviation.
    """
    exact = network.maps_of(good).amax((1, 2)).numpy()
    rows, model = np.argsort(-exact)[: max(FEWEST_COMPARED, len(good) // 4)], copy.deepcopy(graph.model)
    rise = Session(model.SerializeToString(), "cpu").outputs(good[rows])[DEFECT_MAP].max((1, 2)) - exact[rows]
    last = [node for node in model.graph.node if node.op_type == "Conv" and node.name.startswith(f"{SCOPE}/")][-1]
    (bias,) = (each for each in model.graph.initializer if each.name == last.input[2])
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) - rise.mean(), bias.name))
    return replace(graph, model=model)


def inspection_head(
    g: Builder, network: Inspector, chain: Chain, compared: NamedTensor, last: NamedTensor, whole: str
) -> tuple[str, str]:
    """Add the nodes of `Inspector.defect_map` and `Inspector.margins`. Return the names of the logits and of the map.

    `whole` is the mean [batch, channels] of the layer `last`.
    """

    def padded(weight: Array, source: NamedTensor) -> Array:
        """Return `weight` [outputs, channels], with zeros for the channels that a form has added to `source`."""
        return np.pad(weight, [(0, 0), (0, source.width - weight.shape[1])])

    g.scope = SCOPE
    own = {name: value.double().numpy() for name, value in network.state_dict().items() if "body" not in name}
    grid = own["usual"].shape[1:]
    cells = g.reshape(last.name, last.width, grid[0] * grid[1])
    # ONNX Runtime would reorder the channels for a Conv, and pad its one filter to 16, which takes six times as long.
    weight = padded(MARKS_SCALE * own["marks.weight"][:, :, 0, 0], last)
    learnt = g.op("Add", g.reshape(g.op("MatMul", weight, cells), 1, *grid), own["marks.bias"])
    whitened = g.op("Conv", compared.name, padded(own["whitening"], compared)[:, :, None, None])
    offsets = g.op("Sub", whitened, own["usual"][None])
    distances = g.op("Sqrt", g.op("ReduceSum", g.op("Mul", offsets, offsets), [1]))
    measures = g.op("Sub", g.op("Concat", learnt, distances, axis=1), own["centres"][None, :, None, None])
    smoothing = SLOPE * network.smoothing.numpy() * own["scales"][:, None, None, None]
    both = g.op("Conv", measures, smoothing, np.full(2, -SLOPE * own["limit"]), group=2, pads=[1] * 4)
    defect_map = g.op("ReduceMax", both, [1], keepdims=0)

    flat, head, sides = g.op("Flatten", defect_map), chain.head[:, :, 0], (network.good, network.bad)
    parts, columns = [g.op("ReduceMax", flat, [1])], [np.isin(np.arange(len(head)), network.bad)[None]]
    for side in (side for side in sides if len(side) > 1):
        features = whole
        if side is network.bad:
            heights = g.op("Add", flat, [[SLOPE * own["limit"]]])
            cap = g.op("Max", g.op("Mul", g.op("ReduceMax", heights, [1]), [[0.5]]), [[SLOPE * KIND_CAP]])
            weights = g.reshape(g.op("Softmax", g.op("Min", heights, cap), axis=1), grid[0] * grid[1], 1)
            features = g.op("Flatten", g.op("MatMul", cells, weights))
        parts.append(g.op("LogSoftmax", g.op("Gemm", features, head[side], chain.head_bias[side], transB=1), axis=1))
        columns.append(np.eye(len(head), dtype=bool)[side])
    joined = g.op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
    logits = g.op("Gemm", joined, np.concatenate(columns).T * 1.0, np.zeros(len(head)), transB=1)
    return logits, g.op("Identity", defect_map)
