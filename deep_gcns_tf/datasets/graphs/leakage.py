"""Removes the feature columns that are a copy of the labels or of the split."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.graphs.graph import UNLABELED, ColumnMetadata, Graph
from deep_gcns_tf.utils.logging import log

MIN_EVIDENCE_ROWS = 10  # With fewer rows outside the largest group, a match may be chance.


def _collect_features(graphs: Sequence[Graph]) -> np.ndarray:
    """Returns a row for each label row. A feature that varies within a whole graph is NaN."""
    if len(graphs) == 1 and len(graphs[0].labels) == graphs[0].num_nodes:
        return np.asarray(graphs[0].features)
    table = np.concatenate([graph.features for graph in graphs])
    starts = np.cumsum([0, *(graph.num_nodes for graph in graphs[:-1])])
    minima, maxima = np.minimum.reduceat(table, starts), np.maximum.reduceat(table, starts)
    return np.where(minima == maxima, minima, np.nan)


def _iterate_targets(graphs: Sequence[Graph]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the description and the values of each column that no feature may copy."""
    labels = np.concatenate([graph.labels for graph in graphs], dtype=object)
    for column in labels.reshape(len(labels), -1).T:
        yield "the labels", column
    if graphs[0].splits is not None:
        yield "the split", np.concatenate([graph.splits for graph in graphs])


def _is_copy(values: np.ndarray, groups: np.ndarray, first_rows: np.ndarray) -> bool:
    """Returns whether `values` renames `groups`, or is the indicator of one of them."""
    value_by_group = values[first_rows]
    if not np.array_equal(value_by_group[groups], values):
        return False
    _, group_counts = np.unique(value_by_group, return_counts=True)
    _, row_counts = np.unique(values, return_counts=True)
    is_indicator = len(group_counts) == 2 and group_counts.min() == 1
    has_evidence = len(values) - max(row_counts.max(), len(first_rows)) >= MIN_EVIDENCE_ROWS
    return bool((group_counts.max() == 1 or is_indicator) and has_evidence)


def _find_leaks(graphs: Sequence[Graph], names: Sequence[str]) -> dict[str, str]:
    """Returns what each feature copies, for those that copy the labels or the split."""
    features = _collect_features(graphs)
    leaks: dict[str, str] = {}
    for description, targets in _iterate_targets(graphs):
        rows = np.flatnonzero(targets != UNLABELED)
        groups, _ = pd.factorize(targets[rows])
        _, first_rows = np.unique(groups, return_index=True)
        for index, name in enumerate(names if len(rows) else []):
            if _is_copy(features[rows, index], groups, first_rows):
                leaks.setdefault(name, description)
    return leaks


def remove_leaking_features(graphs: list[Graph], source: object) -> list[Graph]:
    """Returns `graphs` without named features such as `label_id` or `is_test`, and reports them."""
    names, categorical_indices = graphs[0].columns
    if not names or not (leaks := _find_leaks(graphs, names)):
        return graphs
    causes = ", and ".join(f"`{name}` is a copy of {leaks[name]}" for name in leaks)
    if len(leaks) == len(names):
        raise InputError(
            f"{source} has no usable feature: {causes}. Remove that, or list it in "
            "Graphs.feature_columns."
        )
    log.warning(f"{source}: {causes}. Such a column is a feature only in Graphs.feature_columns.")
    indices = [index for index, name in enumerate(names) if name not in leaks]
    columns = ColumnMetadata(
        [names[index] for index in indices],
        [new for new, old in enumerate(indices) if old in categorical_indices],
    )
    return [
        dataclasses.replace(graph, features=graph.features[:, indices], columns=columns)
        for graph in graphs
    ]
