"""The base class of the callbacks that the training loop calls, and the context they receive."""

import dataclasses
import threading
from pathlib import Path

import keras

from deep_gcns_tf.errors import InputError
from deep_gcns_tf.experiment import Experiment
from deep_gcns_tf.tasks.task import Metrics


@dataclasses.dataclass(frozen=True)
class CallbackContext:
    """The state of a run at the time of a hook's call.

    >>> class LogStep(dg.Callback):
    ...     def on_train_end(self, context: dg.CallbackContext, metrics):
    ...         print(context.step, context.run_directory.name, context.settings["GCN.filters"])
    >>> run = dg.train("demo_graph.gin", run_dir="runs/a", max_steps=2, callbacks=[LogStep()])
    2 a 16
    """

    run_directory: Path
    experiment: Experiment
    settings: dict[str, str]  # Every setting of the experiment by name, formatted as in gin.
    step: int  # The number of completed steps, including those before a resume.
    total_steps: int
    steps_per_epoch: int
    is_paused: bool  # Whether no later step has started, so that `model` is available.
    _model: keras.Model
    _stop_event: threading.Event

    @property
    def epoch(self) -> int:
        """The number of completed epochs."""
        return self.step // self.steps_per_epoch

    @property
    def model(self) -> keras.Model:
        """The model, with the weights after `step` steps."""
        if not self.is_paused:
            raise InputError(
                f"context.model is unavailable at step {self.step}, since later steps may be "
                "running. Return True from the callback's needs_weights for this step."
            )
        return self._model

    def request_stop(self) -> None:
        """Ends training early. The run is then saved, tested and marked as finished."""
        self._stop_event.set()


class Callback:
    """Observes a run, and can stop it. A run does not store its callbacks.

    Hooks run on the chief worker, in the thread that called `train`, while training is paused.
    Only an override of `needs_weights` changes that. An exception propagates to that caller.

    >>> class StopAtLoss(dg.Callback):
    ...     def on_step_end(self, context, metrics):
    ...         if metrics["loss"] < 100:
    ...             context.request_stop()
    >>> dg.train("demo_graph.gin", run_dir="runs/example", callbacks=[StopAtLoss()]).weights
    'step 1 of 1, the best on the validation data'
    """

    def needs_weights(self, step: int) -> bool:
        """Returns whether training must pause for `on_step_end` once `step` steps are complete.

        The default is True if `on_step_end` is overridden. False lets fast steps run back to back:
        `on_step_end` may then run a few steps late, on another thread, without `context.model`.
        """
        return type(self).on_step_end is not Callback.on_step_end

    def on_train_begin(self, context: CallbackContext) -> None:
        """Runs before the first step of this process, also when it resumes a run."""

    def on_step_end(self, context: CallbackContext, metrics: Metrics) -> None:
        """Receives a step's loss, accuracy, learning_rate, seconds and gradient_norms."""

    def on_evaluation_end(self, context: CallbackContext, split: str, metrics: Metrics) -> None:
        """Receives the task's metrics on the "test" split, or with the loss on "validation"."""

    def on_epoch_end(self, context: CallbackContext) -> None:
        """Runs after the epoch's evaluations and before its checkpoint."""

    def on_train_end(self, context: CallbackContext, metrics: Metrics) -> None:
        """Receives the contents of `metrics.json`, once the run is marked as finished."""
