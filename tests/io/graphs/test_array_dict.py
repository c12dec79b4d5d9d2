"""Tests reading graphs from arrays, DataFrames and Series."""

import numpy as np
import pandas as pd
import pytest

from deep_gcns_tf.errors import InputError
from tests.io.graphs.helpers import list_labels, read_graphs

FRAME = pd.DataFrame({"Unnamed: 0": [0, 1], "Size": [1, 2], "age": [5, 6]}, index=["a", "b"])


def test_parse_arrays_keeps_dataframe_column_names():
    edges = pd.DataFrame({"target": [1], "source": [0]})
    data = {"edges": edges, "features": FRAME, "edge_features": pd.DataFrame({"bond": [True]})}
    (graph,) = read_graphs(data, edge_features=True, directed=True)
    assert (graph.columns.names, graph.edge_columns.names) == (["size", "age"], ["bond"])
    assert graph.features.tolist() == [[1, 5], [2, 6]]
    assert graph.edges.edge_index.tolist() == [[1, 0]]  # The target, then the source.


def test_parse_arrays_selects_feature_columns_by_name():
    data = {"edges": [], "features": FRAME.assign(label="cat")}
    (graph,) = read_graphs(data, feature_columns=["age", "size"])
    assert graph.features.tolist() == [[5, 1], [6, 2]]


def test_parse_arrays_keeps_string_graph_ids_in_input_order():
    names = [f"x{i}" for i in range(12)]
    data = {"edges": [], "graph_ids": names, "labels": np.arange(12)}
    graphs = read_graphs(data, whole_graphs=True)
    assert [graph.name for graph in graphs] == names
    assert list_labels(graphs) == [name[1:] for name in names]
    graphs = read_graphs(data, whole_graphs=True, sort_graph_ids=True)
    assert (graphs[2].name, graphs[2].labels.tolist()) == ("x10", ["2"])


def test_parse_arrays_sorts_integer_graph_ids():
    data = {"edges": [], "graph_ids": [10, 2], "labels": ["a", "b"]}
    graphs = read_graphs(data, whole_graphs=True)
    assert {graph.name: graph.labels[0] for graph in graphs} == {"2": "a", "10": "b"}


def test_parse_arrays_matches_labels_by_pandas_index():
    labels = pd.DataFrame({"toxic": [0, 1], "Soluble": [1, 1]}, index=["b", "a"])
    (graph,) = read_graphs({"edges": [], "features": FRAME, "labels": labels["toxic"]})
    assert graph.labels.tolist() == ["1", "0"]
    data = {"edges": [], "graph_ids": ["a", "b"], "labels": labels}
    graphs = read_graphs(data, whole_graphs=True)
    assert graphs[0].label_names == ["toxic", "soluble"]
    assert list_labels(graphs) == [["1", "1"], ["0", "1"]]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([[0], [-1], [1]], ["0", "", "1"]),
        ([0.0, -1.0, 1.0], ["0", "", "1"]),
        ([1, -1, 1], ["1", "-1", "1"]),
        (["a", "NA", "b"], ["a", "", "b"]),
        (np.ma.array([0, 7, 1], mask=[0, 1, 0]), ["0", "", "1"]),
        (pd.Series([0, None, 1], dtype="Int64"), ["0", "", "1"]),
        ([[0, 1], [-1, 1], [1, np.nan]], [["0", "1"], ["", "1"], ["1", ""]]),
    ],
)
def test_parse_arrays_recognizes_missing_labels(labels, expected):
    data = {"edges": [], "graph_ids": [0, 1, 2], "labels": labels}
    assert list_labels(read_graphs(data, whole_graphs=True)) == expected


def test_parse_arrays_accepts_pyg_names():
    data = {"x": np.eye(3), "y": [0, 1, 0], "edge_index": [[0, 0], [1, 2]]}
    data |= {"train_mask": [True, False, False], "test_mask": [False, False, True]}
    (graph,) = read_graphs(data, directed=True)
    assert graph.edges.edge_index.tolist() == [[1, 0], [2, 0]]
    assert graph.splits.tolist() == ["train", "", "test"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"edge_index": [[0, 1]] * 3}, r"shape \(2, edges\)"),
        ({"edges": [], "x": np.eye(2)}, "`features` under two names"),
        ({"edges": [], "train_mask": [1, 1], "test_mask": [0, 1]}, "overlaps"),
        ({"edges": [], "train_mask": [3, 5]}, "must be booleans"),
        ({"edges": [], "features": FRAME.assign(name="x")}, "column `name`"),
        ({"edges": [], "labels": pd.Series([0, 1], index=[1, 0])}, "another order"),
        ({"edges": [], "features": FRAME, "labels": pd.Series({"c": 0, "a": 1})}, "has no 'b'"),
    ],
)
def test_parse_arrays_rejects_invalid_input(data, message):
    with pytest.raises(InputError, match=message):
        read_graphs({"features": FRAME.reset_index(drop=True)} | data)


def test_parse_arrays_rejects_features_with_permuted_row_numbers():
    features = pd.DataFrame({"age": [7, 5, 6]}).sort_values("age")
    with pytest.raises(InputError, match="sort_index"):
        read_graphs({"edges": [[0, 1]], "features": features})
    (graph,) = read_graphs({"edges": [[0, 1]], "features": features.sort_index()})
    assert graph.features.tolist() == [[7], [5], [6]]
