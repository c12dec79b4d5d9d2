"""Measures the training loop's utilization of a simulated accelerator."""

import contextlib
import math
import tempfile
import time
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.data.experimental.ops.testing import sleep

from benchmarks.common import Options
from benchmarks.table import print_header, print_row
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.selection import Selection
from deep_gcns_tf.runs.directory import RunDirectory
from deep_gcns_tf.training import devices
from deep_gcns_tf.training.callbacks.evaluation import EvaluationCallback
from deep_gcns_tf.training.input_pipeline import InputPipeline
from deep_gcns_tf.training.step import TrainStep
from deep_gcns_tf.training.trainer import Trainer
from deep_gcns_tf.utils.constants import TRAIN
from deep_gcns_tf.visualization import depth_views

STEP_SECONDS = 0.02
MIN_TIMED_STEPS = 240  # In each repeat, rounded up to whole epochs.
PREPARED_STEPS = 20


class TrainingEnded(Exception):
    """Ends a run before its final test."""


def measure_loop_throughput(options: Options) -> None:
    """Times `Trainer.train` with a 20 ms wait for the device step, over whole epochs."""
    names = options.configs or ["resgcn28"]
    results = [_measure_loop(_load_config(name, options), options.repeats) for name in names]
    print_header(
        "Config", "Steps per epoch", "Percent of 50 steps/s", "Mean wait, ms", "Mean gap, ms"
    )
    for name, cells in zip(names, results, strict=True):
        print_row(name, *cells)


def _load_config(name: str, options: Options) -> Config:
    return Config.load(name).with_selection(Selection(options.data, options.test))


class SimulatedDevice:
    """Waits inside a `tf.function`, without the GIL. The function ends only after the wait."""

    def __init__(self) -> None:
        options = tf.data.Options()
        options.autotune.enabled = False  # A prefetching dataset would start the next wait early.
        options.experimental_optimization.apply_default_optimizations = False
        waits = tf.data.Dataset.range(2**62).apply(sleep(round(STEP_SECONDS * 1e6)))
        self._waits = iter(waits.with_options(options))
        self._intervals = tf.queue.FIFOQueue(-1, tf.float64, shapes=[2])

    def run_step(self, step: TrainStep, scalars: tf.Tensor) -> tf.Tensor:
        """Replaces `TrainStep._run_step`. It captures every variable too, which slows each call."""
        start = tf.timestamp()
        for variable in [*step.model.weights, *step.optimizer.variables]:
            with tf.control_dependencies([start]):
                tf.convert_to_tensor(variable)
        with tf.control_dependencies([start]):
            waited = next(self._waits)
        with tf.control_dependencies([waited]):
            self._intervals.enqueue(tf.stack([start, tf.timestamp()]))
            return tf.concat(
                [scalars[2:], tf.ones(2 + len(step.forward_backward.by_layer))], axis=0
            )

    def get_intervals(self) -> np.ndarray:
        """Returns (steps, 2): when each wait started and ended."""
        return self._intervals.dequeue_many(self._intervals.size()).numpy()


def _measure_loop(config: Config, repeats: int) -> tuple[int, np.ndarray, float, float]:
    experiment, device = config.experiment, SimulatedDevice()
    train = experiment.source.load(experiment.selection, [TRAIN])[TRAIN]
    steps_per_epoch = len(train) // experiment.recipe.batch_size
    timed_steps = math.ceil(MIN_TIMED_STEPS / steps_per_epoch) * steps_per_epoch
    warmup_steps = steps_per_epoch + 1  # The first step and the first checkpoint compile.
    max_steps = warmup_steps + repeats * timed_steps + 1
    # Tests and depth profiles would run the real model on the CPU.
    config = config.with_bindings([f"Recipe.test_every={max_steps}"])
    with (
        tempfile.TemporaryDirectory() as run_directory,
        mock.patch.object(
            TrainStep, "_run_step", lambda step, groups, scalars: device.run_step(step, scalars)
        ),
        mock.patch.object(depth_views, "probe_examples"),
        mock.patch.object(depth_views.DepthViews, "_add_profile"),
        mock.patch.object(EvaluationCallback, "finish_run", side_effect=TrainingEnded),
        contextlib.suppress(TrainingEnded),
    ):
        Trainer(config, RunDirectory(run_directory), max_steps=max_steps).train()

    starts, ends = device.get_intervals()[warmup_steps:].T
    assert min(ends - starts) >= STEP_SECONDS
    percent = 100 * STEP_SECONDS * timed_steps / np.diff(starts[::timed_steps])
    return (
        steps_per_epoch,
        percent,
        1000 * np.mean(ends - starts),
        1000 * np.mean(starts[1:] - ends[:-1]),
    )


def measure_step_preparation(options: Options) -> None:
    """Measures CPU seconds, over all threads, to turn cached data into one step's tensors."""
    names = options.configs or ["pyramid", "pyramid_small", "resgcn28"]
    results = [_measure_preparation(_load_config(name, options), options.repeats) for name in names]
    print_header("Config", "CPU seconds per step")
    for name, cpu_seconds in zip(names, results, strict=True):
        print_row(name, cpu_seconds)


def _measure_preparation(config: Config, repeats: int) -> np.ndarray:
    experiment, recipe = config.experiment, config.experiment.recipe
    pipeline = InputPipeline(
        experiment.source.load(experiment.selection, [TRAIN])[TRAIN], recipe, seed=0
    )
    strategy, cpu_seconds = devices.make_local_strategy(recipe.groups), []
    for _ in range(1 + repeats):
        start = time.process_time()
        step_count = sum(1 for _ in pipeline.prefetch_steps(strategy, 0, PREPARED_STEPS))
        cpu_seconds.append((time.process_time() - start) / step_count)
    return np.array(cpu_seconds[1:])  # The first pass warms up.
