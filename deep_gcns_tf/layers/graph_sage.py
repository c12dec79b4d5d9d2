"""GraphSAGE with max pooling (Hamilton et al., 2017)."""

from typing import Any

import tensorflow as tf

from deep_gcns_tf.layers.base import Shape, serializable
from deep_gcns_tf.layers.convolution import Convolution
from deep_gcns_tf.layers.neighborhood import as_graph
from deep_gcns_tf.layers.rows import Features, as_dense, project_rows


@serializable
class GraphSAGE(Convolution):
    """h_i' = mlp(concat(h_i, max over neighbors j of inner_mlp(h_j)))    (Equation 6)

    The inner MLP preserves the width. It runs once per point, with batch statistics over edges.

    Args, in addition to those of `Convolution`:
        normalize: Whether to scale each output to unit length.

    >>> points = tf.random.normal((1, 6, 3))
    >>> layers.GraphSAGE(8)(points, layers.DilatedKNN(3)(points)).shape
    TensorShape([1, 6, 8])
    """

    def __init__(self, units: int, normalize: bool = False, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.normalize = normalize

    def build(self, features_shape: Shape) -> None:
        channels = features_shape[-1]
        self.inner_mlp = self.make_mlp(channels, name="inner_mlp")
        self.mlp = self.make_mlp(self.units, name="mlp")
        self.inner_mlp.build((None, channels))
        self.mlp.build((None, 2 * channels))

    def call(self, features: Features, graph: Any, training: bool = False) -> tf.Tensor:
        graph = as_graph(graph)
        products = project_rows(features, self.inner_mlp.kernel)
        moments = graph.compute_neighbor_moments(products) if training else None
        pooled = self.inner_mlp.compute_max_activation(products, moments, graph.aggregate_max)
        outputs = self.mlp(tf.concat([as_dense(features), pooled], axis=-1), training=training)
        if self.normalize:
            return tf.cast(tf.math.l2_normalize(tf.cast(outputs, tf.float32), -1), outputs.dtype)
        return outputs

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "normalize": self.normalize}
