"""Queues `tf.function` calls on a thread of TensorFlow's, which needs no GIL to start the next."""

import contextlib
from collections.abc import Iterator
from typing import Self

import tensorflow as tf

# The public switch, `tf.config.experimental.set_synchronous_execution`, waits for every queued
# call when it is turned back, so it cannot be limited to the step.
from tensorflow.python.eager import context, executor


class AsyncExecutor:
    """Runs operations in order. Reading a result waits for it, and raises its operation's error."""

    def __init__(self) -> None:
        self._executor = executor.new_executor(enable_async=True)

    @contextlib.contextmanager
    def enqueue_operations(self) -> Iterator[None]:
        """Makes this thread's operations in the block return before they have run."""
        eager_context = context.context()
        previous, eager_context.executor = eager_context.executor, self._executor
        try:
            yield
        finally:
            eager_context.executor = previous

    def wait(self) -> None:
        """Blocks until the queue is empty, and raises the first error of its operations."""
        self._executor.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Leaves no operation running. Their errors are left to the readers of their results."""
        with contextlib.suppress(tf.errors.OpError):
            self.wait()
        self._executor.clear_error()
