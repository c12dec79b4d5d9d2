"""Aggregations over neighbors on both kinds of graph."""

import numpy as np
import pytest
import tensorflow as tf

from deep_gcns_tf import layers
from tests.layers.helpers import (
    ADJACENCY,
    EDGES,
    FEATURES,
    NEIGHBORS,
    WEIGHTS,
    assert_close,
    make_dense_adjacency,
    make_points,
)


@pytest.mark.gpu
def test_neighbor_reductions_match_numpy_on_adjacency():
    a, h = make_dense_adjacency(EDGES, WEIGHTS), FEATURES.numpy()
    sparse = tf.sparse.from_dense(FEATURES)
    assert_close([layers.neighbor_sum(sparse, ADJACENCY)], [a @ h])
    assert_close([layers.neighbor_mean(h, ADJACENCY)], [a @ h / a.sum(1, keepdims=True)])
    assert_close(layers.neighbor_max(h, ADJACENCY), [h[row > 0].max(0) for row in a])
    assert_close(layers.neighbor_mean(h[None], NEIGHBORS[None]), [h[NEIGHBORS].mean(1)])
    loopless_graph = layers.as_graph(ADJACENCY, add_self_loops=False)
    np.testing.assert_array_equal(loopless_graph.neighbors(FEATURES), h[EDGES[:, 0]])
    np.testing.assert_array_equal(loopless_graph.aggregate_max(FEATURES)[10:], 0)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("query_count", "use_gpu_code_path"), [(2, False), (55, False), (55, True)]
)
@pytest.mark.parametrize(
    ("reduction", "literal_reduction"),
    [
        (layers.gather_neighbors, lambda edges: edges),
        (layers.neighbor_sum, lambda edges: tf.reduce_sum(edges, 2)),
        (layers.neighbor_max, lambda edges: tf.reduce_max(edges, 2)),
    ],
)
def test_neighbor_reductions_accept_any_query_count_and_int64_indices(
    reduction, literal_reduction, query_count, use_gpu_code_path, request
):
    if use_gpu_code_path:
        request.getfixturevalue("gpu_code_path")
    features = tf.constant(make_points())
    neighbors = np.random.default_rng(0).integers(40, size=(3, query_count, 3), dtype=np.int64)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(features)
        actual = reduction(features, neighbors)
        expected = literal_reduction(tf.gather(features, neighbors, batch_dims=1))
        losses = [tf.reduce_sum(tf.sin(values)) for values in (actual, expected)]
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    np.testing.assert_allclose(*(tape.gradient(loss, features) for loss in losses), atol=1e-5)
