"""Connections against their equations."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf import layers
from tests.layers.helpers import (
    ADJACENCY,
    EDGE_FEATURES,
    EDGES,
    FEATURES,
    NODE_COUNT,
    assert_close,
    build_small_model,
    compute_literal_gen_conv,
    compute_literal_norm,
    compute_outputs_and_gradients,
    randomize_weights,
)


class AddEdges(layers.Convolution):
    def call(self, features, graph, edge_features, training=False):
        graph = layers.as_graph(graph, add_self_loops=False)
        return layers.as_dense(features) + graph.sum_of_edges(edge_features)


@pytest.mark.parametrize("sparse", [False, True])
def test_dense_connection_forwards_edge_features_and_excludes_skip_from_dropout(sparse):
    inputs = [keras.Input((4,), sparse=sparse), keras.Input((None,), sparse=True)]
    edge_features = keras.Input((4,))
    outputs = layers.DenseConnection(AddEdges(4), dropout=0.5)(*inputs, edge_features=edge_features)
    model = keras.Model([*inputs, edge_features], outputs)

    features = tf.sparse.from_dense(FEATURES) if sparse else FEATURES
    outputs = model([features, ADJACENCY, tf.ones((len(EDGES), 4))], training=True)
    new, skip = np.split(outputs, 2, axis=1)
    degrees = np.bincount(EDGES[:, 1], minlength=NODE_COUNT)[:, None]
    assert set(np.round((new - degrees) / FEATURES.numpy(), 2).flat) == {0, 2}
    np.testing.assert_array_equal(skip, FEATURES)


def test_residual_connection_rejects_width_change():
    with pytest.raises(ValueError, match="maps 8 channels to 6"):
        build_small_model("res_edgeconv", filters=[8, 6])


@pytest.mark.gpu
def test_pre_activation_connection_matches_literal_equation():
    e = EDGE_FEATURES[: len(EDGES)]
    convolution = randomize_weights(layers.GENConv(4), FEATURES.shape, e.shape)
    block = randomize_weights(layers.PreActivationConnection(convolution))

    def compute_literal_connection(h):
        return h + compute_literal_gen_conv(
            convolution, tf.nn.relu(compute_literal_norm(block.norm, h)), EDGES, e
        )

    assert_close(
        compute_outputs_and_gradients(
            lambda h: block(h, ADJACENCY, e, training=True), block.trainable_weights
        ),
        compute_outputs_and_gradients(compute_literal_connection, block.trainable_weights),
    )


def test_pre_activation_connection_applies_dropout_after_norm():
    class IdentityConvolution(keras.layers.Layer):
        def call(self, features, graph):
            return features

    block = layers.PreActivationConnection(IdentityConvolution(), dropout=0.5)
    added = (block(FEATURES, ADJACENCY, training=True) - FEATURES).numpy()
    rectified = tf.nn.relu(compute_literal_norm(block.norm, FEATURES)).numpy()
    assert 0 < np.count_nonzero(added) < np.count_nonzero(rectified)
    np.testing.assert_allclose(added[added != 0], 2 * rectified[added != 0], atol=1e-5)
