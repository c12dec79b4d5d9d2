"""Tests removing features that copy the labels or the split."""

import numpy as np
import pandas as pd
import pytest

from deep_gcns_tf.errors import InputError
from tests.io.graphs.helpers import read_graphs, write_tables

CLASS_IDS = np.arange(60) % 3
SPLIT = np.repeat(["train", "validation", "test"], [30, 15, 15])
LABELS = np.array(["cat", "dog", "fox"])[CLASS_IDS]


def write_nodes(directory, **columns):
    nodes = pd.DataFrame({"id": range(60), "label": LABELS, "split": SPLIT, **columns})
    return write_tables(directory, nodes.to_csv(index=False), "source,target\n0,1\n")


@pytest.mark.parametrize(
    ("name", "values", "target"),
    [
        ("label_id", 7 - CLASS_IDS, "labels"),
        ("is_dog", CLASS_IDS == 1, "labels"),
        ("is_test", (SPLIT == "test").astype(int), "split"),
    ],
)
def test_remove_leaking_features_removes_copy_unless_listed(tmp_path, name, values, target, capsys):
    write_nodes(tmp_path, weight=np.arange(60) % 7, **{name: values})
    (graph,) = read_graphs(tmp_path)
    assert graph.columns.names == ["weight"]
    assert graph.features[:, 0].tolist() == [index % 7 for index in range(60)]
    assert f"`{name}` is a copy of the {target}" in capsys.readouterr().out
    assert read_graphs(tmp_path, feature_columns=[name])[0].columns.names == [name]
    assert read_graphs(tmp_path, with_labels=False)[0].columns.names == [name, "weight"]


def test_remove_leaking_features_keeps_predictive_and_constant_features(tmp_path):
    write_nodes(tmp_path, element=np.arange(60) % 6, constant=1, year=np.arange(60))
    assert read_graphs(tmp_path)[0].columns.names == ["constant", "element", "year"]


def test_remove_leaking_features_removes_graph_label_repeated_on_nodes():
    features = pd.DataFrame({"target": CLASS_IDS.repeat(2), "element": [6, 8] * 60})
    data = {"edges": [], "features": features, "graph_ids": np.arange(120) // 2, "labels": LABELS}
    assert read_graphs(data, whole_graphs=True)[1].features.tolist() == [[6], [8]]
    with pytest.raises(InputError, match="no usable feature: `target` is a copy of the labels"):
        read_graphs(data | {"features": features[["target"]]}, whole_graphs=True)
