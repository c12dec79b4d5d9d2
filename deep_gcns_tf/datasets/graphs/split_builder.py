"""Assigns the labels of a `Graphs` source to splits, and fits its schema to the training split."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from deep_gcns_tf.datasets.graphs import splits
from deep_gcns_tf.datasets.graphs.encoding import Encoding
from deep_gcns_tf.datasets.graphs.labels import encode_labels, group_labels_by_graph, sample_labels
from deep_gcns_tf.datasets.graphs.partitions import PartitionedSplit, draw_training_partitioning
from deep_gcns_tf.datasets.graphs.settings import GraphSettings
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.datasets.selection import RandomOrder, Selection
from deep_gcns_tf.datasets.split import Split, count_class_ids
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.graphs.graph import Graph
from deep_gcns_tf.utils.constants import IGNORED, SPLIT_NAMES, SYNTHETIC, TEST, TRAIN


def build_splits(
    source: GraphSettings,
    graphs: Sequence[Graph],
    selection: Selection,
    split_names: Sequence[str],
    test_all: bool = False,
) -> dict[str, Split]:
    """Returns the named splits of `graphs`, encoded as the training split determines.

    With `test_all`, every label is in the test split.
    """
    if source.whole_graphs and source.draw_by == "name":
        graphs = sorted(graphs, key=lambda graph: graph.name)
    class_names, labels = encode_labels(graphs, source.class_names, selection.path)
    first, label_counts = graphs[0], [len(graph.labels) for graph in graphs]
    order = _make_random_order(source, graphs)
    if test_all:
        assigned_splits, rule = np.full(len(labels), TEST), "taking all of them"
    else:
        assigned_splits, rule = _assign_splits(source, graphs, selection, order)
        rule += f" (split index {source.split_index})" if first.split_count > 1 else ""
    if source.labels_per_class or source.label_share < 1:
        if labels.ndim > 1:
            raise InputError("LABELS_PER_CLASS and LABEL_SHARE need one label, not several.")
        is_training = assigned_splits == TRAIN
        candidates = np.where(is_training, labels, IGNORED)
        is_sampled = sample_labels(candidates, order, source.label_share, source.labels_per_class)
        labels[is_training & ~is_sampled] = IGNORED
    labels_by_split = {
        name: group_labels_by_graph(label_counts, labels, assigned_splits == name)
        for name in {*split_names, TRAIN}
    }

    training_indices = list(labels_by_split[TRAIN]) or range(len(graphs))
    schema = _fit_schema(source, graphs, training_indices, class_names)
    encoded = source.encode_graphs(graphs, schema)
    unit = "graphs" if source.whole_graphs else "nodes" if first.mesh is None else "vertices"
    origin = "synthetic graphs; " if selection.path == SYNTHETIC else ""
    protocol = f"{origin}the labeled test {unit}, by {rule}"

    split_by_name: dict[str, splits.GraphSplit] = {}
    single_graph = first if len(graphs) == 1 and not source.whole_graphs else None
    collate = functools.lru_cache(1)(source.collate_graphs)  # A single graph is every batch.
    for name in split_names:
        indices, targets = list(labels_by_split[name]), list(labels_by_split[name].values())
        if not indices and name in (TRAIN, TEST):
            raise InputError(f"The {name} split of {selection.path} has no labels. Add labels.")
        if not indices:
            continue
        raw = [graphs[i] for i in indices]
        if single_graph:
            digest = functools.partial(splits.hash_single_graph, first, targets[0], class_names)
        else:
            digest = functools.partial(splits.hash_graphs, raw)
        examples = [encoded[i] for i in indices]
        counts = np.apply_along_axis(
            count_class_ids, 0, labels[assigned_splits == name], len(class_names)
        ).T
        split_by_name[name] = splits.GraphSplit(
            examples, targets, schema, collate, digest, protocol, counts, single_graph, raw
        )
    trains_on_partitions = source.partitions > 1 and not source.whole_graphs
    if single_graph and (trains_on_partitions or source.evaluation_plan):
        return _partition_splits(source, encoded[0], split_by_name)
    if source.evaluation_plan or (trains_on_partitions and TRAIN in split_names):
        raise InputError(
            f"Partitions require a single graph, but {selection.path} has {len(graphs)}. Pass "
            "one graph, or train with PARTITIONS=1 and EVALUATION_PARTITIONS=None."
        )
    return dict(split_by_name)


def _partition_splits(
    source: GraphSettings, graph: Graph, split_by_name: dict[str, splits.GraphSplit]
) -> dict[str, Split]:
    """Returns the splits of a single encoded `graph`, each partitioned as `source` specifies."""
    plan = source.evaluation_plan
    for_training = [draw_training_partitioning(graph, source.partitions, seed=0, epoch=0)]
    for_evaluation = plan.draw_partitionings(graph) if plan else []
    result: dict[str, Split] = {}
    for name, split in split_by_name.items():
        split.protocol += f"; {plan or 'logits from the whole graph'}"
        partitionings = for_training if name == TRAIN else for_evaluation
        if partitionings and partitionings[0].count > 1:
            split = PartitionedSplit.from_split(split, partitionings, source.collate_graphs)
        result[name] = split
    return result


def _assign_splits(
    source: GraphSettings, graphs: Sequence[Graph], selection: Selection, order: RandomOrder
) -> tuple[np.ndarray, str]:
    """Returns the split of each label, and the rule. Patterns match a single graph's nodes."""
    first = graphs[0]
    predefined = None if first.splits is None else np.concatenate([g.splits for g in graphs])
    if len(graphs) == 1 and not source.whole_graphs and (selection.test or selection.validation):
        node_ids = range(first.num_nodes) if first.node_ids is None else first.node_ids
        return selection.assign_splits(list(map(str, node_ids)), 1, (), predefined)
    names, label_counts = [g.name for g in graphs], [len(g.labels) for g in graphs]
    directory_splits = SPLIT_NAMES if source.validation_folder else [TEST]
    return selection.assign_splits(names, label_counts, directory_splits, predefined, order)


def _fit_schema(
    source: GraphSettings,
    graphs: Sequence[Graph],
    training: Sequence[int],
    class_names: Sequence[str],
) -> Schema:
    """Returns the schema, with feature scales fitted to the graphs at indices `training`."""
    first, edges, tables = graphs[0], Encoding(), [graph.features for graph in graphs]
    if source.legacy_reader:
        tables = [table.astype(np.float32, copy=False) for table in tables]
    nodes = Encoding.fit(tables, training, first.columns, source.feature_scales, source.categories)
    if nodes.categories and source.normalize_features:
        raise InputError("Graphs.normalize_features must be False with categorical features.")
    has_computed_features = all(map(splits.has_computed_features, graphs))
    if not has_computed_features:  # Those have no units.
        nodes = nodes.fit_ranges([tables[index] for index in training])
    if first.num_edge_channels:
        tables = [graph.edges.features for graph in graphs]
        settings = source.edge_feature_scales, source.edge_categories
        edges = Encoding.fit(tables, training, first.edge_columns, *settings)
        edges = edges.fit_ranges([tables[index] for index in training])
    return Schema(
        class_names,
        first.features.shape[1],
        labels_whole_examples=source.whole_graphs,
        label_names=first.label_names,
        label_column=first.label_columns[0] if len(first.label_columns) == 1 else None,
        metric=first.metric,
        has_computed_features=has_computed_features,
        feature_names=first.columns.names or None,
        feature_scales=nodes.scales,
        categories=nodes.categories,
        feature_ranges=nodes.ranges,
        num_edge_channels=first.num_edge_channels,
        edge_feature_names=first.edge_columns.names,
        edge_feature_scales=edges.scales,
        edge_categories=edges.categories,
        edge_feature_ranges=edges.ranges,
    )


def _make_random_order(source: GraphSettings, graphs: Sequence[Graph]) -> RandomOrder:
    """Returns a random order of the graphs, or of the nodes of a single graph."""
    names: Any = [graph.name for graph in graphs]
    count = len(graphs)
    if count == 1:
        count, names = len(graphs[0].labels), graphs[0].node_ids
        if names is not None and (len(names) != count or names.dtype.kind in "iu"):
            names = None  # Nodes with integer ids are always drawn by row.
    return RandomOrder(count, source.seed, names if source.draw_by == "name" else None)
