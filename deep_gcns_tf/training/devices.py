"""Chooses the devices to run on."""

import functools
import os

import numpy as np
import tensorflow as tf

from deep_gcns_tf.errors import DeviceError, InputError
from deep_gcns_tf.utils import hardware
from deep_gcns_tf.utils.logging import log

# The errors that a worker receives when another one exits.
PEER_ERRORS = tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError


def prepare_gpu() -> None:
    """Prepares CUDA, and raises if TensorFlow would silently fall back from a GPU to the CPU."""
    hardware.prepare_cuda()
    hardware.list_nvidia_gpus()  # Times out on an unresponsive driver, which TensorFlow does not.
    if not tf.config.list_physical_devices("GPU") and (cause := hardware.diagnose_missing_gpu()):
        raise DeviceError(cause)


def configure_devices(tf32: bool) -> None:
    """Prepares the GPU, if there is one, and sets the precision of its matrix products."""
    prepare_gpu()
    tf.config.experimental.enable_tensor_float_32_execution(tf32)


def use_one_core_per_op() -> bool:
    """Returns whether the setting applied: not with a GPU, nor after TensorFlow has initialized."""
    if tf.config.list_physical_devices("GPU"):
        return False
    try:
        tf.config.threading.set_intra_op_parallelism_threads(1)
    except RuntimeError:
        return False
    log.info("Recipe.core_per_group is on, so TensorFlow gives each operation one core.")
    return True


def list_devices() -> list[str]:
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return [device.name for device in devices]


def get_device_type(device: str) -> str:
    """Returns "GPU" or "CPU"."""
    return tf.DeviceSpec.from_string(device).device_type


def make_strategy(groups: int) -> tf.distribute.Strategy:
    """Returns a strategy whose replica count divides `groups`, across the workers in TF_CONFIG."""
    return _join_workers(groups) if os.environ.get("TF_CONFIG") else make_local_strategy(groups)


def make_local_strategy(groups: int) -> tf.distribute.Strategy:
    devices = list_devices()
    count = max(n for n in range(1, len(devices) + 1) if groups % n == 0)
    if count < len(devices):
        log.info(
            f"Using {count} of {len(devices)} devices, since a step has {groups} groups. To use "
            f"all with a larger batch, add --gin_param=NUM_GROUPS={len(devices)}."
        )
    return get_mirrored_strategy(*devices[:count])


@functools.cache
def get_mirrored_strategy(*devices: str) -> tf.distribute.Strategy:
    """Returns a cached strategy, since the collectives of two on the same devices would collide."""
    return tf.distribute.MirroredStrategy(list(devices))


def _join_workers(groups: int) -> tf.distribute.Strategy:
    log.info("Waiting for the other workers in TF_CONFIG.")
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"TF_CONFIG does not describe a cluster and a task: {error}") from error
    if groups % strategy.num_replicas_in_sync:
        raise InputError(
            f"NUM_GROUPS must be a multiple of the device count. Received {groups}. Add "
            f"--gin_param=NUM_GROUPS={strategy.num_replicas_in_sync} on every worker."
        )
    return strategy


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Returns whether this process writes the run directory."""
    return bool(strategy.extended.should_checkpoint)


def has_peers(strategy: tf.distribute.Strategy) -> bool:
    return strategy.num_replicas_in_sync > len(strategy.extended.worker_devices)


def broadcast_from_chief(
    strategy: tf.distribute.Strategy, arrays: list[np.ndarray]
) -> list[np.ndarray]:
    """Returns the chief's arrays on every worker, so that workers need no shared disk."""
    flat = np.concatenate([array.ravel() for array in arrays], dtype=np.float64)
    copies = strategy.experimental_distribute_values_from_function(
        lambda replica: tf.constant(flat * (replica.replica_id_in_sync_group == 0))
    )
    total = strategy.reduce("SUM", copies, axis=None).numpy()
    chunks = np.split(total, np.cumsum([array.size for array in arrays])[:-1])
    return [c.reshape(a.shape).astype(a.dtype) for c, a in zip(chunks, arrays, strict=True)]
