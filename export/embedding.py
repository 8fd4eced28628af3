"""The optional output `embedding`, which holds the features φ that the head classifies."""

from dataclasses import replace

from kcnn.export.builder import Builder
from kcnn.export.tensors import Graph, NamedTensor
from kcnn.metadata import EMBEDDING
from kcnn.trainer.networks.network import Network


def with_embedding(graph: Graph, network: Network) -> Graph:
    """Return `graph` with the network's features as a further output, in float32 and without padding channels."""
    g = Builder(EMBEDDING)
    phi = g.op("Slice", g.to_float(graph.features.name), [0], [network.q], [1])
    if not graph.traced:  # A built graph has the features' scale folded into the head's weights.
        phi = g.op("Mul", phi, network.body.feature_scale)
    return replace(graph, model=g.extend(graph.model, EMBEDDING, NamedTensor(phi, network.q)))
