"""A graph in which every point has k neighbors, and reductions that need no (B, N, k, C) tensor.

Features are (B, N, C). Neighbors are (B, M, k) indices into them, for M query points that need not
be those N. XLA fuses each reduction with its gather, into one loop. An exported model and inputs
with a dynamic N run without XLA, and so store the gathered edges briefly.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import tensorflow as tf

from deep_gcns_tf.layers.kernels import (
    WithGradient,
    attach_gradient,
    compile_with_xla,
    fuse_with_gradient,
)
from deep_gcns_tf.layers.moments import Moments, compute_channel_mean
from deep_gcns_tf.layers.rows import reduce_max_rows
from deep_gcns_tf.utils.export_mode import is_exporting
from deep_gcns_tf.utils.gpu_visibility import is_gpu_visible


class KNNGraph(NamedTuple):
    """A `Graph` over (B, N, C) features, whose edge values are (B, M, k, C).

    Under XLA, only `neighbors` materializes the edges. Every weight is 1.
    """

    indices: tf.Tensor  # (B, M, k)

    def aggregate_sum(self, features: tf.Tensor) -> tf.Tensor:
        return _reduce_sum(features, self.indices)

    def aggregate_mean(self, features: tf.Tensor) -> tf.Tensor:
        return self.aggregate_sum(features) / self.indices.shape[-1]

    def aggregate_max(self, features: tf.Tensor, signs: tf.Tensor | None = None) -> tf.Tensor:
        if signs is None:
            signs = tf.ones(features.shape[-1])
        return _reduce_max(features, self.indices, tf.cast(signs, features.dtype))

    def smooth_features(self, features: tf.Tensor, symmetric: bool) -> tf.Tensor:
        """Returns the mean for both normalizations: self-loops exist and every degree is k."""
        return self.aggregate_mean(features)

    def centers(self, features: tf.Tensor) -> tf.Tensor:
        return features[:, :, None]

    def neighbors(self, features: tf.Tensor) -> tf.Tensor:
        return _gather_neighbors(features, self.indices)

    def sum_of_edges(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values, axis=-2)

    def max_of_edges(self, values: tf.Tensor, signs: tf.Tensor | None = None) -> tf.Tensor:
        return reduce_max_rows(values, signs)

    def compute_neighbor_moments(self, b: tf.Tensor) -> Moments:
        return _compute_neighbor_moments(b, self.indices)

    def compute_edge_moments(self, a: tf.Tensor, b: tf.Tensor) -> Moments:
        return _compute_edge_moments(a, b, self.indices)


@fuse_with_gradient
def _compute_neighbor_moments(b: tf.Tensor, neighbors: tf.Tensor) -> Moments:
    """Computes the moments of b_j over all edges (i, j) by weighting points by in-degree."""
    b = tf.cast(b, tf.float32)
    weight = _compute_in_degree(b, neighbors) / neighbors.shape[-1]
    mean = compute_channel_mean(weight * b)
    return mean, compute_channel_mean(weight * tf.square(b - tf.stop_gradient(mean)))


@fuse_with_gradient
def _compute_edge_moments(a: tf.Tensor, b: tf.Tensor, neighbors: tf.Tensor) -> Moments:
    """Computes the moments of a_i + b_j over all edges (i, j), from per-point values.

    Every point is the i of k edges, and the j of w * k, where w is its in-degree over k. With a
    and b centered on their means over edges, expanding (a_i + b_j)^2 gives

        variance = mean over points of a^2 + 2 a (mean of b over the neighbors) + w b^2.
    """
    a, b, k = tf.cast(a, tf.float32), tf.cast(b, tf.float32), neighbors.shape[-1]
    weight = _compute_in_degree(b, neighbors) / k
    mean_a, mean_b = compute_channel_mean(a), compute_channel_mean(weight * b)
    a, b = a - tf.stop_gradient(mean_a), b - tf.stop_gradient(mean_b)
    variance = compute_channel_mean(a * (a + 2 / k * _reduce_sum(b, neighbors)) + weight * b * b)
    return mean_a + mean_b, tf.maximum(variance, 0.0)


def _flatten_batch(features: tf.Tensor) -> tf.Tensor:
    return tf.reshape(features, [-1, features.shape[-1]])


def _compute_rows(features: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    """Converts indices within a cloud to row indices of the flattened batch."""
    batch_size, point_count = tf.shape(features)[0], tf.shape(features)[1]
    return tf.cast(neighbors, tf.int32) + point_count * tf.range(batch_size)[:, None, None]


def _gather_edges(features: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    return tf.gather(_flatten_batch(features), _compute_rows(features, neighbors))


def _iterate_neighbors(features: tf.Tensor, neighbors: tf.Tensor) -> Iterator[tf.Tensor]:
    """Yields the features (B, M, C) of each point's j-th neighbor, for j = 1..k."""
    flat_features = _flatten_batch(features)
    for rows in tf.unstack(_compute_rows(features, neighbors), axis=-1):
        yield tf.gather(flat_features, rows)


def _should_gather_once() -> bool:
    """Returns False on a CPU, where XLA runs a chain of k gathers five times as fast."""
    return is_exporting() or is_gpu_visible()


@attach_gradient
def _gather_neighbors(features: tf.Tensor, neighbors: tf.Tensor) -> WithGradient:
    """Returns every neighbor's features, (B, M, k, C)."""
    gathered = _gather_edges(features, neighbors)
    return gathered, lambda upstream: (_scatter_edges(features, neighbors, upstream), None)


@compile_with_xla
def _scatter_edges(features: tf.Tensor, neighbors: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Adds each edge's values to its neighbor. Only the shape of `features` is used."""
    batch_size, point_count = tf.shape(features)[0], tf.shape(features)[1]
    rows = _compute_rows(features, neighbors)
    totals = tf.math.unsorted_segment_sum(values, rows, batch_size * point_count)
    return tf.reshape(totals, [batch_size, point_count, values.shape[-1]])


def _compute_in_degree(features: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    """Counts how often each point is a neighbor, (B, N, 1)."""
    return _scatter_edges(features, neighbors, tf.ones_like(neighbors, tf.float32)[..., None])


@attach_gradient
def _reduce_sum(features: tf.Tensor, neighbors: tf.Tensor) -> WithGradient:
    """Returns the sum over each point's neighbors, (B, M, C)."""

    def compute_gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, None]:
        # One scatter minimizes a GPU's kernel launches. A CPU would first copy the values k times.
        k = neighbors.shape[-1]
        chunk_size = k if is_gpu_visible() else 1
        chunks = tf.reshape(_compute_rows(features, neighbors), [-1, k // chunk_size, chunk_size])
        return _scatter_sum_gradient(features, chunks, upstream), None

    return _compute_sum(features, neighbors), compute_gradient


@compile_with_xla
def _compute_sum(features: tf.Tensor, neighbors: tf.Tensor) -> tf.Tensor:
    if _should_gather_once():
        return tf.reduce_sum(_gather_edges(features, neighbors), axis=-2)
    return functools.reduce(tf.add, _iterate_neighbors(features, neighbors))


@compile_with_xla
def _scatter_sum_gradient(features: tf.Tensor, chunks: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Adds each point's values to each of its neighbors: the transpose of `_compute_sum`."""
    totals = tf.zeros_like(_flatten_batch(features))
    for rows in tf.unstack(chunks, axis=1):
        copies = tf.tile(_flatten_batch(values)[:, None], [1, rows.shape[1], 1])
        totals = tf.tensor_scatter_nd_add(totals, rows[..., None], copies)
    return tf.reshape(totals, tf.shape(features))


@attach_gradient
def _reduce_max(features: tf.Tensor, neighbors: tf.Tensor, signs: tf.Tensor) -> WithGradient:
    """Returns the maximum over neighbors, (B, M, C), or the minimum where `signs` (C,) is -1."""

    def compute_gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, None, None]:
        argmax = _compute_argmax_rows(features, neighbors, signs)
        return _scatter_max_gradient(features, argmax, upstream), None, None

    return _compute_max(features, neighbors, signs), compute_gradient


@compile_with_xla
def _compute_max(features: tf.Tensor, neighbors: tf.Tensor, signs: tf.Tensor) -> tf.Tensor:
    if _should_gather_once():
        return signs * tf.reduce_max(_gather_edges(signs * features, neighbors), axis=-2)
    signed = (signs * values for values in _iterate_neighbors(features, neighbors))
    return signs * functools.reduce(tf.maximum, signed)


@compile_with_xla
def _compute_argmax_rows(features: tf.Tensor, neighbors: tf.Tensor, signs: tf.Tensor) -> tf.Tensor:
    """Returns the row of a neighbor that attains the maximum, for each point and channel.

    It minimizes the negated values. XLA would merge a gather that equals that of `_compute_max`,
    and store its (B, M, k, C) result until the backward pass.
    """
    offsets = tf.argmin(_gather_edges(-signs * features, neighbors), axis=-2, output_type=tf.int32)
    rows = _compute_rows(features, neighbors)
    first_edges = tf.reshape(tf.range(0, tf.size(rows), rows.shape[-1]), tf.shape(rows[..., :1]))
    return tf.gather(tf.reshape(rows, [-1]), first_edges + offsets)


@compile_with_xla
def _scatter_max_gradient(features: tf.Tensor, argmax: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    channels = values.shape[-1]
    element_indices = argmax * channels + tf.range(channels)
    totals = tf.math.unsorted_segment_sum(values, element_indices, tf.size(features))
    return tf.reshape(totals, tf.shape(features))
