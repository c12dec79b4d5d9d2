"""Profiles step time and peak memory."""

import functools
import time
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from benchmarks.common import Options, Workload, build_network, make_python_command, make_train_step
from benchmarks.table import print_header, print_row
from deep_gcns_tf import layers
from deep_gcns_tf.inference.predictor import Predictor
from deep_gcns_tf.neighbors import cpu_kernel
from deep_gcns_tf.optimization import make_optimizer
from deep_gcns_tf.recipe import Recipe
from deep_gcns_tf.utils.gpu_visibility import is_gpu_visible


def _make_gradient_step(model: keras.Model, inputs: Any) -> Workload:
    @tf.function(autograph=False)
    def compute_gradients(inputs: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            loss = tf.reduce_mean(tf.square(model(inputs, training=True)))
        return tape.gradient(loss, [inputs, *model.trainable_weights])

    return functools.partial(compute_gradients, tf.constant(inputs))


def measure_breakdown(options: Options) -> None:
    """Times a ResGCN-28 step on 8 blocks, by component. Convolutions are the remainder."""
    network, batch = build_network("resgcn28.gin"), options.sample_blocks(8)
    model = network.model
    local = model.get_layer("local").output
    head = keras.Model(local, model.output)
    features = Predictor(keras.Model(model.input, local), tf.identity)(batch.inputs)
    optimizer, _ = make_optimizer(Recipe(), model)
    gradients = [tf.zeros(weight.shape) for weight in model.trainable_weights]
    update = tf.function(optimizer.apply, autograph=False)
    searches, search = [], cpu_kernel.search_neighbors

    def time_search(*args: np.ndarray) -> np.ndarray:
        start, result = time.perf_counter(), search(*args)
        searches.append(time.perf_counter() - start)
        return result

    with mock.patch.object(cpu_kernel, "search_neighbors", time_search):
        step_time, head_time, adam = options.time_workloads(
            make_train_step(network, batch),
            _make_gradient_step(head, features),
            lambda: update(gradients),
        )
    knn = np.reshape(searches, (-1, 28)).sum(axis=1)[1:]
    split = options.load_split()
    (input_time,) = options.time_workloads(lambda: split.batch(range(8)))
    components = {
        "k-NN": knn,
        "Fusion and head": head_time,
        "Convolutions": step_time - knn - head_time - adam,
        "Optimizer": adam,
        "Input (in the background)": input_time,
    }
    print_header("Part", "Seconds", "Percent of the step")
    for name, value in components.items():
        print_row(name, value, 100 * value / step_time)


def measure_rebuilding(options: Options) -> None:
    """Times ResGCN-28's inference as the graph is rebuilt less often (Appendix D)."""
    points, choices = (
        options.sample_blocks(4).inputs,
        {"Dynamic": 1, "Every 3 layers": 3, "Fixed": None},
    )
    models = [build_network("resgcn28", [f"REBUILD_EVERY={n}"]).model for n in choices.values()]
    times = options.time_workloads(
        *(functools.partial(Predictor(model), points) for model in models)
    )
    print_header("Graph", "Inference, s a block")
    for name, value in zip(choices, times, strict=True):
        print_row(name, value / 4)


def measure_precision(options: Options) -> None:
    """Times a ResGCN-28 step on 2 blocks in each precision that suits the hardware."""
    mixed = "mixed_float16" if is_gpu_visible() else "mixed_bfloat16"
    names, batch = ["float32", mixed], options.sample_blocks(2)
    networks = [build_network("resgcn28", [f"PRECISION={name!r}"]) for name in names]
    print_header("Precision", "Training, s a block")
    for name, value in zip(
        names,
        options.time_workloads(*(make_train_step(item, batch) for item in networks)),
        strict=True,
    ):
        print_row(name, value / 2)


def run_train_steps(options: Options, config: str, bindings: list[str]) -> None:
    step = make_train_step(build_network(config, bindings), options.sample_blocks(8))
    step(), step()


def search_large_cloud() -> None:
    layers.DilatedKNN(16, 27)(np.random.default_rng(0).random((1, 100_000, 64), np.float32))


def measure_memory(options: Options) -> None:
    """Measures the peak memory of a whole process."""
    wide = ["NUM_FILTERS=64", "NUM_NEIGHBORS=16"]
    jobs: dict[str, tuple[Any, ...]] = {
        "ResGCN-28, steps on 8 blocks": (run_train_steps, options, "resgcn28", []),
        "DenseGCN-28 with 64 filters and 16 neighbors, the same": (
            run_train_steps,
            options,
            "densegcn28",
            wide,
        ),
        "k-NN on 100,000 points of 64 channels, dilation 27": (search_large_cloud,),
    }
    print_header("Job", "Peak, GB")
    for name, call in jobs.items():
        print_row(name, options.time_processes(make_python_command(*call))[1])
