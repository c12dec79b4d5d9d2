"""Tests that the graph formats load as the same model inputs."""

import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf import layers
from tests.io.graphs.helpers import EDGES, NODES, load_splits, write_tables


@pytest.mark.parametrize("form", ["tables", "spreadsheet", "npz"])
def test_load_reads_same_graph_from_csv_and_npz(tmp_path, form):
    path = write_tables(tmp_path)
    if form == "spreadsheet":
        nodes = "My pets\n\n" + NODES.replace("id,label", "ID,Label").replace(",", ";") + ";;;;\n"
        write_tables(tmp_path, nodes, EDGES.replace(",", ";").replace(".", ","))
    if form == "npz":
        np.savez(
            path := tmp_path / "pets.npz",
            edges=[[0, 1], [1, 0], [1, 2], [1, 2]],
            weights=[2, 2, 1, 0.5],
            features=[[5, 1], [6, 2], [7, 3], [8, 4]],
            labels=["cat", "dog", "", "cat"],
            split=["train", "train", "", "test"],
        )
    splits = load_splits(path)
    inputs, labels = splits["train"].batch([0])
    assert splits["train"].schema.class_names == ["cat", "dog"]
    assert labels.tolist() == [0, 1, -1, -1]
    assert splits["test"].batch([0]).labels.tolist() == [-1, -1, -1, 0]
    assert inputs["features"].numpy().tolist() == [[5, 1], [6, 2], [7, 3], [8, 4]]
    dense = tf.sparse.to_dense(tf.sparse.reorder(inputs["adjacency"])).numpy()
    assert dense.tolist() == [[0, 2, 0, 0], [2, 0, 1.5, 0], [0, 1.5, 0, 0], [0, 0, 0, 0]]


def test_graph_conv_propagates_from_source_to_target_when_directed(tmp_path):
    write_tables(tmp_path, edges="source,target\na,b\nb,c\n")
    layer = layers.GraphConv(1, "mean", activation=None)
    receivers = {}
    for directed in False, True:
        adjacency = load_splits(tmp_path, directed=directed)["train"].batch([0]).inputs["adjacency"]
        only_b = np.float32([[0], [1], [0], [0]])
        receivers[directed] = np.flatnonzero(layer(only_b, adjacency)).tolist()
    assert receivers == {False: [0, 1, 2], True: [1, 2]}
