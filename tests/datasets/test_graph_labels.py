"""Tests limiting and subsampling the labels of a graph."""

import numpy as np
import pytest

from deep_gcns_tf.errors import InputError
from tests.io.graphs.helpers import load_splits


def test_load_rejects_class_count_over_limit(tmp_path):
    np.savez(tmp_path / "graph.npz", edges=[[0, 1]], labels=np.arange(1001))
    with pytest.raises(InputError, match="1,001 classes, over the limit of 1,000"):
        load_splits(tmp_path / "graph.npz")


def test_load_subsamples_training_labels_per_class():
    full = np.bincount(load_splits("synthetic")["train"].batch([0]).labels + 1)[1:]
    for settings, expected in ({"labels_per_class": 3}, [3] * 5), ({"label_share": 0.1}, full / 10):
        labels = load_splits("synthetic", **settings)["train"].batch([0]).labels
        np.testing.assert_allclose(np.bincount(labels + 1)[1:], expected, atol=0.5)
