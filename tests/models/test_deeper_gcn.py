"""DeeperGCN against its equations and the authors' parameter count."""

import keras
import numpy as np
import tensorflow as tf

import deep_gcns_tf as dg
from deep_gcns_tf.config.config import Config
from tests.layers.helpers import (
    ADJACENCY,
    EDGES,
    FEATURES,
    NODE_COUNT,
    assert_close,
    compute_literal_gen_conv,
    compute_literal_norm,
)


def test_deeper_gcn_matches_published_molecule_model():
    """OGB's leaderboard lists 531,976 parameters for it, with these numbers of categories."""
    atoms, bonds = [119, 4, 12, 12, 10, 6, 6, 2, 2], [5, 6, 2]
    schema = dg.Schema(
        ["0", "1"],
        num_channels=9,
        labels_whole_examples=True,
        categories=[list(range(count)) for count in atoms],
        num_edge_channels=3,
        edge_categories=[list(range(count)) for count in bonds],
    )
    model = Config.load("deepergcn_molhiv").build(schema).model
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 531_976

    model = Config.load("deepergcn_molhiv", ["NUM_LAYERS=2", "DROPOUT=0.0"]).build(schema).model
    rng = np.random.default_rng(2)
    x, e = rng.integers(atoms, size=(NODE_COUNT, 9)), rng.integers(bonds, size=(len(EDGES), 3))
    table = model.get_layer("embedding").kernel.numpy()
    h = tf.constant(table[x + np.cumsum(atoms) - atoms].sum(axis=1))
    bond = np.eye(13, dtype="float32")[e + np.cumsum(bonds) - bonds].sum(axis=1)
    first, second, last = map(model.get_layer, ["gcn_0", "gcn_1", "classifier"])
    h = compute_literal_gen_conv(first.convolution, h, EDGES, bond)
    h += compute_literal_gen_conv(
        second.convolution, tf.nn.relu(compute_literal_norm(second.norm, h)), EDGES, bond
    )
    pooled = compute_literal_norm(model.get_layer("norm"), h).numpy()[:10].mean(axis=0)
    inputs = {"features": x, "edge_features": e, "graph_ids": np.repeat([0, 1], [10, 2])}
    inputs = {name: tf.constant(array) for name, array in inputs.items()} | {"adjacency": ADJACENCY}
    assert_close(model(inputs, training=True)[:1], [pooled @ last.kernel.numpy()])


def test_deeper_gcn_builds_first_knn_graph_from_input_coordinates(tmp_path):
    backbone = dg.DeeperGCN(num_layers=2, filters=8, neighbors=3, norm="layer", activation="gelu")
    network = dg.Experiment(dg.Shapes(class_names=["a", "b"]), backbone).build()
    assert network.model.get_layer("gcn_1").norm_kind == "layer"
    points = FEATURES.numpy()[None, :, :3]
    nearest = np.linalg.norm(points[0, :, None] - points[0], axis=-1).argsort()[:, :3]
    np.testing.assert_array_equal(network.backbone(points)["neighbors_0"][0], nearest)
    network.model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(points), network.model(points))
