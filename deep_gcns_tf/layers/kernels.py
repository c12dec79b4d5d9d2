"""Compiles small functions within a layer with XLA.

A model on the CPU cannot be compiled whole, because its k-NN calls Numba. Compiling the functions
in between fuses a dozen passes over memory into one, and layers of one shape share each
compilation. Under an outer XLA compilation, the functions are inlined.

An exported model must run without XLA and without this package's Python code. While one is traced,
these decorators leave plain ops, which TensorFlow differentiates by itself.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from deep_gcns_tf.layers.first_order import define_first_order_gradient
from deep_gcns_tf.utils.export_mode import is_exporting
from deep_gcns_tf.utils.gpu_visibility import is_gpu_visible

WithGradient = tuple[tf.Tensor, Callable[..., tuple[tf.Tensor | None, ...]]]


def compile_with_xla(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs a function of tensors under XLA if each has a known number of points.

    XLA compiles again for each shape, so inputs with a dynamic size run as ordinary ops.
    The returned function is not differentiable.
    """
    # A function may trace other ops for a GPU, and the GPU benchmark traces both in one process.
    cpu_function = tf.function(function, jit_compile=True, autograph=False)
    gpu_function = tf.function(function, jit_compile=True, autograph=False)

    @functools.wraps(function)
    def call_function(*tensors: Any) -> Any:
        if is_exporting():
            return function(*tensors)
        compiled_function = gpu_function if is_gpu_visible() else cpu_function
        # Otherwise a tape would make the function return all its intermediate values.
        tensors = tf.nest.map_structure(tf.stop_gradient, tensors)
        sizes = [tensor.shape[-2] for tensor in tf.nest.flatten(tensors) if tensor.shape.rank > 1]
        if tf.executing_eagerly() and not tf.config.functions_run_eagerly():
            # A direct call would warn that each new shape is traced.
            return compiled_function.get_concrete_function(*tensors)(*tensors)
        return function(*tensors) if None in sizes else compiled_function(*tensors)

    return call_function


def attach_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Applies `define_first_order_gradient`, except in an export."""
    differentiable_function = define_first_order_gradient(function)

    @functools.wraps(function)
    def call_function(*inputs: Any) -> Any:
        return function(*inputs)[0] if is_exporting() else differentiable_function(*inputs)

    return call_function


def fuse_with_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a cheap function and its gradient, which recomputes all but the inputs."""
    run_forward = compile_with_xla(function)

    @compile_with_xla
    def run_backward(inputs: list[tf.Tensor], upstream: list[tf.Tensor]) -> list[tf.Tensor | None]:
        floats = [tensor for tensor in inputs if tensor.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            outputs = tf.nest.flatten(function(*inputs))
        gradients = iter(tape.gradient(outputs, floats, upstream))
        return [next(gradients) if tensor.dtype.is_floating else None for tensor in inputs]

    @attach_gradient
    def call_with_gradient(*inputs: tf.Tensor) -> Any:
        return run_forward(*inputs), lambda *upstream: run_backward(list(inputs), list(upstream))

    @functools.wraps(function)
    def call_function(*inputs: Any) -> Any:
        return call_with_gradient(*map(tf.convert_to_tensor, inputs))

    return call_function
