"""Tests manually edited `nodes.csv` and `edges.csv` files."""

import pytest

from deep_gcns_tf.datasets.graphs.source import Graphs
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.graphs import csv_tables
from deep_gcns_tf.io.graphs.options import ReadOptions
from tests.io.graphs.helpers import (
    EDGES,
    NODES,
    list_labels,
    load_splits,
    read_graphs,
    write_files,
    write_tables,
)


def write_and_read_graph(directory, nodes, edges="1,2\n"):
    (directory / "nodes.csv").write_text(nodes, encoding="utf-8")
    (directory / "edges.csv").write_text("source,target\n" + edges, encoding="utf-8")
    (graph,) = csv_tables.read_graphs(directory, ReadOptions()).to_graphs(directed=False)
    return graph


def test_read_graphs_includes_unlabeled_nodes(tmp_path):
    graph = write_and_read_graph(tmp_path, "id,label\n0,\n1,cat\n2,dog\n900,\n")
    assert graph.labels.tolist() == ["", "cat", "dog", ""]
    graph = write_and_read_graph(tmp_path, "Each id in turn\nid\n1\n2\n7\n")
    assert graph.node_ids.tolist() == ["1", "2", "7"]


def test_read_graphs_preserves_ids_and_labels_verbatim(tmp_path):
    ids = ["192.168.1.0", "//share", "# 4", "NaN", "2.0"]
    labels = ["r2.0", "r2", "Co", "CO", "Na"]
    rows = "".join(f"{name},{label}\n" for name, label in zip(ids, labels, strict=True))
    graph = write_and_read_graph(tmp_path, "id,label\n" + rows, "# 4,NaN\n")
    assert (graph.node_ids.tolist(), graph.labels.tolist()) == (ids, labels)
    assert [2, 3] in graph.edges.edge_index.tolist()


def test_read_graphs_normalizes_numbers_and_unicode(tmp_path):
    nodes = "id,label\n1,3\n2,3.0\n3,3.000e+00\n4,caf\u00e9\n5,cafe\u0301\n"
    graph = write_and_read_graph(tmp_path, nodes, "1.0,2.0\n")
    assert graph.labels.tolist() == ["3", "3", "3", "café", "café"]
    assert [0, 1] in graph.edges.edge_index.tolist()


def test_read_graphs_skips_and_logs_text_columns(tmp_path, log_messages):
    nodes = "id,title,seen,pages\n1,Emma,2020-01-31,474\n2,1984,2021-05-01,328\n3,Kim,,368\n"
    graph = write_and_read_graph(tmp_path, nodes)
    assert (graph.columns.names, graph.features[:, 0].tolist()) == (["pages"], [474, 328, 368])
    assert "`seen`" in log_messages[0] and "`title`" in log_messages[1]


def test_read_graphs_infers_decimal_comma_from_unambiguous_value(tmp_path):
    assert write_and_read_graph(tmp_path, "id;f\n1;1,250\n2;0,5\n").features[:, 0].tolist() == [
        1.25,
        0.5,
    ]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("id\tf\n1\t4,500\n2\t70\n", "'4,500'.*thousands"),
        ("id;f\n1;4.500\n2;70\n", "'4.500'.*thousands"),
        ("id,f\n1,$4\n2,$7\n", r"line 2 has '\$4'"),
        ("id,f\n1,?\n2,?\n3,5\n", r"line 2 has '\?'"),
        ("id,label\n1,cat\n2,Cat\n", "line 3 has the label 'Cat', and an earlier line 'cat'"),
        ("id,label\n1,cat\n2,#REF!\n", "line 3 .* missing label"),
        ("id,f\n1,2\n2,3\nTotal,5\n", "line 4 looks like a row of totals"),
        ("id,f\n1,2\n2,3\n,5\n", "line 4 has no id"),
        ("id,f,F\n1,2,3\n", "`f` twice"),
    ],
)
def test_read_graphs_rejects_ambiguous_values(tmp_path, nodes, message):
    with pytest.raises(InputError, match=message):
        write_and_read_graph(tmp_path, nodes)


def test_read_graphs_preserves_node_ids_as_text(tmp_path):
    write_tables(tmp_path, "id,label\n007,a\n7,b\n#1,a\n", "source,target\n007,7\n")
    (graph,) = Graphs().read_graphs(Selection(str(tmp_path), ""))
    assert graph.node_ids.tolist() == ["007", "7", "#1"]
    assert [0, 1] in graph.edges.edge_index.tolist()


def test_read_graphs_splits_tables_into_whole_graphs(tmp_path):
    write_tables(tmp_path, "id,graph\n1,g\n2,h\n3,g\n4,h\n5,h\n", "source,target\n1,3\n4,5\n")
    (tmp_path / "graphs.csv").write_text("graph,label,split\nh,10,test\ng,9,train\n")
    test = load_splits(tmp_path, whole_graphs=True)["test"]
    inputs, labels = test.batch([0])
    assert (test.names, test.schema.class_names, labels.tolist()) == (["h"], ["9", "10"], [1])
    assert inputs["adjacency"].indices.numpy().tolist() == [[1, 2], [2, 1]]


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES, EDGES + "a,z,1\n", r"Edges.CSV line 6 names the target 'z'"),
        (NODES, EDGES + "a,d,-1\n", "line 6 needs a finite number of at least 0"),
        (NODES + "a,cat,test,1,1\n", EDGES, "line 6 repeats the id 'a'"),
        (NODES.replace("2,6", "big,6"), EDGES, "line 3 has 'big'"),
        (NODES.replace("test", "later"), EDGES, "the split 'later'"),
        (NODES, "a,b\n", "header names source and target"),
    ],
)
def test_read_graphs_reports_cause_of_invalid_table(tmp_path, nodes, edges, message):
    with pytest.raises(InputError, match=message):
        load_splits(write_tables(tmp_path, nodes, edges))


@pytest.mark.parametrize("spelling", ["1.0", "1.000000", "1.000000000000000000e+00"])
def test_read_graphs_matches_float_node_ids(tmp_path, spelling):
    graph = write_and_read_graph(tmp_path, "id\n2\n1\n", f"{spelling},2\n")
    assert graph.edges.edge_index.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("0 1 -1 NA NULL", "0 1 _ _ _"),
        ("cat dog NA null NULL #N/A None -1 ?", "cat dog _ _ _ _ _ _ _"),
        ("1 2 unknown -1.0 -100", "1 2 _ _ _"),
        ("-1 1 NA", "-1 1 _"),
        ("-2 -1 0", "-2 -1 0"),
        ("None Mild Na unknown", "None Mild Na unknown"),
        ("+ -", "+ -"),
    ],
)
def test_read_graphs_recognizes_missing_labels(tmp_path, labels, expected):
    rows = "".join(f"{i},{label}\n" for i, label in enumerate(labels.split(), 1))
    graph = write_and_read_graph(tmp_path, "id,label\n" + rows)
    assert " ".join(label or "_" for label in graph.labels) == expected


def test_read_graphs_keeps_markers_listed_in_class_names(tmp_path):
    write_tables(tmp_path, "id,label\na,EU\nb,NA\nc,-1\nd,NULL\n")
    graphs = read_graphs(tmp_path, class_names=["-1", "EU", "NA"])
    assert list_labels(graphs) == ["EU", "NA", "-1", ""]


def test_read_graphs_rejects_measurements_but_not_ratings(tmp_path):
    with pytest.raises(InputError, match="regression targets"):
        write_and_read_graph(tmp_path, "id,label\n1,0.31\n2,0.72\n3,1.5\n")
    rows = "".join(f"{i},{4.5 if i % 2 else 5}\n" for i in range(6))
    assert set(write_and_read_graph(tmp_path, "id,label\n" + rows).labels) == {"4.5", "5"}


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "Unnamed: 0.1", "index", "...1", "user_id"])
def test_read_graphs_skips_index_column(tmp_path, name):
    graph = write_and_read_graph(tmp_path, f"{name},id,mass_index,type_id\n0,1,21,4\n1,2,30,4\n")
    assert graph.columns.names == ["mass_index", "type_id"]
    assert graph.features.tolist() == [[21, 4], [30, 4]]


def test_read_graphs_returns_feature_columns_in_requested_order(tmp_path):
    nodes = "Unnamed: 0,id,age,extra\n0,a,5,9\n1,b,6,9\n"
    write_tables(tmp_path, nodes, "source,target,weight,bond,index\na,b,2,3,0\n")
    options = {"edge_features": True, "edge_feature_columns": ["index", "bond", "weight"]}
    (graph,) = read_graphs(tmp_path, feature_columns=["unnamed: 0", "Age"], **options)
    assert graph.features.tolist() == [[0, 5], [1, 6]]
    assert graph.edges.features.tolist() == [[0, 3, 2]] * 2
    with pytest.raises(InputError, match=r"no feature column `ages`.*Did you mean age"):
        read_graphs(tmp_path, feature_columns=["ages"])


def test_read_graphs_preserves_timestamps(tmp_path):
    nodes = "id,time\na,1700000001\nb,1700000050\n"
    write_tables(tmp_path, nodes, "source,target,time\na,b,1700000001\n")
    (graph,) = read_graphs(tmp_path, edge_features=True, directed=True)
    assert graph.features.tolist() == [[1700000001], [1700000050]]
    assert graph.edges.features.tolist() == [[1700000001]]


WHOLE_GRAPHS = {
    "nodes.csv": "id,graph,label\n1,g,6\n2,h,8\n3,k,6\n",
    "edges.csv": "source,target\n",
    "graphs.csv": "graph,mol_id,toxic,soluble,mass\ng,0,1,0,18\nh,1,0,NA,46\nk,2,-1,1,1\n",
}


def test_read_graphs_reads_node_label_of_whole_graphs_as_category(tmp_path):
    graphs = read_graphs(write_files(tmp_path, WHOLE_GRAPHS), whole_graphs=True)
    assert [graph.features.tolist() for graph in graphs] == [[[6]], [[8]], [[6]]]
    assert graphs[0].columns == (["label"], [0])
    graphs = read_graphs(tmp_path, whole_graphs=True, feature_columns=[])
    assert graphs[0].features.tolist() == [[1, 0]]  # A constant, and the degree.


@pytest.mark.parametrize(
    ("nodes", "message"),
    [("id,graph,label\n1,g,C\n", "text in `label`"), ("id,graph,split\n1,g,test\n", "has `split`")],
)
def test_read_graphs_rejects_unusable_node_column_of_whole_graphs(tmp_path, nodes, message):
    with pytest.raises(InputError, match=message):
        read_graphs(write_files(tmp_path, WHOLE_GRAPHS | {"nodes.csv": nodes}), whole_graphs=True)


def test_read_graphs_rejects_node_split_of_whole_graphs_despite_feature_columns(tmp_path):
    write_files(tmp_path, WHOLE_GRAPHS | {"nodes.csv": "id,graph,split\n1,g,test\n2,h,\n3,k,\n"})
    with pytest.raises(InputError, match="has `split`"):
        read_graphs(tmp_path, whole_graphs=True, feature_columns=[])
    assert len(read_graphs(tmp_path, whole_graphs=True, legacy_reader=True)) == 3


def test_read_graphs_infers_only_binary_label_columns(tmp_path):
    graphs = read_graphs(write_files(tmp_path, WHOLE_GRAPHS), whole_graphs=True)
    assert graphs[0].label_names == ["soluble", "toxic"]
    assert list_labels(graphs) == [["0", "1"], ["", "0"], ["1", ""]]


def test_read_graphs_without_labels_ignores_invalid_label_and_split(tmp_path):
    write_tables(tmp_path, "id,label,split,age\na,#REF!,later,5\nb,,,6\nc,,,7\n")
    (graph,) = read_graphs(tmp_path, with_labels=False)
    assert (graph.labels.tolist(), graph.splits, graph.columns.names) == ([""] * 3, None, ["age"])


def test_read_graphs_merges_spellings_of_integer_label_unless_listed_in_class_names(tmp_path):
    write_tables(tmp_path, "id,label\na,1\nb,1.00\nc,2.000\nd,-1.00\n")
    assert list_labels(read_graphs(tmp_path)) == ["1", "1", "2", ""]
    class_names = ["1", "1.00", "2.000", "-1.00"]
    assert list_labels(read_graphs(tmp_path, class_names=class_names)) == class_names


def test_read_graphs_accepts_binary_labels_with_decimals(tmp_path):
    write_tables(tmp_path, "id,toxic,soluble\na,1.00,0.00\nb,0,1\nc,,\n")
    graphs = read_graphs(tmp_path, label_columns=["toxic", "soluble"])
    assert list_labels(graphs) == [["1", "0"], ["0", "1"], ["", ""]]


def test_read_graphs_reads_mask_columns_as_split(tmp_path):
    nodes = "id,label,age,train_mask,test_mask\na,x,5,True,0\nb,y,6,False,1\nc,x,7,False,0\n"
    (graph,) = read_graphs(write_tables(tmp_path, nodes))
    assert (graph.splits.tolist(), graph.columns.names) == (["train", "test", ""], ["age"])
    (graph,) = read_graphs(tmp_path, legacy_reader=True)
    assert graph.splits is None and "test_mask" in graph.columns.names
