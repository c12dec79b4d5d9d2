"""Limits Grappler, TensorFlow's graph optimizer, for the function calls of one thread.

By default it iterates twice over a called function, and twice over each function within that. A
nested function that it does not inline is optimized again on its first call. The public switch,
`tf.config.optimizer.set_experimental_options`, would also apply to the user's own functions.
"""

import contextlib
from collections.abc import Iterator
from typing import Literal

import tensorflow as tf
from tensorflow.python.eager import context


@contextlib.contextmanager
def limit_grappler(iteration_count: Literal[0, 1]) -> Iterator[None]:
    """Applies to this thread's `tf.function` calls. A traced call keeps the limit of its trace."""
    eager_context = context.context()
    previous = eager_context.function_call_options
    config = tf.compat.v1.ConfigProto.FromString(previous.config_proto_serialized)
    rewriter = config.graph_options.rewrite_options
    rewriter.meta_optimizer_iterations = rewriter.ONE
    is_disabled = eager_context._optimizer_experimental_options.get("disable_meta_optimizer", False)
    rewriter.disable_meta_optimizer = is_disabled or not iteration_count
    options = context.FunctionCallOptions(previous.executor_type, config)
    eager_context.function_call_options = options
    try:
        yield
    finally:
        eager_context.function_call_options = previous
