"""Reads an unpacked dataset of the Open Graph Benchmark (Hu et al., 2020)."""

import re
from pathlib import Path

import numpy as np

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.graphs.arrays import MAX_UNVERIFIED_COUNT, GraphArrays, check_label_level
from deep_gcns_tf.io.graphs.graph import ColumnMetadata, FeatureTable
from deep_gcns_tf.io.graphs.numeric_tables import (
    UNPACK_HINT,
    check_indices,
    read_indices,
    read_table,
)
from deep_gcns_tf.io.graphs.options import ReadOptions
from deep_gcns_tf.utils.constants import SPLIT_BY_DIRECTORY

_MAX_COUNT = np.iinfo(np.int32).max  # The limit on a graph's nodes or edges.
# OGB ranks these sets by average precision. The values are their counts of graphs and of labels.
_AVERAGE_PRECISION_SETS = {"pcba": (437_929, 128), "muv": (93_087, 17)}


def _find_table(directory: Path, stem: str) -> Path:
    """Returns the compressed file's path, unless only the uncompressed file exists."""
    compressed, plain = directory / f"{stem}.csv.gz", directory / f"{stem}.csv"
    return plain if plain.exists() and not compressed.exists() else compressed


def contains_graphs(directory: Path) -> bool:
    return _find_table(directory / "raw", "num-node-list").exists()


def list_splits(directory: Path) -> list[str]:
    return sorted(path.name for path in directory.glob("split/[!.]*/"))


def _read_features(raw: Path, stem: str, row_count: int) -> FeatureTable:
    """Reads an optional feature table. Integers are categorical, such as atom types."""
    if not (path := _find_table(raw, stem)).exists():
        return None, ColumnMetadata()
    table = read_table(path, row_count)
    categorical_indices = range(table.shape[1]) if table.dtype.kind == "i" else ()
    return table, ColumnMetadata(categorical_indices=categorical_indices)


def _read_splits(directory: Path, row_count: int) -> np.ndarray:
    splits = np.full(row_count, "", object)
    for stem in "train", "valid", "test":
        path = _find_table(directory, stem)
        indices = read_indices(path, 1, 0, row_count - 1)[:, 0]
        if (splits[indices] != "").any():
            raise InputError(f"{path} shares rows with another split. {UNPACK_HINT}")
        splits[indices] = SPLIT_BY_DIRECTORY[stem]
    return splits


def _find_metric(directory: Path, label_shape: tuple[int, ...]) -> str | None:
    """Recognizes a set by its directory's name or, as that may have changed, by its size."""
    name = directory.resolve().name.lower()
    for key, shape in _AVERAGE_PRECISION_SETS.items():
        if label_shape == shape or re.search(rf"(^|mol){key}(?![a-z])", name):
            return "average_precision"
    return None


def read_graphs(directory: Path, options: ReadOptions, split: str | None) -> GraphArrays:
    """Reads the dataset, with the assignment in `split/<split>` if `split` is set."""
    raw = directory / "raw"
    size_path, edge_path = _find_table(raw, "num-node-list"), _find_table(raw, "edge")
    sizes = read_indices(size_path, 1, 1, _MAX_COUNT)[:, 0]
    edge_count_path = _find_table(raw, "num-edge-list")
    edge_counts = read_indices(edge_count_path, 1, 0, _MAX_COUNT, len(sizes))[:, 0]
    has_whole_graphs = len(sizes) > 1 or _find_table(raw, "graph-label").exists()
    check_label_level(directory, has_whole_graphs, options.whole_graphs)

    # The counts are only claims, so nothing of their size is allocated until a table confirms them.
    node_count = sizes.sum()
    edges = read_table(edge_path, edge_counts.sum())
    features, columns = _read_features(raw, "node-feat", node_count)
    if features is None and node_count > edges.size + len(sizes) + MAX_UNVERIFIED_COUNT:
        raise InputError(
            f"{size_path} claims {node_count:,} nodes, but there are only {len(edges):,} edges and "
            f"no node features. {UNPACK_HINT}"
        )

    # Node indices restart at 0 in each graph.
    check_indices(edge_path, edges, 2, 0, np.repeat(sizes - 1, edge_counts))
    edges = edges + np.repeat(np.cumsum(sizes) - sizes, edge_counts)[:, None]
    arrays = GraphArrays(directory, np.arange(node_count), edges, has_integer_labels=True)
    arrays.features, arrays.columns = features, columns
    arrays.edge_features, arrays.edge_columns = _read_features(raw, "edge-feat", len(edges))
    if options.whole_graphs:
        arrays.graph_ids = np.repeat(np.arange(len(sizes)), sizes)
        arrays.graph_names = list(map(str, range(len(sizes))))

    label_path = _find_table(raw, "graph-label" if options.whole_graphs else "node-label")
    if options.with_labels and label_path.exists():
        arrays.labels = read_table(label_path, arrays.num_rows, allow_missing=True)
        arrays.metric = _find_metric(directory, arrays.labels.shape)
    if split:
        arrays.split = _read_splits(directory / "split" / split, arrays.num_rows)
    return arrays
