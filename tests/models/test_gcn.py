"""GCN on batches of graphs."""

import keras
import numpy as np
import pytest

from deep_gcns_tf import Graphs, layers
from deep_gcns_tf.datasets.graphs import synthetic
from deep_gcns_tf.datasets.graphs.splits import build_model_inputs
from deep_gcns_tf.models.gcn import GCN
from tests.helpers import build_model


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("settings", "sparse", "is_graph_level"),
    [
        (
            {"connection": layers.ResidualConnection, "fusion_units": 8, "batch_norm": True},
            False,
            False,
        ),
        ({"connection": layers.DenseConnection}, False, True),
        ({}, True, False),
    ],
)
def test_gcn_outputs_are_independent_of_other_graphs_in_batch(
    settings, sparse, is_graph_level, tmp_path
):
    model = build_model(
        GCN(num_layers=4, **settings), 2, 3, Graphs(sparse_features=sparse), is_graph_level
    )
    graphs = synthetic.generate_families(3)
    separate = np.concatenate([model(build_model_inputs([graph], sparse)) for graph in graphs])
    model.save(tmp_path / "model.keras")
    batched = keras.saving.load_model(tmp_path / "model.keras")(build_model_inputs(graphs, sparse))
    np.testing.assert_allclose(batched, separate, atol=1e-5)
