"""Tests reading graphs from `.npz` files."""

import zipfile

import numpy as np
import pytest

from deep_gcns_tf.errors import InputError
from tests.io.graphs.helpers import limit_allocation, load_splits, read_graphs


def test_read_graphs_rejects_out_of_range_edge_in_npz(tmp_path):
    np.savez(tmp_path / "graph.npz", edges=[[0, 1], [1, 3], [0, 2]], labels=[0, 1, 0])
    with pytest.raises(InputError, match="edge 1 joins 1 and 3, but the nodes are 0 to 2"):
        load_splits(tmp_path / "graph.npz")


@pytest.mark.parametrize("shape", [(20_000_000, 4), (20_000_000, 0)])
def test_read_graphs_rejects_claimed_shape_before_allocation(tmp_path, shape):
    np.savez(path := tmp_path / "graph.npz", edges=[[0, 1]])
    with zipfile.ZipFile(path, "a") as archive, archive.open("features.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    with limit_allocation(), pytest.raises(InputError, match="claims the shape"):
        read_graphs(path)


def test_read_graphs_logs_unused_arrays(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("deep_gcns_tf.utils.logging.log.warning", warnings.append)
    np.savez_compressed(tmp_path / "graph.npz", edges=[[0, 1]], labels=[0, 1], y=[3.5, 2.5])
    (graph,) = read_graphs(tmp_path / "graph.npz")
    assert graph.labels.tolist() == ["0", "1"] and "not used: `y`" in warnings[0]


def test_read_graphs_reads_masks_beside_edges_unless_legacy_reader(tmp_path):
    masks = {"train_mask": [1, 0, 0], "val_mask": [0, 0, 1], "test_mask": [0, 1, 0]}
    np.savez(path := tmp_path / "graph.npz", edges=[[0, 1]], labels=[0, 1, 0], **masks)
    assert read_graphs(path)[0].splits.tolist() == ["train", "test", "validation"]
    assert read_graphs(path, legacy_reader=True)[0].splits is None
