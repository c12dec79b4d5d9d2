"""Moves features between a pyramid's levels: N finer points, and M coarser ones among them."""

import tensorflow as tf

from deep_gcns_tf.layers.base import Layer, Shape, serializable
from deep_gcns_tf.layers.neighborhood import neighbor_max, neighbor_sum


@serializable
class PoolFromFiner(Layer):
    """h_i' = concat(h_i, max over finer neighbors j of h_j)

    Maps (B, N, C) features and (B, M, k) indices into them to (B, M, 2C). Each point is its own
    first neighbor.

    >>> layers.PoolFromFiner()(np.array([[[5.0], [2.0]]]), np.array([[[1, 0]]])).numpy().tolist()
    [[[2.0, 5.0]]]
    """

    def call(self, features: tf.Tensor, finer: tf.Tensor) -> tf.Tensor:
        centers = neighbor_sum(features, finer[..., :1])
        return tf.concat([centers, neighbor_max(features, finer)], axis=-1)

    def compute_output_shape(self, features_shape: Shape, finer_shape: Shape) -> Shape:
        return (*finer_shape[:2], 2 * features_shape[-1])


@serializable
class CopyToFiner(Layer):
    """Copies parents' features to finer points: (B, M, C) and (B, N) indices to (B, N, C).

    >>> layers.CopyToFiner()(np.array([[[5.0], [2.0]]]), np.array([[1, 1, 0]])).numpy().tolist()
    [[[2.0], [2.0], [5.0]]]
    """

    def call(self, features: tf.Tensor, parents: tf.Tensor) -> tf.Tensor:
        return neighbor_sum(features, parents[..., None])

    def compute_output_shape(self, features_shape: Shape, parents_shape: Shape) -> Shape:
        return (*parents_shape, features_shape[-1])
