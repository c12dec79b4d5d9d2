"""A pointwise two-layer MLP with the interface of a convolution."""

from typing import Any

import tensorflow as tf

from deep_gcns_tf.layers.base import Shape, serializable
from deep_gcns_tf.layers.convolution import Convolution
from deep_gcns_tf.layers.rows import Features


@serializable
class FeedForward(Convolution):
    """h_i' = norm(mlp(h_i) W)

    It takes a graph and ignores it, so that any connection can wrap it.

    Args, in addition to those of `Convolution`:
        expansion: The ratio of the hidden width to `units`.

    >>> layers.FeedForward(8)(tf.ones((1, 6, 3)), None).shape
    TensorShape([1, 6, 8])
    """

    def __init__(self, units: int, expansion: int = 2, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.expansion = expansion
        self.widen = self.make_mlp(expansion * units, name="widen")
        self.narrow = self.make_mlp(units, name="narrow", activation=None)

    def build(self, features_shape: Shape) -> None:
        self.widen.build((None, features_shape[-1]))
        self.narrow.build((None, self.widen.units))

    def call(self, features: Features, graph: Any, training: bool = False) -> tf.Tensor:
        return self.narrow(self.widen(features, training=training), training=training)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "expansion": self.expansion}
