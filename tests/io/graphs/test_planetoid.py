"""Tests reading the pickled Planetoid datasets."""

import collections
import pickle

import numpy as np
import pytest
import scipy.sparse

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.io.graphs import planetoid
from tests.helpers import read_metrics, run_cli_expect_error, run_cli_expect_success
from tests.io.graphs.helpers import limit_allocation, load_splits


def write_planetoid(directory, protocol, **overrides):
    """Writes an 8-node ring: 0 and 1 are training nodes, 6 and 7 test, and 3 to 5 unlabeled."""
    classes = np.eye(2)[[0, 1, 1, 0, 0, 0, 1, 0]] * np.array([1, 1, 1, 0, 0, 0, 1, 1])[:, None]
    x = scipy.sparse.csr_matrix(np.arange(16.0).reshape(8, 2) / 16)
    ring = collections.defaultdict(list, {i: [np.int64((i + 1) % 8)] for i in range(8)})
    contents = {
        "y": classes[:2],
        "ally": classes[:6],
        "ty": classes[6:],
        "allx": x[:6],
        "tx": x[6:],
    }
    for key, value in (contents | {"graph": ring} | overrides).items():
        (directory / f"ind.ring.{key}").write_bytes(pickle.dumps(value, protocol))
    (directory / "ind.ring.test.index").write_text("6\n7\n")


def test_train_rejects_planetoid_pickle_with_disallowed_global(tmp_path):
    (tmp_path / "ind.cora.graph").touch()
    (tmp_path / "ind.cora.y").write_bytes(pickle.dumps(print))
    line = run_cli_expect_error("train", "--gin_file=gcn_cora.gin", f"--data={tmp_path}")
    assert "references builtins.print" in line


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_read_graph_supports_pickle_protocols_and_unlabeled_nodes(tmp_path, protocol):
    write_planetoid(tmp_path, protocol)
    graph = planetoid.read_graph(tmp_path, "ring")
    assert graph.labels.tolist() == ["0", "1", "1", "", "", "", "1", "0"]
    assert (16 * graph.features.toarray()).ravel().tolist() == list(range(16))
    assert np.bincount(graph.edges.edge_index[:, 0]).tolist() == [2] * 8


def test_read_graph_rejects_planetoid_node_with_two_classes(tmp_path):
    write_planetoid(tmp_path, 4, ty=np.array([[0, 1], [1, 1]]))
    with pytest.raises(InputError, match="gives node 7 2 classes"):
        planetoid.read_graph(tmp_path, "ring")


@pytest.mark.parametrize(
    ("name", "shape", "classes", "train"),
    [("cora", (2708, 1433), 7, 140), ("citeseer", (3327, 3703), 6, 120)],
)
def test_load_matches_published_planetoid_sizes(real_data, name, shape, classes, train):
    splits = load_splits(real_data("planetoid"), name=name)
    assert planetoid.read_graph(real_data("planetoid"), name).features.shape == shape
    assert len(splits["train"].schema.class_names) == classes
    assert [(split.batch([0]).labels >= 0).sum() for split in splits.values()] == [train, 500, 1000]


def test_train_matches_published_cora_accuracy(real_data, tmp_path):
    run_cli_expect_success(
        "train", "--gin_file=gcn_cora", f"--data={real_data('planetoid')}", f"--run_dir={tmp_path}"
    )
    assert read_metrics(tmp_path)["overall_accuracy"] > 79.5


class UninitializedArray:
    def __reduce__(self):
        return np.ndarray, ((20_000_000, 2),)


@pytest.mark.parametrize(
    ("overrides", "test_index", "message"),
    [
        ({}, "6 20000000", "names node 20000000"),
        ({}, "6 2", "repeated or training node"),
        ({"tx": scipy.sparse.csr_matrix((2, 2_000_000_000))}, "6 7", "claims the shape"),
        ({"ty": UninitializedArray()}, "6 7", "cannot be read"),
    ],
)
def test_read_graph_rejects_invalid_size_or_index(tmp_path, overrides, test_index, message):
    write_planetoid(tmp_path, 4, **overrides)
    (tmp_path / "ind.ring.test.index").write_text(test_index)
    with limit_allocation(), pytest.raises(InputError, match=message):
        planetoid.read_graph(tmp_path, "ring")
