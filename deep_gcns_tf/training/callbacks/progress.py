"""Reports progress on the terminal, and in the files that `deep-gcns status` reads."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from deep_gcns_tf.callback import CallbackContext
from deep_gcns_tf.errors import (
    DeepGCNsError,
    DirectoryLockedError,
    TrainingInterrupted,
    WorkerLostError,
)
from deep_gcns_tf.runs import lock, status
from deep_gcns_tf.tasks.task import Metrics
from deep_gcns_tf.training.callbacks.base import BuiltInCallback
from deep_gcns_tf.training.state import TrainingState
from deep_gcns_tf.utils.logging import create_progress_bar


class ProgressBarCallback(BuiltInCallback):
    def __init__(self, state: TrainingState, total_steps: int) -> None:
        self.state, self.total_steps = state, total_steps

    def wrap_loop(self) -> tqdm:
        self.bar = create_progress_bar(
            None, "Training", "step", initial=self.state.step, total=self.total_steps, leave=True
        )
        return self.bar

    def on_step_end(self, context: CallbackContext, metrics: Metrics) -> None:
        self.bar.set_postfix_str(f"loss {metrics['loss']:.3f}", refresh=False)
        self.bar.update()


class StatusCallback(BuiltInCallback):
    def __init__(self, run_directory: Path, state: TrainingState) -> None:
        self.run_directory, self.state = run_directory, state
        previous = status.Progress.read(run_directory) if state.step else status.Progress()
        self.score, self.seconds_per_step = previous.score, previous.seconds_per_step
        self.first_step_end: tuple[int, float] | None = None  # The step and the time.

    def on_step_end(self, context: CallbackContext, metrics: Metrics) -> None:
        if self.first_step_end is None:  # The first step includes compilation, so it is not timed.
            self.first_step_end = context.step, time.monotonic()
        else:
            first_step, end_time = self.first_step_end
            self.seconds_per_step = (time.monotonic() - end_time) / (context.step - first_step)

    def on_evaluation_end(self, context: CallbackContext, split: str, metrics: Metrics) -> None:
        name = metrics.get("main_score", context.experiment.task.main_score)
        self.score = split, name, metrics[name]

    def write_progress(self) -> None:
        loss = float(self.state.losses[-1]) if self.state.losses else None
        progress = status.Progress(self.state.step, loss, self.score, self.seconds_per_step)
        progress.write(self.run_directory)

    @contextlib.contextmanager
    def report_status(self) -> Iterator[None]:
        """Updates `progress.json` periodically, and writes a failure's cause to `failure.txt`."""
        (self.run_directory / status.FAILURE_FILE).unlink(missing_ok=True)
        self.write_progress()
        try:
            with lock.call_on_heartbeat(self.write_progress):
                yield
        except (TrainingInterrupted, WorkerLostError, DirectoryLockedError):
            raise
        except Exception as error:
            reason = " ".join(str(error).split())
            if not isinstance(error, DeepGCNsError):  # A KeyError's message is only the key.
                reason = f"{type(error).__name__}: {reason}".removesuffix(": ")
            with contextlib.suppress(OSError):  # A full disk may be the cause.
                status.Failure(status.FAILED, reason).write(self.run_directory)
            raise
        finally:
            with contextlib.suppress(OSError):
                self.write_progress()
