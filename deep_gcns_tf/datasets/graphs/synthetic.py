"""Synthetic graphs, which need no download."""

import numpy as np
import scipy.spatial

from deep_gcns_tf.io.graphs.edges import Edges
from deep_gcns_tf.io.graphs.graph import Graph


def generate_communities(size: int = 1500, count: int = 5) -> Graph:
    """Returns a graph with mostly intra-community edges, and features too noisy to use alone."""
    rng = np.random.default_rng(0)
    community = np.arange(size) % count
    sources = rng.integers(size, size=4 * size)
    internal = rng.integers(size // count, size=len(sources)) * count + community[sources]
    is_internal = rng.random(len(sources)) < 0.8
    targets = np.where(is_internal, internal, rng.integers(size, size=len(sources)))
    features = rng.normal(0, 0.3, (count, 16))[community] + rng.normal(size=(size, 16))
    edges = Edges.from_pairs(np.stack([sources, targets], axis=1), size)
    return Graph("communities", features, edges, np.char.add("community_", community.astype(str)))


def _generate_edges(family: str, size: int, rng: np.random.Generator) -> np.ndarray:
    """Returns about 2 edges per node in every family, so that density does not leak the class."""
    nodes = np.repeat(np.arange(size), 2)
    if family == "ring":
        shortcuts = rng.random(2 * size) < 0.1
        next_two = (nodes + np.tile([1, 2], size)) % size
        targets = np.where(shortcuts, rng.integers(size, size=2 * size), next_two)
    elif family == "hubs":
        targets = (nodes * rng.random(2 * size) ** 3).astype(int)
    elif family == "spatial":
        distances = scipy.spatial.distance.pdist(rng.random((size, 2)))
        return np.transpose(np.triu_indices(size, 1))[np.argsort(distances)[: 2 * size]]
    else:
        nodes, targets = rng.integers(size, size=(2, 2 * size))
    return np.unique(np.stack([nodes, targets], axis=1)[nodes != targets], axis=0)


def generate_families(count: int = 800) -> list[Graph]:
    """Returns graphs of 30 to 80 nodes, labeled by the random model that generated them."""
    rng, graphs = np.random.default_rng(0), []
    for i in range(count):
        family, size = ["ring", "hubs", "spatial", "random"][i % 4], int(rng.integers(30, 80))
        edges = Edges.from_pairs(_generate_edges(family, size, rng), size)
        features = edges.compute_degree_features(size)
        graphs.append(Graph(f"graph_{i}", features, edges, np.array([family])))
    return graphs
