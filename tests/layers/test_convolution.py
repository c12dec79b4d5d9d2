"""Every convolution on both kinds of graph, with any activation and norm."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf import layers
from tests.helpers import compute_relative_error
from tests.layers.helpers import (
    ACTIVATION_CASES,
    ADJACENCY,
    EDGES,
    FEATURES,
    KNN_EDGES,
    NEIGHBORS,
    NODE_COUNT,
    WEIGHTS,
    assert_close,
    compute_literal_mlp,
    compute_outputs_and_gradients,
    make_dense_adjacency,
    randomize_weights,
)

CONVOLUTIONS = {
    "EdgeConv": functools.partial(layers.EdgeConv, 4),
    "deep EdgeConv": functools.partial(layers.EdgeConv, (3, 4, 4)),
    "MRGCN": functools.partial(layers.MRGCN, 4),
    "GraphSAGE": functools.partial(layers.GraphSAGE, 4),
    "GIN": functools.partial(layers.GIN, 4),
}
each_convolution = pytest.mark.parametrize("name", CONVOLUTIONS)


def compute_literal_convolution(layer, h, edges, weights, activation=tf.nn.relu, norm="batch"):
    """Computes the training equations over an edge list with one self-loop per node."""
    mlp = functools.partial(compute_literal_mlp, activation=activation, norm=norm)
    pairs = [(j, i) for j, i in edges if i != j] + [(i, i) for i in range(NODE_COUNT)]
    sources, targets = np.transpose(pairs)
    h_i, h_j = tf.one_hot(targets, NODE_COUNT) @ h, tf.one_hot(sources, NODE_COUNT) @ h

    def reduce_max_per_node(values):
        return tf.stack([tf.reduce_max(values[targets == i], 0) for i in range(NODE_COUNT)])

    if isinstance(layer, layers.EdgeConv):
        values = tf.concat([h_i, h_j - h_i], -1)
        for edge_mlp in layer.mlps:
            values = mlp(edge_mlp, values)
        return reduce_max_per_node(values)
    if isinstance(layer, layers.MRGCN):
        return mlp(layer.mlp, tf.concat([h, reduce_max_per_node(h_j - h_i)], -1))
    if isinstance(layer, layers.GraphSAGE):
        return mlp(layer.mlp, tf.concat([h, reduce_max_per_node(mlp(layer.inner_mlp, h_j))], -1))
    return mlp(
        layer.mlp, (1 + layer.epsilon) * h + tf.constant(make_dense_adjacency(edges, weights)) @ h
    )


@pytest.mark.gpu
@each_convolution
@pytest.mark.parametrize("listed_loops", [False, True])
def test_convolution_matches_between_knn_indices_and_adjacency(name, listed_loops):
    edges = KNN_EDGES if listed_loops else KNN_EDGES[KNN_EDGES[:, 0] != KNN_EDGES[:, 1]]
    adjacency = layers.sparse_adjacency(edges, NODE_COUNT)
    sparse_layer, knn_layer = (randomize_weights(CONVOLUTIONS[name]()) for _ in range(2))
    assert_close(
        compute_outputs_and_gradients(
            lambda h: sparse_layer(h, adjacency, training=True), sparse_layer.trainable_weights
        ),
        compute_outputs_and_gradients(
            lambda h: knn_layer(h[None], NEIGHBORS[None], training=True)[0],
            knn_layer.trainable_weights,
        ),
    )
    assert_close(sparse_layer.get_weights(), knn_layer.get_weights())
    assert_close([sparse_layer(FEATURES, adjacency)], knn_layer(FEATURES[None], NEIGHBORS[None]))


@pytest.mark.gpu
@each_convolution
def test_convolution_matches_literal_equation_on_irregular_graph(name):
    layer = randomize_weights(CONVOLUTIONS[name]())
    assert_close(
        compute_outputs_and_gradients(
            lambda h: layer(h, ADJACENCY, training=True), layer.trainable_weights
        ),
        compute_outputs_and_gradients(
            lambda h: compute_literal_convolution(layer, h, EDGES, WEIGHTS), layer.trainable_weights
        ),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("case", ACTIVATION_CASES)
@pytest.mark.parametrize("name", ["EdgeConv", "deep EdgeConv", "GraphSAGE"])
def test_convolution_matches_literal_equation_for_each_activation_and_norm(name, case):
    activation, function, norm = ACTIVATION_CASES[case]
    layer = randomize_weights(CONVOLUTIONS[name](activation=activation, norm=norm))
    weights, adjacency = layer.trainable_weights, layers.sparse_adjacency(KNN_EDGES, NODE_COUNT)
    expected = compute_outputs_and_gradients(
        lambda h: compute_literal_convolution(layer, h, KNN_EDGES, 1, function, norm), weights
    )
    knn_result = compute_outputs_and_gradients(
        lambda h: layer(h[None], NEIGHBORS[None], training=True)[0], weights
    )
    assert_close(knn_result, expected)
    assert_close(
        compute_outputs_and_gradients(lambda h: layer(h, adjacency, training=True), weights),
        expected,
    )


def build_parallel_model(sparse, **options):
    """Builds a model with every convolution in parallel, in residual connections."""
    features, adjacency = keras.Input((4,), sparse=sparse), keras.Input((None,), sparse=True)
    factories = [*CONVOLUTIONS.values(), functools.partial(layers.GraphConv, 4)]
    outputs = [
        layers.ResidualConnection(make(**options), dropout=0.2)(features, adjacency)
        for make in factories
    ]
    return keras.Model([features, adjacency], keras.layers.Concatenate()(outputs))


@pytest.mark.gpu
def test_convolution_trains_and_exports_with_dynamic_sparse_features(tmp_path):
    model, dense_model = build_parallel_model(sparse=True), build_parallel_model(sparse=False)
    signature = [tf.SparseTensorSpec((None, 4)), tf.SparseTensorSpec((None, None))]

    @tf.function(input_signature=signature)
    def compute_gradients(*inputs):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(model(list(inputs), training=True)))
        return tape.gradient(loss, model.trainable_weights)

    gradients = compute_gradients(tf.sparse.from_dense(FEATURES), ADJACENCY)
    assert all(np.isfinite(gradient).all() for gradient in gradients)

    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.serve = tf.function(lambda h, a: model([h, a]), input_signature=signature)
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    dense_model.set_weights(model.get_weights())
    for h, a in (FEATURES, ADJACENCY), (FEATURES[:3], layers.sparse_adjacency([], 3)):
        assert_close([loaded.serve(tf.sparse.from_dense(h), a)], [dense_model([h, a])])


def test_convolution_saves_and_loads_activation_weights(tmp_path):
    model = build_parallel_model(sparse=False, activation=keras.layers.PReLU(), norm="layer")
    slopes = [weight for weight in model.trainable_weights if weight.name == "alpha"]
    assert len(slopes) == 9  # One for each linear map.
    for i, slope in enumerate(slopes):
        slope.assign(np.full(slope.shape, 0.3 * i - 1))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded([FEATURES, ADJACENCY]), model([FEATURES, ADJACENCY]))
    assert loaded.layers[2].dropout.rate == 0.2


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("mixed_float16", 0.01), ("mixed_bfloat16", 0.08)]
)
def test_convolution_in_mixed_precision_approximates_float32(dtype, tolerance):
    full = build_parallel_model(sparse=False, activation="silu")
    mixed = build_parallel_model(sparse=False, activation="silu", dtype=dtype)
    mixed.set_weights(full.get_weights())
    assert (
        compute_relative_error(mixed([FEATURES, ADJACENCY]), full([FEATURES, ADJACENCY]))
        < tolerance
    )


class PlainMLPConv(layers.Convolution):
    def build(self, features_shape):
        self.mlp = layers.MLP(self.units)
        self.mlp.build(features_shape)

    def call(self, features, graph, training=False):
        return self.mlp(layers.neighbor_mean(features, graph), training=training)


def test_convolution_rejects_ignored_or_invalid_options():
    assert PlainMLPConv(4)(FEATURES, ADJACENCY).shape == (NODE_COUNT, 4)
    for case in {"activation": "gelu"}, {"norm": None}:
        with pytest.raises(ValueError, match="make_mlp"):
            PlainMLPConv(4, **case)(FEATURES, ADJACENCY)
    with pytest.raises(ValueError, match="received 'group'"):
        layers.EdgeConv(4, norm="group")
    with pytest.raises(ValueError, match="contradicts"):
        layers.GraphConv(4, batch_norm=True, norm="layer")
