"""Matrix products at float32's accuracy from float16 operands, which tensor cores multiply.

A float32 value is high + low, two float16 values of 11 significant bits each. So

    x . y = low(x) . high(y) + high(x) . low(y) + high(x) . high(y)

up to a term of 2^-22 of it. That is one matrix product over three times the channels, in which
every term is exact and the sum is in float32. Every function here needs XLA.
"""

import math
from collections.abc import Sequence

import tensorflow as tf

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_DROPPED_BITS = 13  # Of a float32 mantissa, in float16.
_MAX_EXPONENT = 13  # Leaves room for rounding up, below float16's largest value.
_MAX_CHUNK_ROW_COUNT = 2048


def compute_scales(values: tf.Tensor, axis: int | Sequence[int]) -> tf.Tensor:
    """Returns the powers of two that bring the maxima along `axis` to float16's upper range."""
    maximum = tf.reduce_max(tf.abs(values), axis, keepdims=True)
    exponent = tf.bitcast(maximum, tf.int32) // 2**_MANTISSA_BITS - _EXPONENT_BIAS
    biased_exponent = tf.minimum(_MAX_EXPONENT - exponent + _EXPONENT_BIAS, 2 * _EXPONENT_BIAS - 1)
    return tf.bitcast(biased_exponent * 2**_MANTISSA_BITS, tf.float32)


def _split_values(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    # Rounds the bits, because XLA may remove a cast to float16 and back.
    bits = tf.bitcast(values, tf.int32) + 2 ** (_DROPPED_BITS - 1)
    high = tf.bitcast(bits & -(2**_DROPPED_BITS), tf.float32)
    return tf.cast(high, tf.float16), tf.cast(values - high, tf.float16)


def compute_products(x: tf.Tensor, y: tf.Tensor, axis: int = -1) -> tf.Tensor:
    """Returns the dot products of scaled vectors that lie along `axis`, which is -1 or -2.

    By default, it maps (B, M, C) and (B, N, C) to (B, M, N).
    """
    (x_high, x_low), (y_high, y_low) = _split_values(x), _split_values(y)
    # The small terms come first, since a tensor core truncates what it adds to a large sum.
    left = tf.concat([x_low, x_high, x_high], axis)
    right = tf.concat([y_high, y_low, y_high], axis)
    return tf.matmul(
        left, right, transpose_a=axis == -2, transpose_b=axis == -1, output_type=tf.float32
    )


def multiply_rows(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Returns x @ y.T for (M, C) and (N, C) values up to 1e30. Each row has its own scale."""
    x_scales, y_scales = compute_scales(x, axis=1), compute_scales(y, axis=1)
    products = compute_products(x * x_scales, y * y_scales)
    return products * (1 / x_scales) * (1 / tf.transpose(y_scales))


def multiply_columns(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Returns x.T @ y for (R, M) and (R, N) values up to 1e30. Each column has its own scale.

    A tensor core's truncation error grows with R, so it sums only chunks of the rows.
    """
    row_count = x.shape[0]
    chunk_count = math.ceil(row_count / _MAX_CHUNK_ROW_COUNT)

    def split_rows(values: tf.Tensor) -> tf.Tensor:
        padded = tf.pad(values, [[0, -row_count % chunk_count], [0, 0]])
        return tf.reshape(padded, [chunk_count, -1, values.shape[1]])

    x_scales, y_scales = compute_scales(x, axis=0), compute_scales(y, axis=0)
    products = compute_products(split_rows(x * x_scales), split_rows(y * y_scales), axis=-2)
    return tf.reduce_sum(products, axis=0) * (1 / tf.transpose(x_scales)) * (1 / y_scales)
