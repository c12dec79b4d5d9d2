"""The base class of the built-in callbacks, and the list that dispatches hooks."""

import contextlib
from collections.abc import Iterator

from deep_gcns_tf.callback import Callback, CallbackContext
from deep_gcns_tf.tasks.task import Metrics


class BuiltInCallback(Callback):
    """A callback whose `on_step_end` does not pause training by default."""

    def needs_weights(self, step: int) -> bool:
        return False

    def wrap_loop(self) -> contextlib.AbstractContextManager[object]:
        """Returns a context manager that the loop runs in, with stop signals deferred."""
        return contextlib.nullcontext()


class CallbackList(list[Callback]):
    @contextlib.contextmanager
    def wrap_loop(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for callback in self:
                if isinstance(callback, BuiltInCallback):
                    stack.enter_context(callback.wrap_loop())
            yield

    def dispatch_step_end(self, context: CallbackContext, metrics: Metrics) -> None:
        for callback in self:
            callback.on_step_end(context, dict(metrics))
        if context.step % context.steps_per_epoch == 0:
            for callback in self:
                callback.on_epoch_end(context)

    def dispatch_evaluation_end(
        self, context: CallbackContext, split: str, metrics: Metrics
    ) -> None:
        for callback in self:
            callback.on_evaluation_end(context, split, dict(metrics))
