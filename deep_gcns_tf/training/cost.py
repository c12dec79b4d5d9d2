"""Measures the time and memory of a config's training step on this machine."""

import statistics
import time
from typing import NamedTuple

import tensorflow as tf

from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.schema import Schema
from deep_gcns_tf.training import devices
from deep_gcns_tf.training.input_pipeline import InputPipeline
from deep_gcns_tf.training.step import build_train_step
from deep_gcns_tf.utils import hardware

TIMED_STEPS = 3
MAX_TIMED_SECONDS = 10  # Slow steps vary little, so fewer of them are timed.


class Cost(NamedTuple):
    seconds: float  # Per step, after compilation.
    peak_bytes: int  # The maximum over the GPUs, or without one this process's peak.
    available_bytes: int | None
    devices: list[str]


def measure_cost(config: Config, schema: Schema | None = None) -> Cost:
    """Times a few real steps on synthetic examples, sized by `schema` or else by the config."""
    experiment, recipe = config.experiment, config.experiment.recipe
    devices.configure_devices(recipe.tf32)
    side_by_side = recipe.core_per_group and devices.use_one_core_per_op()
    strategy = devices.make_local_strategy(recipe.groups)
    names = list(strategy.extended.worker_devices)
    source = experiment.source.as_trained(schema) if schema else experiment.source
    examples = source.stand_in(experiment.selection, recipe.batch_size)
    step, schedule = build_train_step(config, examples, strategy, side_by_side=side_by_side)

    times = []
    for groups in InputPipeline(examples, recipe, seed=0).prefetch_steps(
        strategy, 0, 1 + TIMED_STEPS
    ):
        start = time.perf_counter()
        step(groups, schedule(0, 1 + TIMED_STEPS), recipe.momentum(0))
        times.append(time.perf_counter() - start)
        if sum(times[1:]) > MAX_TIMED_SECONDS:
            break
    seconds = statistics.median(times[1:])
    if "GPU" not in names[0]:
        peak = hardware.get_peak_memory_bytes()
        return Cost(seconds, peak, hardware.get_available_memory_bytes(), names)
    peak = max(tf.config.experimental.get_memory_info(name)["peak"] for name in names)
    smallest = min((gpu.bytes for gpu in hardware.list_nvidia_gpus() if gpu.bytes), default=None)
    return Cost(seconds, peak, smallest, names)
