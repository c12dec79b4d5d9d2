"""Selects which of a point's k * d nearest neighbors a dilated graph keeps (Section 3.4)."""

import numpy as np
import tensorflow as tf

from deep_gcns_tf.utils.randomness import draw_uniform


def get_dilated_ranks(k: int, dilation: int) -> np.ndarray:
    """Returns 0, d, 2d, ..., (k - 1)d, where rank 0 is the point itself."""
    return np.arange(0, k * dilation, dilation, dtype=np.int32)


def draw_stochastic_ranks(k: int, dilation: int, epsilon: float, seed: tf.Tensor) -> tf.Tensor:
    """Returns a random k of the k * d ranks with probability `epsilon`, else the dilated ranks."""
    draws = draw_uniform([1 + k * dilation], seed)
    bernoulli_draw, sort_keys = draws[0], draws[1:]
    subset = tf.sort(tf.math.top_k(sort_keys, k).indices)
    return tf.where(bernoulli_draw < epsilon, subset, get_dilated_ranks(k, dilation))
