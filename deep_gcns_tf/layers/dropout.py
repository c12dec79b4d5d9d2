"""Dropout whose mask depends on the seed alone."""

from typing import Any

import keras
import tensorflow as tf

from deep_gcns_tf.layers.base import serializable
from deep_gcns_tf.utils.randomness import draw_uniform


@serializable
class Dropout(keras.layers.Dropout):
    """Keras's dropout, with the same mask with and without XLA, and support for sparse inputs.

    >>> np.unique(layers.Dropout(0.5)(tf.ones(100), training=True)).tolist()
    [0.0, 2.0]
    """

    def __init__(self, rate: float, noise_shape: None = None, **kwargs: Any) -> None:
        if noise_shape is not None:
            raise ValueError(
                f"Expected noise_shape=None, received {noise_shape}. Use keras.layers.Dropout."
            )
        super().__init__(rate, **kwargs)

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not training or self.rate == 0:
            return inputs
        seed = self.seed_generator.next()

        def apply_mask(values: tf.Tensor) -> tf.Tensor:
            keep_mask = draw_uniform(tf.shape(values), seed) >= self.rate
            return values * (tf.cast(keep_mask, values.dtype) / (1 - self.rate))

        if isinstance(inputs, tf.SparseTensor):
            outputs = inputs.with_values(apply_mask(inputs.values))
            outputs.set_shape(inputs.shape)
            return outputs
        return apply_mask(inputs)
