"""Operations on the concatenated labels of all graphs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from deep_gcns_tf.datasets.schema import resolve_class_names
from deep_gcns_tf.datasets.selection import RandomOrder
from deep_gcns_tf.io.graphs.graph import UNLABELED, Graph
from deep_gcns_tf.utils.constants import IGNORED


def encode_labels(
    graphs: Sequence[Graph], class_names: Sequence[str] | None, source: str
) -> tuple[list[str], np.ndarray]:
    """Returns the class names, and the concatenated labels as class ids."""
    labels = np.concatenate([graph.labels for graph in graphs], dtype=object)
    unique_labels = set(pd.unique(labels.ravel())) - {UNLABELED}
    names = resolve_class_names(unique_labels, class_names, source)
    return names, pd.Index(names).get_indexer(labels.ravel()).reshape(labels.shape).astype(np.int32)


def sample_labels(
    labels: np.ndarray, order: RandomOrder, fraction: float, max_count: int | None
) -> np.ndarray:
    """Returns a mask of a `fraction` of each class's labels: from one up to `max_count`."""
    has_names = order.names is not None and order.count == len(labels)  # Mesh vertices have none.
    rng = np.random.default_rng([order.seed, 1])
    mask, labeled = np.zeros(len(labels), bool), np.flatnonzero(labels != IGNORED)
    for indices in pd.Series(labeled).groupby(labels[labeled]).indices.values():
        rows = labeled[indices]
        rows = rows[order.ranks[rows].argsort()] if has_names else rng.permutation(rows)
        count = max(round(fraction * len(rows)), 1)
        mask[rows[: min(count, max_count or count)]] = True
    return mask


def group_labels_by_graph(
    label_counts: Sequence[int], labels: np.ndarray, in_split: np.ndarray
) -> dict[int, np.ndarray]:
    """Returns a split's labels by graph index, for the graphs that have any."""
    labels = labels.copy()
    labels[~in_split] = IGNORED
    ends, graph_ids = np.cumsum(label_counts), np.repeat(np.arange(len(label_counts)), label_counts)
    labeled_graphs = np.unique(graph_ids[np.nonzero(labels != IGNORED)[0]]).tolist()
    return {i: labels[ends[i] - label_counts[i] : ends[i]] for i in labeled_graphs}
