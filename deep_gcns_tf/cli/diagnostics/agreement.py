"""Checks that the training devices compute the same results as the CPU.

The coordinates are integers and the model reuses its first graph, so rounding cannot swap two
neighbors: any difference beyond rounding is a fault.
"""

from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np
import scipy.spatial
import tensorflow as tf

from deep_gcns_tf import layers
from deep_gcns_tf.config.config import Config
from deep_gcns_tf.datasets.clouds.block_source import PointClouds
from deep_gcns_tf.experiment import Experiment
from deep_gcns_tf.inference.predictor import Predictor
from deep_gcns_tf.models.deep_gcn import DeepGCN
from deep_gcns_tf.neighbors.self_test_process import make_integer_features
from deep_gcns_tf.network import Network
from deep_gcns_tf.recipe import Recipe
from deep_gcns_tf.tasks.classification import Classification
from deep_gcns_tf.training import devices
from deep_gcns_tf.training.input_pipeline import MicroBatch
from deep_gcns_tf.training.step import ForwardBackwardPass, build_train_step

CPU = "/device:CPU:0"
CLASS_COUNT = 13
# Well above rounding, which moves a gradient by up to 1e-3 when it flips a ReLU.
LOGIT_TOLERANCE, GRADIENT_TOLERANCE = 1e-4, 1e-2


class CheckResult(NamedTuple):
    name: str
    passed: bool
    detail: str


def _compare_arrays(name: str, actual: object, expected: object, tolerance: float) -> CheckResult:
    actual_vector, expected_vector = (
        np.concatenate([np.ravel(array) for array in tf.nest.flatten(side)], dtype=np.float64)
        for side in (actual, expected)
    )
    error = np.linalg.norm(actual_vector - expected_vector) / np.linalg.norm(expected_vector)
    detail = f"relative error {error:.0e}, tolerance {tolerance:.0e}"
    return CheckResult(name, bool(error <= tolerance), detail)


def _make_experiment(micro_batch_count: int = 1) -> Experiment:
    """Returns a small experiment, and seeds Keras so that its next model has fixed weights."""
    keras.utils.set_random_seed(0)
    backbone = DeepGCN(num_layers=4, dilations=3, rebuild_every=None, fusion_units=128)
    recipe = Recipe(groups=micro_batch_count)
    return Experiment(PointClouds(num_points=512), backbone, recipe=recipe)


def _make_micro_batch(seed: int) -> MicroBatch:
    rng = np.random.default_rng(seed)
    channels = rng.random((2, 512, 6), np.float32)
    points = np.concatenate([channels, make_integer_features(2, 512, 3, 16) / 16], axis=-1)
    labels = rng.integers(CLASS_COUNT, size=(2, 512), dtype=np.int32)
    return MicroBatch(tf.constant(points), tf.constant(labels), tf.constant(seed, tf.int64))


def _check_neighbors(device: str) -> CheckResult:
    """Compares ResGCN-28's widest search with a stable sort, which resolves every tie."""
    features, layer = make_integer_features(2, 4096, 64, 8), layers.DilatedKNN(16, 27)
    with tf.device(device):
        actual = tf.function(layer, jit_compile="GPU" in device, autograph=False)(features).numpy()
    mismatch_count = 0
    for cloud, neighbors in zip(features, actual, strict=True):
        distances = scipy.spatial.distance.cdist(cloud, cloud, "sqeuclidean")
        expected = np.argsort(distances, kind="stable")[:, : layer.span : layer.dilation]
        mismatch_count += int(np.count_nonzero(neighbors != expected))
    detail = f"{mismatch_count:,} of {actual.size:,} differ"
    return CheckResult(f"Neighbors on {device}", mismatch_count == 0, detail)


def _compute_gradients(network: Network, device: str, jit_compile: bool) -> list[tf.Tensor]:
    forward_backward = ForwardBackwardPass(network, Classification())
    traced = tf.function(forward_backward.__call__, jit_compile=jit_compile, autograph=False)
    weights, statistics = (
        [variable.numpy() for variable in variables]
        for variables in (network.model.trainable_weights, forward_backward.statistics)
    )
    with tf.device(device):
        momentum, loss_scale = tf.constant(0.5), tf.constant(1.0)
        return traced(weights, statistics, _make_micro_batch(0), momentum, loss_scale).gradients


def _compute_first_moments(device_names: list[str], micro_batch_count: int) -> list[np.ndarray]:
    """Returns Adam's first moment after one step on these devices: 0.1 times the mean gradient."""
    experiment = _make_experiment(micro_batch_count)
    split = experiment.source.stand_in(experiment.selection, 1)
    strategy = devices.get_mirrored_strategy(*device_names)
    step, _ = build_train_step(Config.from_experiment(experiment), split, strategy)
    shard_size = micro_batch_count // len(device_names)
    micro_batches = [_make_micro_batch(seed) for seed in range(micro_batch_count)]
    shards = strategy.experimental_distribute_values_from_function(
        lambda replica: micro_batches[replica.replica_id_in_sync_group * shard_size :][:shard_size]
    )
    step(shards, 1e-3, 0.5)
    return [slot.numpy() for slot in step.optimizer.variables if slot.name.endswith("momentum")]


def run_checks(device_names: list[str]) -> Iterator[CheckResult]:
    """Yields each check's result as it completes. The reference is the CPU without XLA."""
    network, points = _make_experiment().build(), _make_micro_batch(0).inputs.numpy()
    with tf.device(CPU):
        logits = network.model(points)
    gradients = _compute_gradients(network, CPU, jit_compile=False)
    for device in device_names:
        yield _check_neighbors(device)
        actual = Predictor(network.model, tf.identity, [device])(points)
        yield _compare_arrays(f"Logits on {device}", actual, logits, LOGIT_TOLERANCE)
        compiled = _compute_gradients(network, device, jit_compile=True)
        yield _compare_arrays(f"Gradients on {device}", compiled, gradients, GRADIENT_TOLERANCE)
    if (count := len(device_names)) > 1:
        actual_moments = _compute_first_moments(device_names, count)
        expected_moments = _compute_first_moments(device_names[:1], count)
        name = f"A step on {count} replicas against one"
        yield _compare_arrays(name, actual_moments, expected_moments, GRADIENT_TOLERANCE)
