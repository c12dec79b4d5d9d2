"""Identifies nodes one by one, so that a graph is recognized after it has gained or lost some."""

import numpy as np
import pandas as pd
import scipy.sparse

from deep_gcns_tf.io.graphs.graph import Graph


def _hash_rows(graph: Graph) -> np.ndarray:
    """Returns a hash of each node's features that does not depend on the order of named columns."""
    names = graph.columns.names or map(str, range(graph.features.shape[1]))
    multipliers = pd.util.hash_array(np.array(list(names), object)) | np.uint64(1)
    table = graph.features.astype(np.float32)
    if isinstance(table, np.ndarray):
        return np.einsum("nf,f->n", table.view(np.uint32), multipliers)
    table = scipy.sparse.csr_array(table)
    table.data = table.data.view(np.uint32).astype(np.uint64)
    return table @ multipliers


def identify_nodes(graph: Graph, is_selected: np.ndarray, max_count: int) -> dict[str, str]:
    """Returns the ids of up to `max_count` selected nodes, by a digest of their id and features.

    It omits nodes whose features are repeated, since another graph could match those by chance.
    The lowest digests are retained, so that two versions of a graph retain the same nodes.
    """
    hashes = _hash_rows(graph)
    indices = np.flatnonzero(is_selected & ~pd.Index(hashes).duplicated(keep=False))
    node_ids = (indices if graph.node_ids is None else graph.node_ids[indices]).astype(str)
    digests = hashes[indices] ^ pd.util.hash_array(node_ids.astype(object))
    return {f"node {digests[i]:x}": str(node_ids[i]) for i in np.argsort(digests)[:max_count]}
