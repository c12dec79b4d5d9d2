"""The state that a checkpoint stores and a resumed run restores."""

import dataclasses
import threading
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from deep_gcns_tf.runs import checkpoints
from deep_gcns_tf.runs.checkpoints import Arrays, add_prefix, extract_prefix
from deep_gcns_tf.training import transfer


@dataclasses.dataclass
class TrainingState:
    model: keras.Model
    optimizer: keras.optimizers.Optimizer
    step: int = 0
    seconds: float = 0.0
    losses: list[float] = dataclasses.field(default_factory=list)  # One for each step.
    accuracies: list[float] = dataclasses.field(default_factory=list)
    validation_losses: list[float] = dataclasses.field(default_factory=list)  # For each epoch.
    best_score: float = 0.0  # Negated if lower is better. Valid only if best_step is set.
    best_step: int = 0
    best_weights: Arrays = dataclasses.field(default_factory=dict)
    stop_event: threading.Event = dataclasses.field(default_factory=threading.Event)

    _FIELDS = "seconds", "losses", "accuracies", "validation_losses", "best_score", "best_step"

    def get_variables(self) -> dict[str, keras.Variable]:
        slots = {str(i): variable for i, variable in enumerate(self.optimizer.variables)}
        weights = checkpoints.get_named_weights(self.model)
        return add_prefix("model", weights) | add_prefix("optimizer", slots)

    def take_snapshot(self) -> Callable[[], Arrays]:
        """Returns a function that returns the current state as arrays, even after further steps.

        Reading a variable copies nothing: TensorFlow allocates a new buffer at its next update.
        """
        variables = self.get_variables()
        values = tf.identity_n([variable.value for variable in variables.values()])
        tensors = dict(zip(variables, values, strict=True))
        fields = {name: np.array(getattr(self, name)) for name in self._FIELDS}
        fields["stop_requested"] = np.array(self.stop_event.is_set())
        best = add_prefix("best", self.best_weights)

        def to_arrays() -> Arrays:
            on_host = transfer.copy_to_device(tensors, transfer.HOST)
            return {name: np.asarray(tensor) for name, tensor in on_host.items()} | fields | best

        return to_arrays

    def restore(self, arrays: Arrays) -> None:
        checkpoints.restore_variables(self.get_variables(), arrays)
        for name in "step", *self._FIELDS:
            setattr(self, name, arrays[name].tolist())
        self.best_weights = extract_prefix("best", arrays)

    def read_weights(self) -> Arrays:
        return checkpoints.read_variables(checkpoints.get_named_weights(self.model))

    def restore_best_weights(self) -> None:
        if self.best_weights:
            variables = checkpoints.get_named_weights(self.model)
            checkpoints.restore_variables(variables, self.best_weights)

    def record_step(self, loss: float, accuracy: float, seconds: float = 0.0) -> None:
        self.step += 1
        self.seconds += seconds
        self.losses.append(loss)
        self.accuracies.append(accuracy)

    def record_validation(self, loss: float, score: float, keep_best: bool) -> None:
        self.validation_losses.append(loss)
        wins_tie = score == self.best_score and loss == min(self.validation_losses)
        if keep_best and (not self.best_step or score > self.best_score or wins_tie):
            self.best_score, self.best_step = score, self.step
            self.best_weights = self.read_weights()

    def should_stop_early(self, window: int | None) -> bool:
        """Applies Kipf and Welling's rule: the last loss exceeds the mean of `window` before it."""
        losses = self.validation_losses
        if window is None or len(losses) <= window + 1:
            return False
        return bool(losses[-1] > np.mean(losses[-window - 1 : -1]))
