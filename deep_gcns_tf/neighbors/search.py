"""Selects the k-NN back end for the current device and trace."""

import os

import tensorflow as tf

from deep_gcns_tf.compat.tensorflow_internals import is_tracing_for_xla
from deep_gcns_tf.errors import InputError
from deep_gcns_tf.neighbors import cpu_kernel, self_test, top_k
from deep_gcns_tf.neighbors.gpu_backend import MAX_BATCH_SIZE, Kernel
from deep_gcns_tf.utils.export_mode import is_exporting, is_exporting_to_onnx
from deep_gcns_tf.utils.gpu_visibility import is_gpu_visible

SEARCH_VARIABLE = "DEEP_GCNS_SEARCH"

# Layers of one shape share one trace.
_top_k_search = tf.function(top_k.search_neighbors, autograph=False)
_kernel_search = tf.function(top_k.search_neighbors, autograph=False, jit_compile=True)


def _is_top_k_requested() -> bool:
    value = os.environ.get(SEARCH_VARIABLE) or "auto"
    if value.lower() not in ("auto", "top_k"):
        raise InputError(f"{SEARCH_VARIABLE} must be auto or top_k. Received {value!r}.")
    return value.lower() == "top_k"


def needs_pure_tensorflow() -> bool:
    """Checks whether a Python call would be slow (on a GPU) or impossible (XLA, an export).

    TensorFlow traces a function anew for XLA and for saving, but has no public way to ask.
    """
    return is_gpu_visible() or is_tracing_for_xla() or is_exporting()


def _is_placed_on_cpu() -> bool:
    """Checks whether a `tf.device` scope names the CPU, inside or around the traced function."""
    inside = tf.identity(0.0).device  # An op, since an eager constant is always on the CPU.
    with tf.init_scope():
        return "CPU" in (inside or tf.identity(0.0).device)


def get_gpu_kernel() -> Kernel | None:
    """Returns the CUDA kernel if it can run here, and it and tensor cores passed the self-test."""
    if not is_gpu_visible() or _is_placed_on_cpu():
        return None
    if is_exporting() or _is_top_k_requested():
        return None
    return self_test.get_result().kernel


def _mark_graph_unsaveable() -> None:
    if tf.inside_function():
        tf.compat.v1.get_default_graph().mark_as_unsaveable(
            "This trace calls a k-NN kernel. Save the model, or a tf.function with an "
            "input_signature, instead of a concrete function."
        )


def find_neighbors(features: tf.Tensor, ranks: tf.Tensor, span: int) -> tf.Tensor:
    """Maps (B, N, C) features to the (B, N, k) indices of each point's neighbors at `ranks`.

    Ranks ascend and lie below `span`. A point is its own rank 0, ties go to the lower index, and
    points with NaN or infinity come last.
    """
    features = tf.stop_gradient(tf.cast(features, tf.float32))
    has_static_grid = features.shape[:2].is_fully_defined() and features.shape[0] <= MAX_BATCH_SIZE
    if has_static_grid and (kernel := get_gpu_kernel()):
        neighbors = _kernel_search(features, ranks, span, kernel)
        _mark_graph_unsaveable()
    elif needs_pure_tensorflow() or _is_top_k_requested():
        neighbors = _top_k_search(features, ranks, span, is_chunked=not is_exporting_to_onnx())
    else:
        neighbors = tf.numpy_function(
            cpu_kernel.search_neighbors, [features, ranks], tf.int32, stateful=False
        )
        _mark_graph_unsaveable()
    return tf.ensure_shape(neighbors, [*features.shape[:2], ranks.shape[0]])


def describe_backend() -> dict[str, str]:
    """Returns the name of the back end that this machine uses, and the reason."""
    if _is_top_k_requested():
        return {"name": "plain top_k", "reason": f"{SEARCH_VARIABLE} is top_k"}
    if not is_gpu_visible():
        return {"name": "the CPU kernel", "reason": "no GPU is in use"}
    result = self_test.get_result()
    return {"name": "the CUDA kernel" if result.kernel else "plain top_k", "reason": result.reason}
