"""Tests reading the Open Graph Benchmark's layout."""

import pytest

from deep_gcns_tf.errors import InputError
from tests.io.graphs.helpers import limit_allocation, list_labels, read_graphs, write_files

TABLES = {
    "num-node-list": "2\n1\n",
    "num-edge-list": "1\n0\n",
    "edge": "0,1\n",
    "graph-label": "1\n0\n",
}


def write_dataset(directory, changes):
    return write_files(directory, {f"raw/{k}.csv": text for k, text in (TABLES | changes).items()})


def test_read_graphs_without_labels_accepts_regression_targets(tmp_path):
    write_dataset(tmp_path, {"graph-label": "0.3\n-1.2\n"})
    assert list_labels(read_graphs(tmp_path, whole_graphs=True, with_labels=False)) == ["", ""]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num-edge-list": "20000000\n0\n"}, "1 rows; expected 20,000,000"),
        ({"num-node-list": "20000000\n1\n"}, "claims 20,000,001 nodes"),
        ({"num-node-list": "20000000\n1\n", "node-feat": "1\n2\n3\n"}, "3 rows; expected 20,"),
    ],
)
def test_read_graphs_rejects_claimed_count_before_allocation(tmp_path, changes, message):
    write_dataset(tmp_path, changes)
    with limit_allocation(), pytest.raises(InputError, match=message):
        read_graphs(tmp_path, whole_graphs=True)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("ogbg_molpcba", "average_precision"), ("MUV", "average_precision"), ("ogbg_molhiv", None)],
)
def test_read_graphs_reports_benchmark_metric(tmp_path, name, expected):
    graphs = read_graphs(write_dataset(tmp_path / name, {}), whole_graphs=True)
    assert graphs[0].metric == expected
