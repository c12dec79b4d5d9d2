"""Stores edges as plain arrays, which are faster to slice and concatenate than sparse matrices."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse


def build_adjacency_matrix(
    pairs: np.ndarray, num_nodes: int, weights: np.ndarray | None = None, directed: bool = False
) -> scipy.sparse.csr_array:
    """Sums duplicate (source, target) pairs, then symmetrizes by maximum unless `directed`."""
    weights = np.ones(len(pairs), np.float32) if weights is None else weights.astype(np.float32)
    matrix = scipy.sparse.csr_array((weights, (pairs[:, 1], pairs[:, 0])), (num_nodes, num_nodes))
    return matrix if directed else matrix.maximum(matrix.T)


class Edges(NamedTuple):
    """The entries of the adjacency, sorted by target and then by source."""

    edge_index: np.ndarray  # (E, 2): each one's target and source.
    weights: np.ndarray  # (E,)
    features: np.ndarray | None = None  # (E, F)

    @classmethod
    def from_pairs(
        cls,
        pairs: np.ndarray,
        num_nodes: int,
        weights: np.ndarray | None = None,
        directed: bool = False,
    ) -> Self:
        """Builds the entries of `build_adjacency_matrix`."""
        entries = build_adjacency_matrix(pairs, num_nodes, weights, directed).tocoo()
        return cls(np.stack([entries.row, entries.col], axis=1, dtype=np.int64), entries.data)

    @classmethod
    def from_features(
        cls, pairs: np.ndarray, num_nodes: int, features: np.ndarray, directed: bool
    ) -> Self:
        """Creates one edge per pair and, unless `directed`, adds each missing reverse edge."""
        indices = pairs[:, ::-1].astype(np.int64)
        if not directed:
            is_one_way = ~np.isin(indices @ [1, num_nodes], indices @ [num_nodes, 1])
            indices = np.concatenate([indices, indices[is_one_way, ::-1]])
            features = np.concatenate([features, features[is_one_way]])
        edges = cls(indices, np.ones(len(indices), np.float32), features)
        return edges.reindex_nodes(np.arange(num_nodes))

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        features = None if self.features is None else self.features[rows]
        return type(self)(self.edge_index[rows], self.weights[rows], features)

    def reindex_nodes(self, new_indices: np.ndarray) -> Self:
        """Maps node i to `new_indices[i]`, and sorts the edges again."""
        indices = new_indices[self.edge_index]
        order = np.argsort(indices @ [len(new_indices), 1], kind="stable")
        return self._replace(edge_index=indices).select_rows(order)

    def compute_degree_features(self, num_nodes: int) -> np.ndarray:
        """Computes default node features: a constant 1, and log(1 + weighted in-degree)."""
        degrees = np.bincount(self.edge_index[:, 0], self.weights, num_nodes).astype(np.float32)
        return np.stack([np.ones_like(degrees), np.log1p(degrees)], axis=1)
