"""Saves checkpoints, and the weights of selected epochs."""

import contextlib
import time
from collections.abc import Callable, Iterator

import numpy as np

from deep_gcns_tf.callback import CallbackContext
from deep_gcns_tf.errors import DivergenceError
from deep_gcns_tf.runs.checkpoints import Arrays
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.tasks.task import Metrics
from deep_gcns_tf.training.callbacks.base import BuiltInCallback
from deep_gcns_tf.training.state import TrainingState
from deep_gcns_tf.utils.threads import TaskQueue


def _check_arrays_finite(arrays: Arrays, step: int) -> None:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise DivergenceError(f"variable {name}", step)


class CheckpointCallback(BuiltInCallback):
    """Must be the last callback, so that a resumed run has skipped no hook of the saved step."""

    def __init__(self, run: RunDirectory, state: TrainingState, flush: Callable[[], None]) -> None:
        self.run, self.state, self.flush_summaries = run, state, flush
        self.recipe, self.writer = run.config.experiment.recipe, TaskQueue(max_pending=1)
        self.saved_at, self.saved_step = time.monotonic(), state.step

    @contextlib.contextmanager
    def wrap_loop(self) -> Iterator[None]:
        with self.writer:
            yield
            self.save_checkpoint()

    def needs_weights(self, step: int) -> bool:
        return self._is_checkpoint_due()

    def on_step_end(self, context: CallbackContext, metrics: Metrics) -> None:
        self.writer.raise_if_failed()
        is_epoch_end = context.step % context.steps_per_epoch == 0
        if context.is_paused and not is_epoch_end and self._is_checkpoint_due():
            self.save_checkpoint()

    def on_epoch_end(self, context: CallbackContext) -> None:
        if self.recipe.keeps(context.epoch) or context.step == context.total_steps:
            weights = self.state.read_weights()
            _check_arrays_finite(weights, context.step)
            self.writer.join()  # The writer deletes the directory's partial files.
            self.run.checkpoints.save_epoch(context.epoch, context.step, weights)
        if context.epoch % self.recipe.checkpoint_epochs == 0 or self._is_checkpoint_due():
            self.save_checkpoint()

    def _is_checkpoint_due(self) -> bool:
        return time.monotonic() - self.saved_at > 60 * self.recipe.checkpoint_minutes

    def save_checkpoint(self) -> None:
        """Takes a snapshot of the state, and writes it while later steps run."""
        if self.state.step != self.saved_step:
            self.saved_at, self.saved_step = time.monotonic(), self.state.step
            self.writer.submit(self._write_snapshot, self.state.step, self.state.take_snapshot())

    def _write_snapshot(self, step: int, to_arrays: Callable[[], Arrays]) -> None:
        arrays = to_arrays()
        _check_arrays_finite({name: arrays[name] for name in self.state.get_variables()}, step)
        self.run.checkpoints.save(step, arrays)
        self.flush_summaries()
        self.saved_at = time.monotonic()  # Otherwise a slow disk would make every step overdue.
