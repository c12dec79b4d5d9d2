"""Pools each example of a batch, and broadcasts the result back to its points or nodes.

A batch is clouds (B, N, C), or nodes (N, C) with `graph_ids`: each node's graph index, ascending.
"""

from typing import Any

import tensorflow as tf

from deep_gcns_tf.layers.base import Layer, Shape, serializable
from deep_gcns_tf.layers.input_checks import BATCH_HINT, check_clouds
from deep_gcns_tf.layers.rows import gather_rows, reduce_max_rows

_REDUCTIONS = {  # For clouds, and for nodes.
    "mean": (tf.reduce_mean, tf.math.segment_mean),
    "max": (tf.reduce_max, tf.math.segment_max),
    "sum": (tf.reduce_sum, tf.math.segment_sum),
}


def check_batched_clouds(features: tf.Tensor) -> None:
    check_clouds(features, f"Nodes (N, C) cannot be pooled without graph_ids. {BATCH_HINT}")


def pool_signed_max(
    features: tf.Tensor, signs: tf.Tensor | None, graph_ids: tf.Tensor | None
) -> tf.Tensor:
    """Returns the maximum of each example, or the minimum where `signs` (C,) is -1."""
    if graph_ids is None:
        check_batched_clouds(features)
        return reduce_max_rows(features, signs)
    signs = tf.cast(1 if signs is None else signs, features.dtype)
    return signs * tf.math.segment_max(signs * features, graph_ids)


def broadcast_pooled_features(pooled: tf.Tensor, graph_ids: tf.Tensor | None) -> tf.Tensor:
    """Returns each example's row in a shape that broadcasts against its features."""
    return pooled[:, None] if graph_ids is None else gather_rows(pooled, graph_ids)


def get_pooled_shape(features_shape: Shape) -> Shape:
    are_clouds = len(features_shape) == 3
    return (features_shape[0] if are_clouds else None, features_shape[-1])


@serializable
class GraphPooling(Layer):
    """Maps clouds (B, N, C), or nodes (N, C) and their ascending `graph_ids`, to one row each.

    Args:
        reduction: "mean", "max" or "sum".
        broadcast: Whether to broadcast each result to its points or nodes, in the input's shape.

    >>> pooling = layers.GraphPooling("sum")
    >>> pooling(tf.ones((3, 1)), tf.constant([0, 0, 1])).numpy().tolist()
    [[2.0], [1.0]]
    >>> pooling(tf.ones((2, 5, 1))).numpy().tolist()
    [[5.0], [5.0]]
    """

    def __init__(self, reduction: str = "mean", broadcast: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if reduction not in _REDUCTIONS:
            raise ValueError(f"Expected reduction in {list(_REDUCTIONS)}, received {reduction!r}.")
        self.reduction, self.broadcast = reduction, broadcast

    def call(self, features: tf.Tensor, graph_ids: tf.Tensor | None = None) -> tf.Tensor:
        reduce_points, reduce_nodes = _REDUCTIONS[self.reduction]
        if graph_ids is None:
            check_batched_clouds(features)
            pooled = reduce_points(features, axis=-2)
        else:
            pooled = reduce_nodes(features, graph_ids)
        if self.broadcast:
            return tf.broadcast_to(broadcast_pooled_features(pooled, graph_ids), tf.shape(features))
        return pooled

    def compute_output_shape(self, features_shape: Shape) -> Shape:
        return features_shape if self.broadcast else get_pooled_shape(features_shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "reduction": self.reduction, "broadcast": self.broadcast}
