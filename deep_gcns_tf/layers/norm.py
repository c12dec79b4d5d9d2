"""The bias, normalization and activation that follow a linear map."""

from collections.abc import Callable
from typing import Any, Literal

import keras
import tensorflow as tf

from deep_gcns_tf.layers.base import Layer, Shape, serializable
from deep_gcns_tf.layers.kernels import fuse_with_gradient
from deep_gcns_tf.layers.moments import Moments, compute_moments

Activation = str | Callable[..., Any] | None  # A Keras activation's name, a function or a layer.
NormKind = Literal["batch", "layer"] | None

EPSILON = 1e-3
INITIAL_MOMENTUM = 0.5
TORCH_MOMENTUM, TORCH_EPSILON = 0.9, 1e-5  # The authors' later work is in PyTorch.
_INCREASING_NAMES = "elu leaky_relu linear relu relu6 selu sigmoid softplus softsign tanh"
_INCREASING_FUNCTIONS = [getattr(keras.activations, name) for name in _INCREASING_NAMES.split()]
_INCREASING_LAYERS = [keras.layers.LeakyReLU, keras.layers.ReLU]  # They reject negative slopes.


def get_activation(activation: Activation) -> Callable[..., Any]:
    """Resolves `activation`. A layer is copied without weights, as callers may differ in width."""
    function = keras.activations.get(activation)
    if isinstance(function, keras.layers.Layer):
        return type(function).from_config(function.get_config())
    return function


def _apply_to_rows(layer: keras.layers.Layer, values: tf.Tensor) -> tf.Tensor:
    """Calls a layer that was built for (rows, C) on (..., C), keeping the values' precision."""
    rows = layer(tf.reshape(values, [-1, values.shape[-1]]))
    outputs = tf.reshape(tf.cast(rows, values.dtype), tf.shape(values))
    return tf.ensure_shape(outputs, values.shape)


@serializable
class Norm(Layer):
    """activation(x + bias). Subclasses normalize in between, and are called in the same way."""

    def __init__(self, activation: Activation = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = get_activation(activation)
        self.autocast = False  # The bias and the statistics stay in float32.

    def build(self, values_shape: Shape) -> None:
        if isinstance(self.activation, keras.layers.Layer):
            self.activation.build((None, values_shape[-1]))

    @property
    def is_monotonic(self) -> bool:
        """Whether each output is known to be a monotonic function of its input element alone."""
        activation = self.activation
        return activation in _INCREASING_FUNCTIONS or type(activation) in _INCREASING_LAYERS

    def compute_slope_signs(self) -> tf.Tensor | None:
        """Returns 1 for increasing channels and -1 for decreasing ones, or None if all increase."""
        return None

    def call(
        self,
        values: tf.Tensor,
        bias: tf.Tensor | None = None,
        moments: Moments | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        biased = values if bias is None else values + tf.cast(bias, values.dtype)
        return self.apply_activation(self._normalize_values(biased))

    def _normalize_values(self, values: tf.Tensor) -> tf.Tensor:
        return values

    def apply_activation(self, values: tf.Tensor) -> tf.Tensor:
        if isinstance(self.activation, keras.layers.Layer):
            return _apply_to_rows(self.activation, values)
        return self.activation(values)

    def compute_output_shape(self, values_shape: Shape) -> Shape:
        return values_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "activation": keras.activations.serialize(self.activation)}


@serializable
class LayerNorm(Norm):
    """activation(layer_normalization(x + bias)), over the channels of each point or edge."""

    is_monotonic = False

    def __init__(
        self, activation: Activation = None, epsilon: float = EPSILON, **kwargs: Any
    ) -> None:
        super().__init__(activation, **kwargs)
        self.epsilon = epsilon

    def build(self, values_shape: Shape) -> None:
        super().build(values_shape)
        self.normalize = keras.layers.LayerNormalization(
            epsilon=self.epsilon, name="normalize", dtype=self.dtype_policy
        )
        self.normalize.build((None, values_shape[-1]))

    def _normalize_values(self, values: tf.Tensor) -> tf.Tensor:
        return _apply_to_rows(self.normalize, values)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "epsilon": self.epsilon}


def _apply_affine(x: tf.Tensor, mean: tf.Tensor, scale: tf.Tensor, beta: tf.Tensor) -> tf.Tensor:
    """Computes (x - mean) * scale + beta. Without XLA, `bias_add` is faster than broadcasting."""
    return tf.nn.bias_add(tf.nn.bias_add(tf.cast(x, tf.float32), -mean) * scale, beta)


@fuse_with_gradient
def _scale_values(values: tf.Tensor, *coefficients: tf.Tensor) -> tf.Tensor:
    return tf.cast(_apply_affine(values, *coefficients), values.dtype)


@fuse_with_gradient
def _scale_with_relu(values: tf.Tensor, *coefficients: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.nn.relu(_apply_affine(values, *coefficients)), values.dtype)


@serializable
class BatchNorm(Norm):
    """activation(gamma * (x + bias - mean) / sqrt(variance + epsilon) + beta)

    Unlike Keras's layer, it is fused with its activation, and accepts precomputed batch statistics,
    such as those of edges that are never materialized. Its momentum is a variable, so a schedule
    can change it after tracing.

    Args:
        momentum: The moving statistics' momentum. None starts at 0.5 and follows the schedule.
        activation: A Keras activation's name, a function, or a layer, which is copied.
        epsilon: The constant added to the variance. The default is the authors' 1e-3.

    Call arguments:
        values: (..., C)
        bias: (C,), or None. Adding it here saves a pass over the values.
        moments: The batch mean and variance. If None, training computes them from `values`, and
            inference uses the moving statistics.

    >>> layers.BatchNorm()(tf.constant([[10.0], [30.0]]), training=True).numpy().round().tolist()
    [[-1.0], [1.0]]
    """

    def __init__(
        self,
        momentum: float | None = None,
        activation: Activation = None,
        epsilon: float = EPSILON,
        **kwargs: Any,
    ) -> None:
        super().__init__(activation, **kwargs)
        self.fixed_momentum, self.epsilon = momentum, epsilon

    def build(self, values_shape: Shape) -> None:
        super().build(values_shape)

        def add_constant(name: str, shape: Shape, value: float, trainable: bool) -> keras.Variable:
            constant = keras.initializers.Constant(value)
            return self.add_weight(shape, constant, trainable=trainable, autocast=False, name=name)

        channels = (values_shape[-1],)
        self.gamma = add_constant("gamma", channels, 1, trainable=True)
        self.beta = add_constant("beta", channels, 0, trainable=True)
        self.moving_mean = add_constant("moving_mean", channels, 0, trainable=False)
        self.moving_variance = add_constant("moving_variance", channels, 1, trainable=False)
        momentum = INITIAL_MOMENTUM if self.fixed_momentum is None else self.fixed_momentum
        self.momentum = add_constant("momentum", (), momentum, trainable=False)

    def compute_slope_signs(self) -> tf.Tensor:
        return tf.where(self.gamma.value >= 0, 1.0, -1.0)

    def call(
        self,
        values: tf.Tensor,
        bias: tf.Tensor | None = None,
        moments: Moments | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        if bias is None:
            bias = tf.zeros(values.shape[-1])
        if moments is None and training:
            moments = compute_moments(values)
        if moments is None or not self.trainable:
            mean, variance = self.moving_mean.value, self.moving_variance.value
        else:
            mean, variance = moments[0] + bias, moments[1]
            for moving, batch in (self.moving_mean, mean), (self.moving_variance, variance):
                moving.assign(self.momentum * moving + (1 - self.momentum) * batch)
        scale = self.gamma * tf.math.rsqrt(variance + self.epsilon)
        if self.activation is keras.activations.relu:  # In the same pass over the values.
            return _scale_with_relu(values, mean - bias, scale, self.beta)
        return self.apply_activation(_scale_values(values, mean - bias, scale, self.beta))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "momentum": self.fixed_momentum, "epsilon": self.epsilon}


@serializable
class BatchNormReLU(BatchNorm):
    """A `BatchNorm` whose default activation is ReLU.

    >>> norm = layers.BatchNormReLU()
    >>> norm(tf.constant([[10.0], [30.0]]), training=True).numpy().round().tolist()
    [[0.0], [1.0]]
    """

    def __init__(
        self, momentum: float | None = None, activation: Activation = "relu", **kwargs: Any
    ) -> None:
        super().__init__(momentum, activation, **kwargs)


def make_norm(
    kind: NormKind,
    activation: Activation,
    momentum: float | None,
    dtype: Any,
    epsilon: float = EPSILON,
) -> Norm:
    if kind == "batch":
        return BatchNorm(momentum, activation, epsilon, name="norm", dtype=dtype)
    if kind == "layer":
        return LayerNorm(activation, epsilon, name="norm", dtype=dtype)
    if kind is None:
        return Norm(activation, name="norm", dtype=dtype)
    raise ValueError(f'Expected norm "batch", "layer" or None, received {kind!r}.')


def make_torch_norm(kind: NormKind, activation: Activation, dtype: Any = None) -> Norm:
    return make_norm(kind, activation, TORCH_MOMENTUM, dtype, TORCH_EPSILON)
