"""Multiplies dense features by a kernel. On a GPU, large float32 products run on tensor cores."""

import tensorflow as tf

from deep_gcns_tf.layers.kernels import WithGradient, attach_gradient, compile_with_xla
from deep_gcns_tf.neighbors import search
from deep_gcns_tf.utils import tensor_cores

# Estimates of where splitting the operands costs as much as tensor cores save.
MIN_KERNEL_WIDTH = 256
MIN_MULTIPLICATION_COUNT = 2**32

_multiply_rows = compile_with_xla(tensor_cores.multiply_rows)
_multiply_columns = compile_with_xla(tensor_cores.multiply_columns)


def multiply_dense(features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Returns (R, C) @ (C, units)."""
    if _should_use_tensor_cores(features, kernel):
        return _multiply_on_tensor_cores(features, kernel)
    return features @ kernel


def _should_use_tensor_cores(features: tf.Tensor, kernel: tf.Tensor) -> bool:
    return (
        features.dtype == tf.float32
        and min(kernel.shape) >= MIN_KERNEL_WIDTH
        and (features.shape[0] or 0) * kernel.shape.num_elements() >= MIN_MULTIPLICATION_COUNT
        and not tf.config.experimental.tensor_float_32_execution_enabled()  # TF32 is faster still.
        and not tf.config.functions_run_eagerly()  # Only XLA has the float16 product.
        and search.get_gpu_kernel() is not None  # Its self-test covers tensor cores.
    )


@attach_gradient
def _multiply_on_tensor_cores(features: tf.Tensor, kernel: tf.Tensor) -> WithGradient:
    def compute_gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return _multiply_rows(upstream, kernel), _multiply_columns(features, upstream)

    return _multiply_rows(features, tf.transpose(kernel)), compute_gradient
