"""Writes TensorBoard's summaries and profiles."""

import contextlib

import tensorflow as tf

from deep_gcns_tf.callback import CallbackContext
from deep_gcns_tf.datasets.split import Split
from deep_gcns_tf.network import Network
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.tasks.task import Metrics, Task
from deep_gcns_tf.training.callbacks.base import BuiltInCallback
from deep_gcns_tf.utils.constants import TEST, TRAIN
from deep_gcns_tf.visualization.depth_views import FIRST_STEP, DepthViews
from deep_gcns_tf.visualization.tensorboard_writer import TensorBoardWriter

PROFILER_WARMUP_STEPS = 2  # They include tracing.
PROFILED_STEPS = 3


class TensorBoardCallback(BuiltInCallback):
    def __init__(
        self, run: RunDirectory, network: Network, task: Task, splits: dict[str, Split], step: int
    ) -> None:
        self.task, self.writer = task, TensorBoardWriter(run)
        self.depth_views = DepthViews(run, self.writer, network, splits[TEST], step)
        self.throughput_tag = f"throughput/{splits[TRAIN].unit}_per_second"

    def needs_weights(self, step: int) -> bool:
        return step == FIRST_STEP

    def on_step_end(self, context: CallbackContext, metrics: Metrics) -> None:
        scalars = {f"train/{name}": metrics[name] for name in ("loss", "accuracy", "learning_rate")}
        scalars[self.throughput_tag] = context.experiment.recipe.batch_size / metrics["seconds"]
        self.writer.write_scalars(context.step, scalars)
        self.depth_views.record_gradient_norms(metrics["gradient_norms"])
        self.depth_views.add_first_profile(context.step)

    def on_evaluation_end(self, context: CallbackContext, split: str, metrics: Metrics) -> None:
        scalars = self.task.curves(split, metrics)
        if split == TEST:
            for name, figure in self.task.pictures(metrics).items():
                self.writer.write_figure(context.step, f"test/{name}", figure)
            self.depth_views.write_summaries(context.step)
        else:
            scalars = scalars | {"validation/loss": metrics["loss"]}
        self.writer.write_scalars(context.step, scalars)


class ProfilerCallback(BuiltInCallback):
    """Profiles a few blocking steps near the start of this process."""

    def __init__(self, run: RunDirectory, step: int) -> None:
        self.log_directory, self.stack = str(run.tensorboard_directory), contextlib.ExitStack()
        self.start_step = step + PROFILER_WARMUP_STEPS

    def wrap_loop(self) -> contextlib.ExitStack:
        return self.stack

    def needs_weights(self, step: int) -> bool:
        return step <= self.start_step + PROFILED_STEPS

    def on_step_end(self, context: CallbackContext, metrics: Metrics) -> None:
        if context.step == self.start_step:
            self.stack.enter_context(tf.profiler.experimental.Profile(self.log_directory))
        elif context.step == self.start_step + PROFILED_STEPS:
            self.stack.close()
