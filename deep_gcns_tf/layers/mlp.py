"""The paper's "mlp": a linear map, a normalization and an activation."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from deep_gcns_tf.layers.base import Layer, Shape, serializable
from deep_gcns_tf.layers.moments import Moments, compute_moments
from deep_gcns_tf.layers.norm import EPSILON, Activation, NormKind, make_norm
from deep_gcns_tf.layers.rows import Features, project_rows

SignedMax = Callable[[tf.Tensor, tf.Tensor | None], tf.Tensor]  # Such as `reduce_max_rows`.


@serializable
class MLP(Layer):
    """Applies a linear map with bias, a norm, then an activation: (..., C) -> (..., units).

    A layer that computes the product with `kernel` itself then calls `activate_products`.

    Args:
        units: The output width.
        momentum: See `BatchNorm`.
        activation: A Keras activation's name, a function, or a layer, which is copied.
        norm: "batch", "layer" or None.
        epsilon: The constant that the norm adds to the variance.

    >>> layers.MLP(8, activation="gelu", norm="layer")(tf.ones((5, 3))).shape
    TensorShape([5, 8])
    """

    def __init__(
        self,
        units: int,
        momentum: float | None = None,
        activation: Activation = "relu",
        norm: NormKind = "batch",
        epsilon: float = EPSILON,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.fixed_momentum, self.norm_kind = units, momentum, norm
        self.epsilon = epsilon
        self.norm = make_norm(norm, activation, momentum, self.dtype_policy, epsilon)

    @property
    def activation(self) -> Callable[..., Any]:
        return self.norm.activation

    def build(self, input_shape: Shape) -> None:
        shape = (input_shape[-1], self.units)
        self.kernel = self.add_weight(shape, "glorot_uniform", autocast=False, name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", autocast=False, name="bias")
        self.norm.build((None, self.units))

    def call(self, inputs: Features, training: bool = False) -> tf.Tensor:
        products = project_rows(inputs, self.kernel)
        return self.norm(products, tf.convert_to_tensor(self.bias), training=training)

    def activate_products(self, products: tf.Tensor, batch_moments: Moments | None) -> tf.Tensor:
        """Applies bias, norm and activation. `batch_moments` is None in inference."""
        bias = tf.convert_to_tensor(self.bias)
        return self.norm(products, bias, batch_moments, training=batch_moments is not None)

    def compute_max_activation(
        self, products: tf.Tensor, batch_moments: Moments | None, reduce_max: SignedMax
    ) -> tf.Tensor:
        """Computes reduce_max(activate_products(products)).

        If norm and activation are monotonic in each channel, the maximum moves inside: it is at
        the largest product in increasing channels, and at the smallest in decreasing ones.
        """
        if self.norm.is_monotonic:
            extrema = reduce_max(products, self.norm.compute_slope_signs())
            return self.activate_products(extrema, batch_moments)
        return reduce_max(self.activate_products(products, batch_moments), None)

    def pool_activations(
        self, products: tf.Tensor, training: bool, reduce_max: SignedMax
    ) -> tf.Tensor:
        """Calls `compute_max_activation`, in training with the moments of `products`."""
        moments = compute_moments(products) if training else None
        return self.compute_max_activation(products, moments, reduce_max)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "units": self.units,
            "momentum": self.fixed_momentum,
            "activation": keras.activations.serialize(self.activation),
            "norm": self.norm_kind,
            "epsilon": self.epsilon,
        }
