"""Draws random numbers that depend only on the seed."""

from typing import Any

import tensorflow as tf


def draw_uniform(shape: Any, seed: tf.Tensor) -> tf.Tensor:
    """Draws float32 values from [0, 1), for a seed of two integers.

    `tf.random.stateless_uniform` derives its key, and turns bits into floats, one way under XLA
    and another without it. Only the bits for a given key are the same.
    """
    # Casts last, since unstacking uint64 has no GPU kernel.
    key, stream = (tf.cast(value, tf.uint64) for value in tf.unstack(seed))
    bits = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=shape,
        key=[key],
        counter=[tf.zeros_like(stream), stream],
        alg=tf.random.Algorithm.PHILOX.value,
        dtype=tf.int32,
    )
    return tf.cast(bits & (2**24 - 1), tf.float32) * 2.0**-24
