"""Reads a dataset of TUDataset (Morris et al., 2020) from the files `<name>_*.txt`."""

from pathlib import Path

import numpy as np

from deep_gcns_tf.errors import InputError, translate_read_errors
from deep_gcns_tf.io.graphs.arrays import GraphArrays, check_label_level
from deep_gcns_tf.io.graphs.graph import ColumnMetadata, FeatureTable
from deep_gcns_tf.io.graphs.numeric_tables import read_indices, read_table
from deep_gcns_tf.io.graphs.options import ReadOptions


def list_names(directory: Path) -> list[str]:
    return sorted(path.name.removesuffix("_A.txt") for path in directory.glob("[!.]*_A.txt"))


def _check_not_temporal(path: Path) -> None:
    """Rejects labels whose rows are lists, of varying length, of (time, label) pairs."""
    with translate_read_errors(path, "numbers separated by commas"), path.open() as lines:
        lengths = {line.count(",") + 1 for line in lines if line.strip()}
    if len(lengths) > 1 and not any(length % 2 for length in lengths):
        raise InputError(
            f"{path} has temporal labels (pairs of a time and a label), which are unsupported. "
            "Keep one label in each row, or remove the file."
        )


def _read_features(stem: str, row_count: int) -> FeatureTable:
    """Concatenates the categorical "labels" and the numeric "attributes" of nodes or edges."""
    if (label_path := Path(f"{stem}_labels.txt")).exists():
        _check_not_temporal(label_path)
    labels, attributes = (
        read_table(path, row_count) if path.exists() else np.empty((row_count, 0))
        for path in (label_path, Path(f"{stem}_attributes.txt"))
    )
    table = np.concatenate([labels, attributes], axis=1)
    return table if table.size else None, ColumnMetadata(categorical_indices=range(labels.shape[1]))


def read_graphs(directory: Path, name: str, options: ReadOptions) -> GraphArrays:
    """Reads the dataset, whose node and graph ids are global and start at 1."""
    check_label_level(directory, True, options.whole_graphs)
    stem = directory / name
    indicator = Path(f"{stem}_graph_indicator.txt")
    graph_ids = read_indices(indicator, 1, 1, np.iinfo(np.int32).max)[:, 0]
    edges = read_indices(Path(f"{stem}_A.txt"), 2, 1, len(graph_ids)) - 1
    arrays = GraphArrays(
        directory, np.arange(1, len(graph_ids) + 1), edges, has_integer_labels=True
    )
    arrays.features, arrays.columns = _read_features(f"{stem}_node", len(graph_ids))
    arrays.edge_features, arrays.edge_columns = _read_features(f"{stem}_edge", len(edges))
    names, arrays.graph_ids = np.unique(graph_ids, return_inverse=True)
    arrays.graph_names = names.astype(str).tolist()
    label_path, target_path = (Path(f"{stem}_graph_{key}.txt") for key in ("labels", "attributes"))
    if options.with_labels and label_path.exists():
        arrays.labels = read_table(label_path, names[-1])[names - 1]
    elif options.with_labels and target_path.exists():
        raise InputError(
            f"{target_path} contains regression targets; expected classes in {label_path.name}."
        )
    return arrays
