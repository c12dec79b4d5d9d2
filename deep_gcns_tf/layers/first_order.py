"""Custom gradients that raise an error when they are differentiated in turn.

They run in compiled functions that no tape records, and treat means as constants. So a
second-order gradient, as in a gradient penalty, would silently lack terms.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from deep_gcns_tf.compat.tensorflow_internals import is_tape_recording

_SECOND_ORDER_MESSAGE = (
    "The layers of deep_gcns_tf have only first-order, reverse-mode gradients. "
    "Use finite differences for a loss that depends on a gradient."
)


def define_first_order_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Applies `tf.custom_gradient` to a function that returns its outputs and their gradient."""

    @tf.custom_gradient
    def call_function(*inputs: Any) -> tuple[Any, Callable[..., Any]]:
        outputs, compute_gradient = function(*inputs)

        def compute_guarded_gradient(*upstream: Any) -> Any:
            gradients = compute_gradient(*upstream)
            if not is_tape_recording():
                return gradients
            sources = [x for x in tf.nest.flatten([inputs, upstream]) if _is_float_tensor(x)]
            return tf.nest.map_structure(lambda x: _guard_gradient(x, sources), gradients)

        return outputs, compute_guarded_gradient

    return call_function


def _is_float_tensor(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype.is_floating


def _guard_gradient(gradient: tf.Tensor | None, sources: list[tf.Tensor]) -> tf.Tensor | None:
    """Returns `gradient`, with a dependency on `sources` that cannot be differentiated."""

    def reject_gradient(_: tf.Tensor) -> list[tf.Tensor]:
        # An op, since TensorFlow also traces gradients that it never runs. XLA passes the NaN on.
        nan = tf.debugging.check_numerics(float("nan"), _SECOND_ORDER_MESSAGE)
        return [tf.fill(tf.shape(source), tf.cast(nan, source.dtype)) for source in sources]

    if gradient is None:
        return None
    return tf.custom_gradient(lambda *_: (tf.stop_gradient(gradient), reject_gradient))(*sources)
