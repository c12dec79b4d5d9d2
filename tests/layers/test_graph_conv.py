"""GraphConv against the dense formula in NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf import layers
from tests.layers.helpers import (
    ACTIVATION_CASES,
    EDGES,
    FEATURES,
    NEIGHBORS,
    WEIGHTS,
    assert_close,
    compute_literal_mlp,
    randomize_weights,
)


@pytest.mark.parametrize("case", ACTIVATION_CASES)
def test_graph_conv_matches_literal_equation_for_each_activation_and_norm(case):
    activation, function, norm = ACTIVATION_CASES[case]
    layer = randomize_weights(layers.GraphConv(4, "mean", activation, use_bias=True, norm=norm))
    means = tf.reduce_mean(tf.gather(FEATURES, NEIGHBORS), 1)
    actual = layer(FEATURES[None], NEIGHBORS[None], training=True)
    assert_close(actual, [compute_literal_mlp(layer, means, function, norm)])


@pytest.mark.gpu
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("normalization", ["symmetric", "mean"])
def test_graph_conv_outputs_and_gradients_match_dense_formula(normalization, sparse):
    a = np.eye(12)
    np.add.at(a, (EDGES[:, 1], EDGES[:, 0]), WEIGHTS)
    degrees = a.sum(axis=1, keepdims=True)
    a = a / degrees if normalization == "mean" else a / np.sqrt(degrees * degrees.T)
    layer, output_weights = (
        layers.GraphConv(3, normalization),
        np.random.default_rng(1).normal(size=(12, 3)),
    )

    features = tf.constant(FEATURES)
    with tf.GradientTape() as tape:
        tape.watch(features)
        inputs = tf.sparse.from_dense(features) if sparse else features
        outputs = layer(inputs, layers.sparse_adjacency(EDGES, 12, WEIGHTS))
        loss = tf.reduce_sum(outputs * output_weights)
    feature_gradient, kernel_gradient = tape.gradient(loss, [features, layer.kernel])

    h, w = FEATURES.numpy(), layer.kernel.numpy()
    upstream = output_weights * (a @ h @ w > 0)
    np.testing.assert_allclose(outputs, np.maximum(a @ h @ w, 0), atol=1e-5)
    np.testing.assert_allclose(kernel_gradient, (a @ h).T @ upstream, atol=1e-5)
    np.testing.assert_allclose(feature_gradient, a.T @ upstream @ w.T, atol=1e-5)


@pytest.mark.gpu
def test_graph_conv_accepts_edgeless_and_knn_graphs():
    layer = layers.GraphConv(3, activation=None)
    edgeless = layer(FEATURES, layers.sparse_adjacency([], 12))
    np.testing.assert_allclose(edgeless, FEATURES @ layer.kernel.numpy(), atol=1e-6)
    neighbors = layers.DilatedKNN(4)(FEATURES[None]).numpy()
    expected = FEATURES.numpy()[neighbors].mean(axis=2) @ layer.kernel.numpy()
    np.testing.assert_allclose(layer(FEATURES[None], neighbors), expected, atol=1e-6)
