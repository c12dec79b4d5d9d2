"""Max-relative convolutions: the paper's, and a variant with the linear map first."""

from typing import Any

import tensorflow as tf

from deep_gcns_tf.layers.base import Shape, serializable
from deep_gcns_tf.layers.convolution import Convolution
from deep_gcns_tf.layers.neighborhood import neighbor_max
from deep_gcns_tf.layers.rows import Features, as_dense, project_rows


@serializable
class MRGCN(Convolution):
    """h_i' = mlp(concat(h_i, max over neighbors j of (h_j - h_i)))    (Equation 8)

    It takes the arguments of `Convolution`.

    >>> points = tf.random.normal((1, 6, 3))
    >>> layers.MRGCN(8)(points, layers.DilatedKNN(3)(points)).shape
    TensorShape([1, 6, 8])
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.mlp = self.make_mlp(units, name="mlp")

    def build(self, features_shape: Shape) -> None:
        self.mlp.build((None, 2 * features_shape[-1]))

    def call(self, features: Features, graph: Any, training: bool = False) -> tf.Tensor:
        features = as_dense(features)
        relative = neighbor_max(features, graph) - features
        return self.mlp(tf.concat([features, relative], axis=-1), training=training)


@serializable
class MaxDifference(Convolution):
    """h_i' = activation(norm(max over neighbors j of (h_j - h_i) W))

    This is DeLA's convolution (Chen et al., 2023). It is invariant to translation, so on positions
    it encodes a neighborhood's shape. It takes the arguments of `Convolution`.

    >>> points = tf.random.normal((1, 6, 3))
    >>> layers.MaxDifference(8)(points, layers.DilatedKNN(3)(points)).shape
    TensorShape([1, 6, 8])
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.mlp = self.make_mlp(units, name="mlp")

    def build(self, features_shape: Shape) -> None:
        self.mlp.build((None, features_shape[-1]))

    def call(self, features: Features, graph: Any, training: bool = False) -> tf.Tensor:
        products = project_rows(features, self.mlp.kernel)
        differences = neighbor_max(products, graph) - products
        return self.mlp.norm(differences, tf.convert_to_tensor(self.mlp.bias), training=training)
