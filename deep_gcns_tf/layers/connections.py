"""Connections around any convolution (Sections 3.2 and 3.3, and DeeperGCN)."""

from typing import Any, Self

import keras
import tensorflow as tf

from deep_gcns_tf.layers.base import Layer, Shape, serializable
from deep_gcns_tf.layers.dropout import Dropout
from deep_gcns_tf.layers.norm import Activation, NormKind, make_torch_norm
from deep_gcns_tf.layers.rows import Features, as_dense


class ConvolutionWrapper(Layer):
    """The base of layers that contain one convolution and a dropout."""

    def __init__(self, convolution: keras.layers.Layer, dropout: float, **kwargs: Any) -> None:
        if not isinstance(convolution, keras.layers.Layer):
            raise ValueError(
                f"{type(self).__name__} expected a convolution layer to wrap, received "
                f"{convolution!r}."
            )
        super().__init__(**{"dtype": convolution.dtype_policy, **kwargs})
        self.convolution = convolution
        self.dropout = Dropout(dropout, name="dropout", dtype=self.dtype_policy)

    def build(self, features_shape: Shape) -> None:
        """Creates no weights: the convolution builds itself on its first call."""

    def get_config(self) -> dict[str, Any]:
        convolution = keras.saving.serialize_keras_object(self.convolution)
        return {**super().get_config(), "convolution": convolution}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        convolution = keras.saving.deserialize_keras_object(config["convolution"])
        return cls(**{**config, "convolution": convolution})


@serializable
class PlainConnection(ConvolutionWrapper):
    """h' = F(h, graph)

    Args:
        convolution: F, any layer that is called as `convolution(features, graph)`. It also
            receives any further arguments of the call, such as edge features.
        dropout: The dropout rate on the input of F. The skip connection has no dropout.

    >>> points = tf.random.normal((1, 6, 3))
    >>> layers.PlainConnection(layers.GIN(8))(points, layers.DilatedKNN(3)(points)).shape
    TensorShape([1, 6, 8])
    """

    def __init__(
        self, convolution: keras.layers.Layer, dropout: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(convolution, dropout, **kwargs)

    def prepare(self, features: Features, training: bool) -> Features:
        return self.dropout(features, training=training)

    def join(self, new: Any, previous: Any) -> Any:
        return new

    def call(
        self, features: Features, graph: Any, *args: Any, training: bool = False, **kwargs: Any
    ) -> tf.Tensor:
        inputs = self.prepare(features, training)
        new = self.convolution(inputs, graph, *args, training=training, **kwargs)
        return self.join(new, features)

    def compute_output_spec(
        self, features: Any, graph: Any, *args: Any, training: bool = False, **kwargs: Any
    ) -> Any:
        return self.join(self.convolution(features, graph, *args, **kwargs), features)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "dropout": self.dropout.rate}


@serializable
class ResidualConnection(PlainConnection):
    """h' = F(h, graph) + h    (Equation 3)

    >>> points = tf.random.normal((1, 6, 3))
    >>> layers.ResidualConnection(layers.GIN(3))(points, layers.DilatedKNN(3)(points)).shape
    TensorShape([1, 6, 3])
    """

    def join(self, new: Any, previous: Any) -> Any:
        if new.shape[-1] != previous.shape[-1]:
            raise ValueError(
                f"A residual connection requires equal input and output widths, but {self.name} "
                f"maps {previous.shape[-1]} channels to {new.shape[-1]}. Use the same number of "
                "filters in every layer, or use DenseConnection."
            )
        return new + as_dense(previous)


@serializable
class PreActivationConnection(ResidualConnection):
    """h' = F(dropout(activation(norm(h))), graph) + h    (DeeperGCN's "res+")

    It takes the arguments of `PlainConnection`, and `activation` and `norm` as `MLP` does.

    >>> points = tf.random.normal((1, 6, 3))
    >>> block = layers.PreActivationConnection(layers.GENConv(3))
    >>> block(points, layers.DilatedKNN(3)(points)).shape
    TensorShape([1, 6, 3])
    """

    has_norm = True

    def __init__(
        self,
        convolution: keras.layers.Layer,
        dropout: float = 0.0,
        activation: Activation = "relu",
        norm: NormKind = "batch",
        **kwargs: Any,
    ) -> None:
        super().__init__(convolution, dropout, **kwargs)
        self.norm_kind, self.norm = norm, make_torch_norm(norm, activation, self.dtype_policy)

    def build(self, features_shape: Shape) -> None:
        self.norm.build(features_shape)

    def prepare(self, features: Features, training: bool) -> Features:
        return super().prepare(self.norm(as_dense(features), training=training), training)

    def get_config(self) -> dict[str, Any]:
        activation = keras.activations.serialize(self.norm.activation)
        return {**super().get_config(), "activation": activation, "norm": self.norm_kind}


@serializable
class DenseConnection(PlainConnection):
    """h' = concat(F(h, graph), h)    (Equation 4)

    >>> points = tf.random.normal((1, 6, 3))
    >>> layers.DenseConnection(layers.GIN(8))(points, layers.DilatedKNN(3)(points)).shape
    TensorShape([1, 6, 11])
    """

    def join(self, new: Any, previous: Any) -> Any:
        return keras.ops.concatenate([new, as_dense(previous)], axis=-1)
