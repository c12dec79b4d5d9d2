"""Tests reading TUDataset's layout."""

import pytest

from deep_gcns_tf.errors import InputError
from tests.io.graphs.helpers import list_labels, read_graphs, write_files

TABLES = {"A": "1, 2\n", "graph_indicator": "1\n1\n2\n3\n", "graph_labels": "-1\n0\n1\n"}


def write_dataset(directory, **changes):
    texts = {f"SET_{key}.txt": text for key, text in (TABLES | changes).items() if text}
    return write_files(directory, texts)


@pytest.mark.parametrize("path", ["", "SET", "SET/raw"])
def test_read_graphs_finds_raw_directory_and_keeps_negative_class(tmp_path, path):
    write_dataset(tmp_path / "SET/raw")
    assert list_labels(read_graphs(tmp_path / path, whole_graphs=True)) == ["-1", "0", "1"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"graph_labels": "-0.1732\n0.5\n1.2\n"}, "regression targets"),
        ({"graph_labels": None, "graph_attributes": "0.1\n0.5\n1.2\n"}, "regression targets"),
        ({"node_labels": "0, 0\n0, 0, 5, 1\n0, 0\n0, 1\n"}, "temporal labels .* unsupported"),
        ({"node_labels": "0, 0, 5, 1\n0, 0\n0, 0\n0, 1\n"}, "temporal labels .* unsupported"),
    ],
)
def test_read_graphs_rejects_unsupported_labels(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        read_graphs(write_dataset(tmp_path, **changes), whole_graphs=True)


def test_read_graphs_keeps_fractional_labels_listed_in_class_names(tmp_path):
    write_dataset(tmp_path, graph_labels="0.5\n1.5\n0.5\n")
    graphs = read_graphs(tmp_path, whole_graphs=True, class_names=["0.5", "1.5"])
    assert list_labels(graphs) == ["0.5", "1.5", "0.5"]
