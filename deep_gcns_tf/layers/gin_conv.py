"""The convolution of the Graph Isomorphism Network (Xu et al., 2019)."""

from typing import Any

import tensorflow as tf

from deep_gcns_tf.layers.base import Shape, serializable
from deep_gcns_tf.layers.convolution import Convolution
from deep_gcns_tf.layers.neighborhood import neighbor_sum
from deep_gcns_tf.layers.rows import Features, as_dense


@serializable
class GIN(Convolution):
    """h_i' = mlp((1 + epsilon) h_i + sum over neighbors j of h_j)    (Equation 7)

    Args, in addition to those of `Convolution`:
        learn_epsilon: Whether epsilon is trained or fixed at 0.

    >>> points = tf.random.normal((1, 6, 3))
    >>> layers.GIN(8)(points, layers.DilatedKNN(3)(points)).shape
    TensorShape([1, 6, 8])
    """

    def __init__(self, units: int, learn_epsilon: bool = True, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.learn_epsilon = learn_epsilon
        self.mlp = self.make_mlp(units, name="mlp")

    def build(self, features_shape: Shape) -> None:
        self.epsilon = self.add_weight((1,), "zeros", trainable=self.learn_epsilon, name="epsilon")
        self.mlp.build(features_shape)

    def call(self, features: Features, graph: Any, training: bool = False) -> tf.Tensor:
        features = as_dense(features)
        total = (1 + self.epsilon) * features + neighbor_sum(features, graph)
        return self.mlp(total, training=training)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "learn_epsilon": self.learn_epsilon}
